// Package nack reads the Kubernetes manifests of NACK, the JetStream controller,
// and writes those that a service needs. It speaks jetstream.nats.io/v1beta2, and
// talks to no cluster.
package nack

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/text/textfile"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Read returns the streams, buckets and consumers that the manifests in r declare,
// with the defaults of NACK's CRDs applied. Other kinds are skipped. Findings and
// errors call the input by name.
//
// A manifest that Kubernetes would refuse is an error. What NACK would pass over, or
// the server refuse, is among the snapshot's Faults.
func Read(name string, r io.Reader, opts ...Option) (plan.Snapshot, error) {
	return takeInventory(opts, func(inv *inventory) error { return inv.read(name, r, true) })
}

// ReadPath is [Read] for a file, or for the YAML and JSON files in and below a
// folder. Hidden ones are left out. A folder with a kustomization is an error.
func ReadPath(path string, opts ...Option) (plan.Snapshot, error) {
	files, err := manifestFiles(path)
	if err != nil {
		return plan.Snapshot{}, err
	}
	return takeInventory(opts, func(inv *inventory) error {
		for _, name := range files {
			file, err := os.Open(name)
			if err != nil {
				return err
			}
			err = inv.read(name, file, name == path)
			_ = file.Close()
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func takeInventory(opts []Option, fill func(*inventory) error) (plan.Snapshot, error) {
	chosen, err := newSettings(opts)
	if err != nil {
		return plan.Snapshot{}, err
	}
	inv := &inventory{settings: chosen, objects: map[object]*resource{}, placed: map[iac.Entity]*resource{}}
	err = fill(inv)
	if err != nil {
		return plan.Snapshot{}, err
	}
	return inv.snapshot(), nil
}

func manifestFiles(root string) (files []string, err error) {
	info, err := os.Stat(root)
	if err != nil || !info.IsDir() {
		return []string{root}, err
	}
	var size int64
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := name != "." && strings.HasPrefix(filepath.Base(name), ".")
		switch {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case slices.Contains([]string{"kustomization.yaml", "kustomization.yml", "Kustomization"}, entry.Name()):
			return fmt.Errorf("%s: %w", name, errKustomize)
		case hidden, entry.IsDir(), !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			return nil
		}
		files = append(files, filepath.Join(root, name))
		info, err := os.Stat(filepath.Join(root, name))
		if err != nil {
			return err
		}
		size += info.Size()
		if size > textfile.MaxBytes {
			return textfile.ErrTooLarge
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = errors.New("the folder has no .yaml, .yml or .json file")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", root, err)
	}
	return files, nil
}

// inventory holds the resources of all the files.
type inventory struct {
	settings
	all     []*resource
	objects map[object]*resource
	// placed has the first resource that declares each entity.
	placed map[iac.Entity]*resource
}

func (inv *inventory) read(name string, r io.Reader, named bool) error {
	text, err := textfile.ReadAll(r)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	f := file{name: name, text: text, namespace: inv.namespace}
	err = f.parse(named)
	for i := 0; err == nil && i < len(f.resources); i++ {
		err = inv.add(f.resources[i])
	}
	return err
}

func (inv *inventory) add(r *resource) error {
	namesake := inv.objects[r.object]
	if namesake != nil {
		return fmt.Errorf("%s and %s are both the %s %s of one namespace, and Kubernetes would keep only the later; "+
			"give each its own metadata.name or, if they declare the same thing, remove one",
			namesake.Location, r.Location, r.object.Kind, r.object.Name)
	}
	inv.objects[r.object] = r
	inv.all = append(inv.all, r)
	r.Stream, r.Consumer = r.held(inv.modes()[0])

	first := inv.placed[r.Entity]
	if first == nil {
		inv.placed[r.Entity] = r
		return nil
	}
	r.Doubt = fmt.Sprintf("both %s and %s declare it, perhaps for different servers or accounts", first.Location, r.Location)
	first.Doubt = cmp.Or(first.Doubt, r.Doubt)
	return nil
}

func (inv *inventory) snapshot() plan.Snapshot {
	s := iac.NewSnapshot(inv.advise)
	s.ByHand, s.Faults = inv.byHand, inv.faultsInEveryMode()
	for _, r := range inv.all {
		if inv.placed[r.Entity] == r {
			r.AddTo(&s)
		}
		if inv.live != nil && r.Doubt == "" {
			s.Faults = append(s.Faults, inv.compare(r, *inv.live)...)
		}
	}
	return s
}
