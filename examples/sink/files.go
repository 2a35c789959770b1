package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jetbind/jetbind/jetstream"
)

// files has one of JSON lines for each batch. No transaction spans a file and an
// ack, so a payment can be in two, and whoever reads them goes by its ID.
type files struct{ dir *os.File }

type line struct {
	payment
	Origin string `json:"origin"`
}

func openFiles(path string) (f files, err error) {
	if path == "" {
		path, err = os.MkdirTemp("", "jetbind-sink-")
	} else {
		err = os.MkdirAll(path, 0o750)
	}
	if err == nil {
		f.dir, err = os.Open(path)
	}
	return f, err
}

func (f files) Close() error { return f.dir.Close() }

// write returns only once the whole file would outlast a power cut.
func (f files) write(_ context.Context, batch *jetstream.Batch[payment]) error {
	file, err := os.CreateTemp(f.dir.Name(), "batch-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }() // it is gone once renamed
	var lines []byte
	for _, msg := range batch.Messages {
		origin, _ := msg.Origin()
		data, err := json.Marshal(line{msg.Data, fmt.Sprint(origin.Stream, "/", origin.Sequence)})
		batch.Fail(msg, err)
		if err == nil {
			lines = append(append(lines, data...), '\n')
		}
	}
	_, err = file.Write(lines)
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		return err
	}
	return errors.Join(os.Rename(file.Name(), file.Name()+".jsonl"), f.dir.Sync())
}

func (f files) report(context.Context) (string, error) {
	entries, err := os.ReadDir(f.dir.Name())
	ids := map[string]bool{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".jsonl" {
			err = errors.Join(err, readIDs(filepath.Join(f.dir.Name(), entry.Name()), ids))
		}
	}
	return fmt.Sprint(len(ids), " payments in ", f.dir.Name()), err
}

func readIDs(path string, ids map[string]bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	for lines := json.NewDecoder(file); ; {
		var l line
		err := lines.Decode(&l)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		ids[l.ID] = true
	}
}
