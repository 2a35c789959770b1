package schema

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Needed lists the fields without which a body is no value of a reader's schema. A
// pointer needs none, since it can be nil. Nor does a struct with numbered fields, whose
// encoding leaves out every zero.
func Needed(read *plan.Schema) []string {
	if allowsNull(read) {
		return nil
	}
	return namedNeeds(read)
}

// NeedsFields reports whether a reader's schema has [Needed] fields at any depth.
func NeedsFields(read *plan.Schema) bool {
	for part := range Parts(read) {
		if len(namedNeeds(part)) > 0 {
			return true
		}
	}
	return false
}

func namedNeeds(read *plan.Schema) []string {
	return slices.DeleteFunc(slices.Clone(read.Required), func(name string) bool {
		return read.Properties[name] != nil && read.Properties[name].FieldNumber != 0
	})
}

// Lacking returns the paths of the needed fields that a body does not have, at any
// depth. The body has been decoded into maps and slices. Null counts as no value,
// unless the field's type has a nil.
func Lacking(read *plan.Schema, body any, reading Reading) []string {
	search := search{Reading: reading, root: read}
	search.value("", read, body)
	return search.lacking
}

// maxLacking keeps the error short, however long a list in the body is.
const maxLacking = 10

type search struct {
	Reading
	root    *plan.Schema
	lacking []string
}

func (s *search) value(path string, read *plan.Schema, body any) {
	forms := choices(s.root, read)
	if body == nil && slices.ContainsFunc(forms, allowsNull) {
		return
	}
	forms = slices.DeleteFunc(forms, func(form *plan.Schema) bool { return len(form.Type) == 1 && form.Type.Has(Null) })
	if len(forms) != 1 || len(s.lacking) >= maxLacking {
		return // Only the type's own decoder knows which of several forms the body has.
	}
	switch body := body.(type) {
	case nil:
		s.object(path, forms[0], nil)
	case map[string]any:
		s.object(path, forms[0], body)
	case map[any]any:
		members := make(map[string]any, len(body))
		for key, member := range body {
			members[fmt.Sprint(key)] = member
		}
		s.object(path, forms[0], members)
	case []any:
		if forms[0].Items == nil {
			return
		}
		for i, item := range body {
			s.value(fmt.Sprintf("%s[%d]", path, i), forms[0].Items, item)
		}
	}
}

func (s *search) object(path string, read *plan.Schema, members map[string]any) {
	var filled []string
	for _, key := range slices.Sorted(maps.Keys(members)) {
		name, isField := s.fieldOf(read, key, 0)
		switch {
		case !isField && read.AdditionalProperties != nil:
			s.value(child(path, key), read.AdditionalProperties, members[key])
		case !isField:
		case members[key] != nil || slices.ContainsFunc(choices(s.root, read.Properties[name]), allowsNull):
			filled = append(filled, name)
			s.value(child(path, name), read.Properties[name], members[key])
		}
	}
	for _, name := range read.Required {
		if !slices.Contains(filled, name) && len(s.lacking) < maxLacking {
			s.lacking = append(s.lacking, child(path, name))
		}
	}
}
