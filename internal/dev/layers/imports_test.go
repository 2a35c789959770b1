package layers

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers go from top to bottom. A package may import those of its own layer and of
// the layers below. It belongs where the longest pattern that matches it stands.
var layers = []struct{ name, patterns string }{
	{"programs and tests", "cmd/... examples/... internal/dev/..."},
	{"opt-in parts", "jetstream/... dlq/... provisioning/..."},
	{"public fronts", "jetstream dlq provisioning provisioning/status"},
	{"engine", "internal/engine"},
	{"parts of the engine", "internal/engine/..."},
	{"code that talks to the server", "internal/..."},
	{"code that cannot write", `
		internal/planner/... binder internal/provision/diff internal/migrate/rules internal/planfile internal/iac
		provisioning/plan schedule dlq/deadletter jetstream/msgpack internal/refusal
		internal/backoff internal/configfile internal/contract internal/endpoint internal/graceful internal/jsoncodec
		internal/keymark internal/natsconfig internal/payload internal/scheduling/crontab internal/schema
		internal/subject internal/text/... internal/wire`},
}

// optional is what a service that imports only jetstream must not link, as parts of import paths.
var optional = []string{
	"nats-server", "prometheus", "opentelemetry", "hashicorp/hcl", "database/sql", "jackc", "jsonpath",
	"ugorji", "protobuf", "jsonschema", "html/template", "testify", module + "dlq/console",
}

func TestImportsPointDown(t *testing.T) {
	t.Parallel()
	own, _ := packages(t)
	for _, p := range own {
		for _, fault := range upwardImports(p) {
			t.Error(fault)
		}
	}
}

func TestAnImportThatPointsUpIsSeen(t *testing.T) {
	t.Parallel()
	for importer, imported := range map[string]string{
		"internal/engine":         "jetstream",
		"internal/iac":            "provisioning",
		"internal/engine/consume": "internal/engine",
		"internal/send":           "internal/engine/consume",
		"binder":                  "internal/link",
		"internal/planner":        "internal/provision",
		"jetstream":               "jetstream/metrics",
		"jetstream/inbox":         "internal/dev/testbed",
		"unlisted":                "internal/wire",
	} {
		p := goPackage{ImportPath: module + importer, Imports: []string{"fmt", module + imported}}
		assert.Len(t, upwardImports(p), 1, "%s imports %s", importer, imported)
	}
}

func TestAServiceLinksNoOptionalPart(t *testing.T) {
	t.Parallel()
	own, _ := packages(t)
	linked := own[slices.IndexFunc(own, func(p goPackage) bool { return p.name() == "jetstream" })].Deps
	require.Contains(t, linked, "github.com/nats-io/nats.go")
	for _, path := range linked {
		isOptional := slices.ContainsFunc(optional, func(part string) bool { return strings.Contains(path, part) })
		assert.False(t, isOptional || path == module+"dlq", "jetstream links %s", path)
	}
}

func TestOnlyItsAdapterLinksPgx(t *testing.T) {
	t.Parallel()
	own, _ := packages(t)
	for _, p := range own {
		if matches("jetstream/...", p.name()) {
			assert.Equal(t, p.name() == "jetstream/postgres/pgxdb", slices.Contains(p.Deps, "github.com/jackc/pgx/v5"), p.name())
		}
	}
}

// The outbox must be something that a user could have written.
func TestTheOutboxUsesOnlyPublicHooks(t *testing.T) {
	t.Parallel()
	own, _ := packages(t)
	var borrowed []string
	for _, p := range own {
		for _, path := range p.Imports {
			name, isInternal := strings.CutPrefix(path, module+"internal/")
			if isInternal && matches("jetstream/outbox/...", p.name()) {
				borrowed = append(borrowed, name)
			}
		}
	}
	assert.Equal(t, []string{"backoff", "graceful"}, slices.Compact(slices.Sorted(slices.Values(borrowed))))
}

func upwardImports(p goPackage) (faults []string) {
	layer := layerOf(p.name())
	if layer < 0 {
		return []string{p.name() + " is in no layer; add it to the table"}
	}
	for _, path := range p.Imports {
		name, isOwn := strings.CutPrefix(path, module)
		other := layerOf(name)
		if isOwn && other >= 0 && other < layer {
			faults = append(faults, fmt.Sprintf("%s (%s) imports %s (%s), which is above it", p.name(), layers[layer].name, name, layers[other].name))
		}
	}
	return faults
}

// layerOf returns the index of a package's layer, or -1.
func layerOf(name string) int {
	found, longest := -1, 0
	for i, layer := range layers {
		for pattern := range strings.FieldsSeq(layer.patterns) {
			if pattern == name {
				return i
			}
			if matches(pattern, name) && len(pattern) > longest {
				found, longest = i, len(pattern)
			}
		}
	}
	return found
}
