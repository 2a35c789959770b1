package layers

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// kindReaders are the files outside the planner that may compare a kind, and why.
// In each the kind is a label, or the key to what an earlier release did.
var kindReaders = map[string]string{
	"internal/planfile/version1.go":     "a plan file of version 1 says nothing but the kind",
	"internal/provision/diff/former.go": "each kind had its own defaults in the first release",
	"jetstream/jetstreamtest/due.go":    "a test names the messages to deliver by their contract",
	"jetstream/jetstreamtest/record.go": "a test names the messages to read back by their contract",
	"jetstream/metrics/metrics.go":      "commands have metrics of their own, as in nestjs-jetstream",
	"jetstream/inbox/key.go":            "the keys of the presets keep the format that they were first stored in",
	"jetstream/metrics/subscription.go": "a subscription that is named after its kind needs no label",
	"jetstream/tracing/kind.go":         "OpenTelemetry has a convention for each kind",
}

func TestOnlyThePlannerComparesKinds(t *testing.T) {
	t.Parallel()
	own, others := packages(t)
	c := newChecker(slices.Concat(own, others))
	comparing := map[string]bool{}
	for _, p := range own {
		if matches("internal/planner/...", p.name()) || matches("internal/dev/...", p.name()) {
			continue
		}
		for _, at := range c.kindComparisons(t, p) {
			file := p.name() + "/" + filepath.Base(at.Filename)
			comparing[file] = true
			if kindReaders[file] == "" {
				t.Errorf("%s:%d compares a kind; ask for a policy, a role or a property of the plan instead", file, at.Line)
			}
		}
	}
	for file := range kindReaders {
		assert.True(t, comparing[file], "%s no longer compares a kind; take it out of kindReaders", file)
	}
}

func TestEachWayToCompareAKindIsSeen(t *testing.T) {
	t.Parallel()
	own, others := packages(t)
	sample := goPackage{ImportPath: "sample", Dir: "testdata", GoFiles: []string{"kinds.go"}}
	source, err := os.ReadFile("testdata/kinds.go")
	require.NoError(t, err)
	var marked, seen []int
	for i, line := range strings.Split(string(source), "\n") {
		if strings.HasSuffix(line, "// compares") {
			marked = append(marked, i+1)
		}
	}
	for _, at := range newChecker(slices.Concat(own, others)).kindComparisons(t, sample) {
		seen = append(seen, at.Line)
	}
	require.NotEmpty(t, marked)
	assert.Equal(t, marked, seen)
}

// checker works out the types in a package's source, from the compiled form of its imports.
type checker struct {
	positions *token.FileSet
	config    types.Config
}

func newChecker(all []goPackage) *checker {
	compiled := map[string]string{}
	for _, p := range all {
		compiled[p.ImportPath] = p.Export
	}
	open := func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) }
	positions := token.NewFileSet()
	return &checker{positions, types.Config{Importer: importer.ForCompiler(positions, "gc", open)}}
}

func (c *checker) kindComparisons(t *testing.T, p goPackage) (found []token.Position) {
	t.Helper()
	var files []*ast.File
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(c.positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		files = append(files, file)
	}
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
	_, err := c.config.Check(p.ImportPath, c.positions, files, info)
	require.NoError(t, err)
	for _, file := range files {
		for node := range ast.Preorder(file) {
			if slices.ContainsFunc(compared(node), func(e ast.Expr) bool { return isKind(info, e) }) {
				found = append(found, c.positions.Position(node.Pos()))
			}
		}
	}
	return found
}

// compared returns the expressions that a node tests for equality, or looks up.
func compared(node ast.Node) []ast.Expr {
	switch n := node.(type) {
	case *ast.BinaryExpr:
		if n.Op == token.EQL || n.Op == token.NEQ {
			return []ast.Expr{n.X, n.Y}
		}
	case *ast.SwitchStmt:
		return []ast.Expr{n.Tag}
	case *ast.IndexExpr:
		return []ast.Expr{n.Index}
	case *ast.CallExpr:
		if slices.Contains([]string{"slices.Contains", "slices.Index"}, types.ExprString(n.Fun)) {
			return n.Args
		}
	}
	return nil
}

// isKind reports whether an expression is a value of plan.Kind, or a conversion of one.
func isKind(info *types.Info, e ast.Expr) bool {
	call, isCall := e.(*ast.CallExpr)
	if isCall && info.Types[call.Fun].IsType() && isKind(info, call.Args[0]) {
		return true
	}
	typed := info.Types[e]
	return typed.IsValue() && types.Unalias(typed.Type).String() == module+"provisioning/plan.Kind"
}
