//go:build unix

package main

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jetbind/jetbind/jetstream"
)

// lastRelease is the commit whose users must be able to upgrade.
const lastRelease = "e6327ee"

// sources are compiled against the last release, in the same place as here.
//
//go:embed service/*.go ledger/*.go
var sources embed.FS

const releasedMain = `package main

import "github.com/jetbind/jetbind/internal/dev/campaign/service"

func main() { service.RunIfChild() }
`

// findRelease sets the program that the services begin with, or says why there is none.
func (s *site) findRelease(ctx context.Context) error {
	if !s.upgrade || s.elections > 0 {
		return nil
	}
	if s.mode == jetstream.Manual {
		s.say("LEFT OUT: the upgrade, since only Auto moves streams to the new defaults")
		return nil
	}
	root, err := exec.CommandContext(ctx, "git", "rev-parse", "--show-toplevel", "--verify", lastRelease+"^{commit}").Output()
	if err != nil {
		s.say("LEFT OUT: the upgrade, since this is not a clone with the commit %s (%v); git fetch --unshallow gets it", lastRelease, err)
		return nil
	}
	repository, _, _ := strings.Cut(string(root), "\n")
	s.released, err = buildReleased(ctx, repository)
	if err != nil {
		return fmt.Errorf("build the services on %s: %w", lastRelease, err)
	}
	return nil
}

// buildReleased returns the path of the program, which it keeps for later runs.
func buildReleased(ctx context.Context, repository string) (string, error) {
	program, err := cachedProgram()
	if err != nil {
		return "", err
	}
	_, err = os.Stat(program)
	if err == nil {
		return program, nil
	}
	dir, err := os.MkdirTemp(filepath.Dir(program), "build-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	err = checkOut(ctx, repository, dir)
	if err != nil {
		return "", err
	}
	own := filepath.Join(dir, "internal", "dev", "campaign")
	err = errors.Join(os.CopyFS(own, sources), os.WriteFile(filepath.Join(own, "main.go"), []byte(releasedMain), 0o600))
	if err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-tags=released", "-o", "program")
	build.Dir = own
	output, err := build.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return program, os.Rename(filepath.Join(own, "program"), program)
}

// cachedProgram returns a path that is named after all that goes into the program.
func cachedProgram() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	names, err := fs.Glob(sources, "*/*.go")
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	hash.Write([]byte(releasedMain))
	for _, name := range names {
		source, err := sources.ReadFile(name)
		if err != nil {
			return "", err
		}
		hash.Write(source)
	}
	dir := filepath.Join(cache, "jetbind-tools", "campaign")
	return filepath.Join(dir, fmt.Sprintf("%s-%.8x", lastRelease, hash.Sum(nil))), os.MkdirAll(dir, 0o700)
}

func checkOut(ctx context.Context, repository, dir string) error {
	archive, err := exec.CommandContext(ctx, "git", "-C", repository, "archive", "--format=zip", lastRelease).Output()
	if err != nil {
		return fmt.Errorf("git archive: %w", err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return err
	}
	return os.CopyFS(dir, files)
}
