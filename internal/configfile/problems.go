// Package configfile treats a Go struct as a table of config: it fills one from YAML
// or JSON, checks its values, and lets one inherit from another.
//
// Keys are the fields' json names. Three more tags describe a value: oneof lists
// the allowed words, min is the least number, and unit:"bytes" admits sizes.
package configfile

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
)

const maxProblems = 100

// Problems gathers faults, so that one error can tell of them all.
type Problems []string

// Add notes a fault of the value at key.
func (p *Problems) Add(key, format string, args ...any) {
	text := wire.Line(key+": "+fmt.Sprintf(format, args...), 2048)
	if len(*p) < maxProblems && !slices.Contains(*p, text) {
		*p = append(*p, text)
	}
}

// Err returns nil, or an error that wraps sentinel and lists the faults.
func (p *Problems) Err(sentinel error) error {
	switch len(*p) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("%w: %s", sentinel, (*p)[0])
	}
	return fmt.Errorf("%w:\n  %s", sentinel, strings.Join(*p, "\n  "))
}

// Check applies the oneof and min tags to every value that is set in table.
func (p *Problems) Check(table any) { p.check("", "", reflect.ValueOf(table)) }

func (p *Problems) check(key string, tag reflect.StructTag, v reflect.Value) {
	switch {
	case v.IsZero():
	case v.Kind() == reflect.Pointer && v.Elem().Kind() != reflect.Struct:
		p.checkValue(key, tag, v.Elem())
	case v.Kind() == reflect.Pointer:
		p.check(key, tag, v.Elem())
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			name := keyOf(field)
			if name != "" {
				p.check(join(key, name), field.Tag, value)
			}
		}
	case v.Kind() == reflect.Map:
		entries := map[string]reflect.Value{}
		for name, value := range v.Seq2() {
			entries[name.String()] = value
		}
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			p.check(join(key, name), tag, entries[name])
		}
	case v.Kind() == reflect.Slice:
		for _, item := range v.Seq2() {
			p.check(key, tag, item)
		}
	default:
		p.checkValue(key, tag, v)
	}
}

func (p *Problems) checkValue(key string, tag reflect.StructTag, v reflect.Value) {
	words := strings.Fields(tag.Get("oneof"))
	if len(words) > 0 && !slices.Contains(words, v.String()) {
		p.Add(key, "%q is not one of %s", v.String(), strings.Join(words, ", "))
	}
	least, err := strconv.ParseInt(tag.Get("min"), 10, 64)
	if err == nil && v.Int() < least {
		bound := map[int64]string{-1: "-1 (unlimited) or more", 0: "zero or more", 1: "more than zero"}[least]
		p.Add(key, "is %v, and must be %s", v.Interface(), bound)
	}
}

// keyOf is empty for a field that a file cannot set.
func keyOf(f reflect.StructField) string {
	name := natsconfig.Name(f)
	if name == "-" {
		return ""
	}
	return name
}

func join(parent, key string) string {
	if parent == "" {
		return key
	}
	return parent + "." + key
}
