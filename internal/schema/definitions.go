package schema

import (
	"fmt"
	"regexp"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Definitions collects the named parts of one schema, so that each is written once and
// may contain itself. K identifies a part. The zero value is empty.
type Definitions[K comparable] struct {
	names   map[K]string
	schemas map[string]*plan.Schema
}

// Ref returns a reference to the part, which it builds the first time.
func (d *Definitions[K]) Ref(key K, name string, build func() *plan.Schema) *plan.Schema {
	if d.names == nil {
		d.names = map[K]string{}
		d.schemas = map[string]*plan.Schema{}
	}
	if d.names[key] == "" {
		name = FreeName(name, d.schemas)
		d.names[key] = name
		d.schemas[name] = nil // The name is taken while the part is built.
		built := build()
		d.schemas[name] = built
	}
	return &plan.Schema{Ref: defsPrefix + d.names[key]}
}

// Whole returns root with the definitions. If root only refers to one of them, that
// one takes its place, which reads better.
func (d *Definitions[K]) Whole(root *plan.Schema) *plan.Schema {
	ref := root.Ref
	if ref != "" {
		root = d.schemas[DefName(ref)]
		delete(d.schemas, DefName(ref))
	}
	if len(d.schemas) > 0 {
		root.Defs = d.schemas
	}
	for part := range Parts(root) {
		if ref != "" && part.Ref == ref {
			part.Ref = rootRef
		}
	}
	return root
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// FreeName makes a key that is not taken yet, and needs no escaping in a reference.
func FreeName[V any](wanted string, taken map[string]V) string {
	wanted = unsafeInName.ReplaceAllString(wanted, "_")
	name := wanted
	for n := 2; ; n++ {
		_, isTaken := taken[name]
		if !isTaken {
			return name
		}
		name = fmt.Sprintf("%s-%d", wanted, n)
	}
}
