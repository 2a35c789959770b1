package doccheck

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	// lastRelease is the commit whose users must be able to upgrade.
	lastRelease = "e6327ee"
	module      = "github.com/jetbind/jetbind"
	// releasedModule is where that release's code is compiled, apart from today's.
	releasedModule = module + "/released"
)

// The promise is that a program which follows the README, the docs and the examples
// of the last release still compiles, once the changelog's upgrade steps are applied.
func TestTheLastReleasesGoStillCompiles(t *testing.T) {
	t.Parallel()
	files := shownGo(t, checkout(t, lastRelease))
	changelog, err := fs.ReadFile(repository, "CHANGELOG.md")
	require.NoError(t, err)

	err = compile(t, upgraded(files, changelog))
	require.NoError(t, err, "keep what %s showed, or put the upgrade step in CHANGELOG.md as a diff block", lastRelease)
	t.Logf("the %d Go files that %s showed compile", len(files), lastRelease)
}

func TestOnlyAnUpgradeStepExcusesABreak(t *testing.T) {
	t.Parallel()
	files := map[string]string{"app/app.go": fmt.Sprintf("package app\nimport %q\nvar _ schedule.Former\n", module+"/schedule")}
	const prose = "`schedule.Former` is now `schedule.Spec`.\n"
	const step = "```diff\n-schedule.Former\n+schedule.Spec\n```\n"

	assert.ErrorContains(t, compile(t, upgraded(files, []byte(prose))), "undefined: schedule.Former")
	assert.NoError(t, compile(t, upgraded(files, []byte(step))))
}

// checkout returns the files of a commit, and skips the test in a clone that lacks it.
func checkout(t *testing.T, commit string) fs.FS {
	t.Helper()
	err := exec.CommandContext(t.Context(), "git", "-C", root, "cat-file", "-e", commit+"^{commit}").Run()
	if err != nil {
		t.Skipf("NOT CHECKED: this clone lacks the commit %s; git fetch --unshallow gets it", commit)
	}
	archive, err := exec.CommandContext(t.Context(), "git", "-C", root, "archive", "--format=zip", commit).Output()
	require.NoError(t, err)
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	require.NoError(t, err)
	return files
}

// shownGo returns, by name, the Go files that a release showed to its users: the
// examples, and the file from which each Go block of its manual was taken.
func shownGo(t *testing.T, release fs.FS) map[string]string {
	t.Helper()
	all := goFiles(t, release)
	shown := maps.Clone(all)
	maps.DeleteFunc(shown, func(name, _ string) bool { return !isExample(name) })
	for _, p := range manual(t, release) {
		for _, block := range p.blocks["go"] {
			if fileWith(block, shown) != "" {
				continue
			}
			name := fileWith(block, all)
			require.NotEmpty(t, name, "no Go file has this block of %s:\n%s", p.path, block)
			shown[name] = all[name]
		}
	}
	return shown
}

// exampleSupport are the folders of code that the examples need and users do not
// see. The examples are compiled with their own release's copy.
var exampleSupport = []string{"examples/internal", "internal/embedded"}

func isExample(name string) bool {
	if strings.HasSuffix(name, "_test.go") {
		return strings.HasPrefix(path.Base(name), "example")
	}
	return strings.HasPrefix(name, "examples/") || slices.Contains(exampleSupport, path.Dir(name))
}

func goFiles(t *testing.T, files fs.FS) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" {
			return err
		}
		source, err := fs.ReadFile(files, name)
		found[name] = string(source)
		return err
	})
	require.NoError(t, err)
	return found
}

// fileWith returns the name of the first file that has the lines of block, or "".
func fileWith(block string, files map[string]string) string {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.Contains(flatten(files[name]), flatten(block)) {
			return name
		}
	}
	return ""
}

// upgraded applies the changelog's diff blocks to the files. The text of each "-"
// line is replaced, wherever it occurs, by the "+" lines that follow it.
func upgraded(files map[string]string, changelog []byte) map[string]string {
	var pairs []string
	for _, block := range parse("CHANGELOG.md", changelog).blocks["diff"] {
		for line := range strings.Lines(block) {
			text := strings.TrimSpace(line[1:])
			switch {
			case line[0] == '-' && text != "":
				pairs = append(pairs, text, "")
			case line[0] == '+' && len(pairs) > 0:
				last := len(pairs) - 1
				pairs[last] = strings.TrimSpace(pairs[last] + "\n" + text)
			}
		}
	}
	steps := strings.NewReplacer(pairs...)
	result := map[string]string{}
	for name, source := range files {
		result[name] = steps.Replace(source)
	}
	return result
}

// compile builds the files as a module of their own, which depends on today's.
func compile(t *testing.T, files map[string]string) error {
	t.Helper()
	dir := t.TempDir()
	write := func(name, text string) {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, path.Dir(name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for name, source := range files {
		for _, folder := range exampleSupport {
			source = strings.ReplaceAll(source, module+"/"+folder, releasedModule+"/"+folder)
		}
		// Only a file that is not named as a test gets compiled.
		write(strings.Replace(name, "_test.go", ".go", 1), source)
	}
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := fs.ReadFile(repository, name)
		require.NoError(t, err)
		write(name, string(text))
	}
	today, err := filepath.Abs(root)
	require.NoError(t, err)
	require.NoError(t, goCommand(t, dir, "mod", "edit", "-module", releasedModule, "-require", module+"@v0.0.0", "-replace", module+"="+today))
	// Unlike go build, this compiles the programs without linking them.
	return goCommand(t, dir, "list", "-export", "-f", `{{""}}`, "./...")
}

func goCommand(t *testing.T, dir string, args ...string) error {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("go %s: %w\n%s", args[0], err, output)
	}
	return nil
}
