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

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/text/textfile"
	"github.com/jetbind/jetbind/provisioning"
)

// Read returns the streams, buckets and consumers that the manifests in r declare,
// with the defaults of NACK's CRDs applied. Other kinds are skipped. Findings and
// errors call the input by name.
func Read(name string, r io.Reader) (provisioning.Snapshot, error) {
	var inv inventory
	if err := inv.read(name, r, true); err != nil {
		return provisioning.Snapshot{}, err
	}
	return inv.snapshot(), nil
}

// ReadPath is [Read] for a file, or for the YAML and JSON files in and below a
// folder. Hidden ones are left out.
func ReadPath(path string) (provisioning.Snapshot, error) {
	files, err := manifestFiles(path)
	if err != nil {
		return provisioning.Snapshot{}, err
	}
	var inv inventory
	for _, name := range files {
		file, err := os.Open(name)
		if err == nil {
			err = errors.Join(inv.read(name, file, name == path), file.Close())
		}
		if err != nil {
			return provisioning.Snapshot{}, err
		}
	}
	return inv.snapshot(), nil
}

func manifestFiles(root string) (files []string, err error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return []string{root}, err
	}
	var size int64
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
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
		if size += info.Size(); size > textfile.MaxBytes {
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
	// placed has those that alone declare their entity.
	placed map[entity]*resource
}

// read takes a file that is no manifest for a mistake only if it was named.
func (inv *inventory) read(name string, r io.Reader, named bool) error {
	text, err := textfile.ReadAll(r)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	f := file{name: name, text: text}
	if err := f.parse(named); err != nil {
		return err
	}
	inv.all = append(inv.all, f.resources...)
	return nil
}

func (inv *inventory) snapshot() provisioning.Snapshot {
	s := provisioning.Snapshot{
		Streams:   map[string]provisioning.FoundStream{},
		Consumers: map[string][]provisioning.FoundConsumer{},
		Advise:    inv.advise,
	}
	declarers := map[entity][]*resource{}
	for _, r := range inv.all {
		declarers[r.entity] = append(declarers[r.entity], r)
	}
	inv.placed = map[entity]*resource{}
	for _, r := range inv.all {
		switch e, twins := r.entity, declarers[r.entity]; {
		case r != twins[0]:
		case len(twins) > 1:
			s.Gaps = append(s.Gaps, provisioning.Gap{
				Location: r.Location, Stream: e.stream, Consumer: e.consumer, IsConsumer: e.consumer != "",
				Reason: fmt.Sprintf("both %s and %s declare it, perhaps for different servers or accounts", r.Location, twins[1].Location),
			})
		case e.consumer != "":
			info := natsjs.ConsumerInfo{Stream: e.stream, Name: e.consumer, Config: r.consumer}
			s.Consumers[e.stream] = append(s.Consumers[e.stream], provisioning.FoundConsumer{ConsumerInfo: info, Declaration: r.Declaration})
			inv.placed[e] = r
		default:
			s.Streams[e.stream] = provisioning.FoundStream{StreamInfo: natsjs.StreamInfo{Config: r.stream}, Declaration: r.Declaration}
			inv.placed[e] = r
		}
	}
	return s
}
