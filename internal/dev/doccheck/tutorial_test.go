package doccheck

import (
	"io/fs"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	// tutorialFiles is the folder with what the tutorial's reader types in, and
	// readersModule is what the reader calls that folder in an import.
	tutorialFiles = "examples/shop/tutorial"
	readersModule = "example.com/shop"
)

// inRepository gives a block of the manual the import paths under which it is compiled.
func inRepository(block string) string {
	return strings.ReplaceAll(block, `"`+readersModule, `"`+module+"/"+tutorialFiles)
}

// The reader has only the page, so it must have every file, whole and under its name.
func TestTheTutorialShowsEachOfItsFiles(t *testing.T) {
	t.Parallel()
	source, err := fs.ReadFile(repository, "docs/tutorial.md")
	require.NoError(t, err)
	page := flatten(inRepository(string(source)))
	names, err := fs.Glob(repository, tutorialFiles+"/*/*")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	for _, name := range names {
		text, err := fs.ReadFile(repository, name)
		require.NoError(t, err)
		caption, language := strings.TrimPrefix(name, tutorialFiles+"/"), path.Ext(name)[1:]
		shown := flatten("`" + caption + "`:\n```" + language + "\n" + string(text) + "```")
		if !strings.Contains(page, shown) {
			t.Errorf("docs/tutorial.md does not show %s as it is", name)
		}
	}
}
