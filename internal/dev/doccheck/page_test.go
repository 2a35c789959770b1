package doccheck

import (
	"go/build"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

const root = "../../.."

var repository = os.DirFS(root)

// page is what the checks need of a Markdown file.
type page struct {
	path    string
	blocks  map[string][]string // by language
	spans   []string            // of inline code
	links   []string
	anchors []string
}

func manual(t *testing.T, files fs.FS) []page {
	t.Helper()
	paths, err := fs.Glob(files, "docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	top, err := fs.Glob(files, "*.md")
	require.NoError(t, err)
	var pages []page
	for _, name := range append(paths, top...) {
		source, err := fs.ReadFile(files, name)
		require.NoError(t, err)
		pages = append(pages, parse(name, source))
	}
	return pages
}

func parse(name string, source []byte) page {
	p := page{path: name, blocks: map[string][]string{}}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch n := node.(type) {
		case *ast.FencedCodeBlock:
			language := strings.ToLower(string(n.Language(source)))
			p.blocks[language] = append(p.blocks[language], string(n.Lines().Value(source)))
		case *ast.CodeSpan:
			p.spans = append(p.spans, plainText(n, source))
		case *ast.Link:
			p.links = append(p.links, string(n.Destination))
		case *ast.Image:
			p.links = append(p.links, string(n.Destination))
		case *ast.Heading:
			p.anchors = append(p.anchors, anchor(plainText(n, source)))
		}
		return ast.WalkContinue, nil
	})
	return p
}

func plainText(node ast.Node, source []byte) string {
	leaf, ok := node.(*ast.Text)
	if ok {
		return string(leaf.Value(source))
	}
	var joined strings.Builder
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		joined.WriteString(plainText(child, source))
	}
	return joined.String()
}

var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

// anchor names a heading as GitHub does.
func anchor(heading string) string {
	return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

// compiledCode returns each Go file that "go vet ./..." compiles, flattened.
func compiledCode(t *testing.T) []string {
	t.Helper()
	var files []string
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		base := entry.Name()
		if entry.IsDir() && (base == "testdata" || base[0] == '.' || base[0] == '_') {
			return fs.SkipDir
		}
		if path.Ext(base) != ".go" {
			return nil
		}
		compiled, err := build.Default.MatchFile(path.Join(root, path.Dir(name)), base)
		if !compiled {
			return err
		}
		source, err := fs.ReadFile(repository, name)
		files = append(files, flatten(string(source)))
		return err
	}))
	return files
}

// flatten drops indentation and blank lines. It puts a line break at both ends,
// so that one result contains another only by whole lines.
func flatten(code string) string {
	flat := []string{""}
	for line := range strings.Lines(code) {
		line = strings.TrimSpace(line)
		if line != "" {
			flat = append(flat, line)
		}
	}
	return strings.Join(flat, "\n") + "\n"
}
