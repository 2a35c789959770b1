package configfile

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// level is a table that the decoder is inside of.
type level struct {
	key string
	of  reflect.Type
}

// fieldsOf returns the fields that a file can set, by their keys.
func fieldsOf(t reflect.Type) map[string]reflect.StructField {
	known := map[string]reflect.StructField{}
	for field := range t.Fields() {
		known[keyOf(field)] = field
	}
	delete(known, "")
	return known
}

// suggest says what may have been meant by a name that the innermost level lacks.
// It looks for that key below the level, then below each one around it, and
// otherwise takes the name for a typing error.
func suggest(name string, levels []level) string {
	innermost := levels[len(levels)-1]
	known := fieldsOf(innermost.of)
	first, _, dotted := strings.Cut(name, ".")
	_, isKnown := known[first]
	if isKnown && dotted {
		return fmt.Sprintf("a dot does not nest, so write %s: {…}", first)
	}
	for _, l := range slices.Backward(levels) {
		paths := findKey(name, l)
		if len(paths) > 0 {
			return "did you mean " + strings.Join(paths, " or ") + "?"
		}
	}
	name = name[:min(len(name), 64)]
	nearest := slices.MinFunc(slices.Sorted(maps.Keys(known)), func(a, b string) int {
		return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
	})
	return fmt.Sprintf("the nearest is %q", nearest)
}

// separators makes one word of max_deliver, max-deliver and, once in lower case, maxDeliver.
var separators = strings.NewReplacer("_", "", "-", "")

// findKey returns the quoted paths of the keys with that name that lie least deep
// below a level.
func findKey(name string, below level) (paths []string) {
	name = separators.Replace(name)
	for tables := []level{below}; len(tables) > 0 && len(paths) == 0; {
		var deeper []level
		for _, table := range tables {
			for field := range table.of.Fields() {
				key := keyOf(field)
				if key == "" {
					continue
				}
				if separators.Replace(key) == name {
					paths = append(paths, strconv.Quote(join(table.key, key)))
				}
				inner, opensTable := tableAt(join(table.key, key), field.Type)
				if opensTable {
					deeper = append(deeper, inner)
				}
			}
		}
		tables = deeper
	}
	return paths
}

// tableAt returns the level that a field of type t opens, if it opens one.
func tableAt(key string, t reflect.Type) (level, bool) {
	switch t.Kind() {
	case reflect.Pointer:
		return tableAt(key, t.Elem())
	case reflect.Map:
		return tableAt(join(key, "{name}"), t.Elem())
	}
	return level{key, t}, isTable(t)
}
