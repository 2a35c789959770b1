// Package nack reads the Kubernetes manifests of NACK, the JetStream controller,
// and writes those that a service needs. It speaks jetstream.nats.io/v1beta2, and
// talks to no cluster.
package nack

import (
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
func Read(name string, r io.Reader) (plan.Snapshot, error) {
	var inv inventory
	err := inv.read(name, r, true)
	if err != nil {
		return plan.Snapshot{}, err
	}
	return inv.snapshot(), nil
}

// ReadPath is [Read] for a file, or for the YAML and JSON files in and below a
// folder. Hidden ones are left out.
func ReadPath(path string) (plan.Snapshot, error) {
	files, err := manifestFiles(path)
	if err != nil {
		return plan.Snapshot{}, err
	}
	var inv inventory
	for _, name := range files {
		file, err := os.Open(name)
		if err == nil {
			err = errors.Join(inv.read(name, file, name == path), file.Close())
		}
		if err != nil {
			return plan.Snapshot{}, err
		}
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
	all []*resource
	// placed has the first resource that declares each entity.
	placed map[iac.Entity]*resource
}

// read takes a file that is no manifest for a mistake only if it was named.
func (inv *inventory) read(name string, r io.Reader, named bool) error {
	text, err := textfile.ReadAll(r)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	f := file{name: name, text: text}
	err = f.parse(named)
	if err != nil {
		return err
	}
	inv.all = append(inv.all, f.resources...)
	return nil
}

func (inv *inventory) snapshot() plan.Snapshot {
	inv.placed = map[iac.Entity]*resource{}
	var firsts []*resource
	for _, r := range inv.all {
		first := inv.placed[r.Entity]
		if first == nil {
			inv.placed[r.Entity] = r
			firsts = append(firsts, r)
		} else if first.Doubt == "" {
			first.Doubt = fmt.Sprintf("both %s and %s declare it, perhaps for different servers or accounts", first.Location, r.Location)
		}
	}
	s := iac.NewSnapshot(inv.advise)
	for _, r := range firsts {
		r.AddTo(&s)
	}
	return s
}
