package testbed

import (
	"os"
	"os/exec"
	"testing"
)

// Program returns the path of the first of the programs that is installed.
func Program(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		path, err := exec.LookPath(name)
		if err == nil {
			return path
		}
	}
	lacks(t, names[0]+" is not installed")
	return ""
}

// lacks skips a test that needs another program, or fails it in CI.
func lacks(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(why)
	}
	t.Skip(why)
}
