package schema

import (
	"maps"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Fault is a way in which what is written does not fit the reader.
type Fault int

// The faults, the worst first.
const (
	// Undecodable means that the reader cannot decode the type that is written.
	Undecodable Fault = iota + 1
	// Missing means that the writer never writes a field that the reader needs.
	Missing
	// Absent means that the writer sometimes has no value for such a field.
	Absent
	// Narrower means that the reader cannot hold every value that may be written.
	Narrower
	// Unknown means that the writer's schema does not say what it writes.
	Unknown

	fits
)

// Mismatch is a fault at one place in a payload.
type Mismatch struct {
	Fault Fault
	// Path is such as "lines[].price", with "*" for the keys of a map. It is empty for
	// the payload itself.
	Path string
	// Written and Read describe the types there. Written is empty for a missing field.
	Written, Read string
}

// Reading says how the reader takes a payload.
type Reading struct {
	// AnyCase says that names match in any letter case.
	AnyCase bool
	// Validates says that it refuses a payload that leaves out a needed field, where
	// another reader would take that for the zero that it stands for.
	Validates bool
	// NeedsAll says that the reader's schema is really that of an earlier writer. It
	// stands for readers that are not known, which may need any of its fields.
	NeedsAll bool
}

// Compare returns what a reader would make wrong of a writer's payloads. The fields of
// a type that occurs at several places are reported at the first.
func Compare(written, read *plan.Schema, reading Reading) []Mismatch {
	c := comparison{Reading: reading, written: written, read: read, begun: map[[2]*plan.Schema]bool{}}
	return c.value("", written, read, true)
}

type comparison struct {
	Reading
	// written and read are the whole schemas, in which references are looked up.
	written, read *plan.Schema
	// begun has the pairs of lists and objects that have been reached, which ends a recursion.
	begun map[[2]*plan.Schema]bool
}

// value compares two parts. Every form that may be written must fit some form that is read.
func (c *comparison) value(path string, written, read *plan.Schema, isNeeded bool) []Mismatch {
	forms, readable := choices(c.written, written), choices(c.read, read)
	if slices.ContainsFunc(readable, isAnything) {
		return nil
	}
	var found []Mismatch
	own := fits
	for _, form := range forms {
		if isAnything(form) {
			own = min(own, Unknown)
		}
		for _, name := range form.Type {
			// Every decoder reads null as the zero value.
			if name != Null {
				fault, inside := c.bestFit(path, name, form, readable)
				own = min(own, fault)
				found = append(found, inside...)
			}
		}
	}
	mayBeNull := slices.ContainsFunc(forms, func(form *plan.Schema) bool { return form.Type.Has(Null) })
	// A pointer as the payload itself is there to save a copy, and is hardly ever nil.
	if isNeeded && path != "" && mayBeNull && !slices.ContainsFunc(readable, allowsNull) {
		own = min(own, Absent)
	}
	if own != fits {
		found = slices.Insert(found, 0, Mismatch{own, path, describe(forms), describe(readable)})
	}
	return found
}

// bestFit compares one type that is written with each form that is read, and returns the
// least that is wrong: with the value itself, and with what it contains.
func (c *comparison) bestFit(path, name string, form *plan.Schema, readable []*plan.Schema) (best Fault, inside []Mismatch) {
	best = Undecodable
	for _, read := range readable {
		fault := fit(name, form, read)
		if fault == Undecodable {
			continue
		}
		found := c.contents(path, name, form, read)
		if best == Undecodable || len(found) < len(inside) || len(found) == len(inside) && fault > best {
			best = fault
			inside = found
		}
	}
	return best, inside
}

func (c *comparison) contents(path, name string, written, read *plan.Schema) []Mismatch {
	pair := [2]*plan.Schema{written, read}
	if name != Array && name != Object || c.begun[pair] {
		return nil
	}
	c.begun[pair] = true
	if name == Array {
		return c.value(path+"[]", written.Items, read.Items, false)
	}
	if written.AdditionalProperties != nil {
		return c.ofMap(path, written, read)
	}
	return c.ofStruct(path, written, read)
}

// ofMap compares a map that is written with a map or a struct that is read.
func (c *comparison) ofMap(path string, written, read *plan.Schema) []Mismatch {
	if read.AdditionalProperties != nil {
		values := c.value(child(path, "*"), written.AdditionalProperties, read.AdditionalProperties, false)
		return append(c.keys(path, written.PropertyNames, read.PropertyNames), values...)
	}
	if len(read.Properties) == 0 {
		return nil
	}
	// Which keys the map has is decided as the program runs.
	return []Mismatch{{Unknown, path, describeForm(written), describeForm(read)}}
}

// keys compares the keys of two maps. nil stands for plain strings.
func (c *comparison) keys(path string, written, read *plan.Schema) []Mismatch {
	if written == nil {
		written = Of(String, "")
	}
	if read == nil {
		read = Of(String, "")
	}
	return c.value(child(path, "(key)"), written, read, false)
}

// ofStruct compares a struct that is written with a map or a struct that is read.
func (c *comparison) ofStruct(path string, written, read *plan.Schema) []Mismatch {
	var found []Mismatch
	if read.AdditionalProperties != nil && len(written.Properties) > 0 {
		found = c.keys(path, nil, read.PropertyNames)
	}
	filled := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(written.Properties)) {
		field := written.Properties[name]
		target, isRead := c.fieldOf(read, name, field.FieldNumber)
		if !isRead {
			found = append(found, c.value(child(path, name), field, read.AdditionalProperties, false)...)
			continue
		}
		filled[target] = true
		at, isNeeded := child(path, target), c.needs(read, target)
		inside := c.value(at, field, read.Properties[target], isNeeded)
		isRefused := c.Validates && isNeeded && field.FieldNumber == 0 && !slices.Contains(written.Required, name)
		if isRefused && (len(inside) == 0 || inside[0].Path != at || inside[0].Fault > Absent) {
			found = append(found, Mismatch{Absent, at, describe(choices(c.written, field)), describe(choices(c.read, read.Properties[target]))})
		}
		found = append(found, inside...)
	}
	for _, name := range slices.Sorted(maps.Keys(read.Properties)) {
		if !filled[name] && c.needs(read, name) {
			found = append(found, Mismatch{Fault: Missing, Path: child(path, name), Read: describe(choices(c.read, read.Properties[name]))})
		}
	}
	return found
}

func (r Reading) needs(read *plan.Schema, field string) bool {
	return r.NeedsAll || slices.Contains(read.Required, field)
}

// fieldOf names the field of a struct that a decoder fills with the one that is written.
func (r Reading) fieldOf(read *plan.Schema, name string, number int) (target string, isRead bool) {
	if number == 0 && read.Properties[name] != nil {
		return name, true
	}
	for candidate, field := range read.Properties {
		matches := number == field.FieldNumber && (number != 0 || r.AnyCase && strings.EqualFold(candidate, name))
		if matches && (!isRead || candidate < target) {
			target = candidate
			isRead = true
		}
	}
	return target, isRead
}
