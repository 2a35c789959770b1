package layers

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/jetbind/jetbind/"

// goPackage is what "go list" says of a package, leaving out its tests.
type goPackage struct {
	ImportPath, Dir, Export string
	GoFiles, Imports, Deps  []string
}

// name is the package's path within the module.
func (p goPackage) name() string { return strings.TrimPrefix(p.ImportPath, module) }

var goList = sync.OnceValues(func() ([]byte, error) {
	cmd := exec.Command("go", "list", "-deps", "-export", "-json=ImportPath,Dir,Export,GoFiles,Imports,Deps", module+"...")
	cmd.Stderr = os.Stderr
	return cmd.Output()
})

// packages returns the module's own packages, and those that they depend on.
func packages(t *testing.T) (own, others []goPackage) {
	t.Helper()
	output, err := goList()
	require.NoError(t, err)
	decoder := json.NewDecoder(bytes.NewReader(output))
	for decoder.More() {
		var p goPackage
		require.NoError(t, decoder.Decode(&p))
		if !strings.HasPrefix(p.ImportPath, module) {
			others = append(others, p)
			continue
		}
		// go test keeps a result until something that the test itself has read changes.
		_, err := os.ReadDir(p.Dir)
		require.NoError(t, err)
		own = append(own, p)
	}
	require.NotEmpty(t, own)
	return own, others
}

// matches reports whether a package fits a pattern, in which a final "/..." also
// stands for the packages below.
func matches(pattern, name string) bool {
	parent, tree := strings.CutSuffix(pattern, "/...")
	return name == parent || tree && strings.HasPrefix(name, parent+"/")
}
