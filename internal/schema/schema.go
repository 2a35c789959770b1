// Package schema describes Go types as JSON Schema, and compares what one type writes
// with what another reads. It is pure.
package schema

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// The types of JSON Schema.
const (
	Null    = "null"
	Boolean = "boolean"
	Integer = "integer"
	Number  = "number"
	String  = "string"
	Array   = "array"
	Object  = "object"
)

// The formats of a string, besides those of the numbers that it may hold.
const (
	formatTime   = "date-time"
	formatBase64 = "byte"
	// formatText is for the output of MarshalText, of which nothing more is known.
	formatText = "text"
	// formatQuoted is for a string that holds a JSON string, with its quotes.
	formatQuoted = "quoted"
	// FormatBinary and FormatTimestamp are for values that JSON has no type for. They
	// are not text, so a reader of plain strings refuses them.
	FormatBinary    = "binary"
	FormatTimestamp = "timestamp"
)

const (
	rootRef    = "#"
	defsPrefix = "#/$defs/"
)

// Of returns a schema of one type and, unless that is empty, one format.
func Of(name, format string) *plan.Schema {
	return &plan.Schema{Type: plan.Types{name}, Format: format}
}

// OrNull returns a schema that allows what s does, and null.
func OrNull(s *plan.Schema) *plan.Schema {
	switch {
	case s.Ref != "" || len(s.Enum) > 0:
		return &plan.Schema{AnyOf: []*plan.Schema{s, Of(Null, "")}}
	case len(s.AnyOf) > 0 && !slices.ContainsFunc(s.AnyOf, func(choice *plan.Schema) bool { return choice.Type.Has(Null) }):
		return &plan.Schema{AnyOf: append(slices.Clip(s.AnyOf), Of(Null, ""))}
	case len(s.Type) == 0 || s.Type.Has(Null):
		return s
	}
	wider := *s
	wider.Type = append(slices.Clip(s.Type), Null)
	return &wider
}

// DefName returns the key of the definition that a reference leads to, or "" if it
// leads to the whole schema.
func DefName(ref string) string {
	if ref == rootRef {
		return ""
	}
	return strings.TrimPrefix(ref, defsPrefix)
}

// Parts yields s and every schema that is written inside it, its definitions included.
func Parts(s *plan.Schema) iter.Seq[*plan.Schema] {
	return func(yield func(*plan.Schema) bool) {
		for queue := []*plan.Schema{s}; len(queue) > 0; queue = queue[1:] {
			part := queue[0]
			if !yield(part) || part == nil {
				return
			}
			queue = append(queue, part.AnyOf...)
			queue = slices.AppendSeq(queue, maps.Values(part.Properties))
			queue = slices.AppendSeq(queue, maps.Values(part.Defs))
			for _, single := range []*plan.Schema{part.Items, part.PropertyNames, part.AdditionalProperties} {
				if single != nil {
					queue = append(queue, single)
				}
			}
		}
	}
}

// Check reports why a schema from outside this package cannot be compared.
func Check(root *plan.Schema) error {
	types := []string{Null, Boolean, Integer, Number, String, Array, Object}
	for part := range Parts(root) {
		if part == nil {
			return errors.New("a part of it is null")
		}
		for _, name := range part.Type {
			if !slices.Contains(types, name) {
				return fmt.Errorf("%.80q is not one of the types %s", name, strings.Join(types, ", "))
			}
		}
		isDefined := strings.HasPrefix(part.Ref, defsPrefix) && root.Defs[DefName(part.Ref)] != nil
		if part.Ref != "" && part.Ref != rootRef && !isDefined {
			return fmt.Errorf("the $ref %.80q leads to none of its $defs", part.Ref)
		}
	}
	return nil
}

// choices follows the references and alternatives of s, a part of root, to the
// schemas that have neither. A nil s allows anything.
func choices(root, s *plan.Schema) []*plan.Schema {
	if s == nil {
		return []*plan.Schema{anything}
	}
	var found, passed []*plan.Schema
	for queue := []*plan.Schema{s}; len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		if next == nil || slices.Contains(passed, next) {
			continue
		}
		passed = append(passed, next)
		switch {
		case next.Ref == rootRef:
			queue = append(queue, root)
		case next.Ref != "":
			queue = append(queue, root.Defs[DefName(next.Ref)])
		case len(next.AnyOf) > 0:
			queue = append(queue, next.AnyOf...)
		default:
			found = append(found, next)
		}
	}
	return found
}

var anything = &plan.Schema{}

func isAnything(s *plan.Schema) bool { return len(s.Type) == 0 }

func allowsNull(s *plan.Schema) bool { return isAnything(s) || s.Type.Has(Null) }

// child is the path of a field. The payload itself has an empty path.
func child(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}
