package schema

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// width is the range of a number's format.
type width struct {
	// bits leaves out the sign. For a float it only orders the two formats.
	bits            int
	signed, isFloat bool
}

var widths = map[string]width{
	"int8": {7, true, false}, "int16": {15, true, false}, "int32": {31, true, false}, "int64": {63, true, false},
	"uint8": {8, false, false}, "uint16": {16, false, false}, "uint32": {32, false, false}, "uint64": {64, false, false},
	"float": {128, true, true}, "double": {1024, true, true},
}

// fit judges one of the types that are written against one form that is read, leaving
// aside what a list or an object contains.
func fit(name string, written, read *plan.Schema) Fault {
	isTaken := read.Type.Has(name) || name == Integer && read.Type.Has(Number)
	if !isTaken || written.Wire != read.Wire {
		return Undecodable
	}
	fault := fits
	switch name {
	case Integer:
		fault = fitNumber(cmp.Or(written.Format, "int64"), read.Format)
	case Number:
		fault = fitNumber(cmp.Or(written.Format, "double"), read.Format)
	case String:
		fault = fitString(written.Format, read.Format)
	case Array:
		if read.MaxItems != nil && (written.MaxItems == nil || *written.MaxItems > *read.MaxItems) {
			fault = Narrower
		}
	}
	if !isAmong(written.Enum, read.Enum) {
		fault = min(fault, Narrower)
	}
	return fault
}

func fitNumber(written, read string) Fault {
	from, isKnown := widths[written]
	to, isLimited := widths[read]
	switch {
	case !isKnown || !isLimited:
		return fits
	case from.isFloat && !to.isFloat:
		return Undecodable
	case from.bits > to.bits, from.signed && !to.signed:
		return Narrower
	}
	return fits
}

func fitString(written, read string) Fault {
	_, writesNumber := widths[written]
	_, readsNumber := widths[read]
	notText := []string{FormatBinary, FormatTimestamp, formatQuoted}
	switch {
	case written == read:
		return fits
	case writesNumber && readsNumber:
		return fitNumber(written, read)
	case slices.Contains(notText, written), slices.Contains(notText, read):
		return Undecodable
	case read == "", read == formatText:
		return fits
	case written == formatText:
		return Unknown
	}
	return Undecodable
}

// isAmong reports whether a reader takes all the values that are written. An empty list
// stands for every value of the type.
func isAmong(written, read []any) bool {
	isForeign := func(value any) bool {
		return !slices.ContainsFunc(read, func(taken any) bool { return reflect.DeepEqual(value, taken) })
	}
	return len(read) == 0 || len(written) > 0 && !slices.ContainsFunc(written, isForeign)
}

// describe names the forms of a value for people, as in "shop.Cents (int64) or null".
func describe(forms []*plan.Schema) string {
	var texts []string
	for _, form := range forms {
		texts = append(texts, describeForm(form))
	}
	return strings.Join(texts, " or ")
}

func describeForm(s *plan.Schema) string {
	var names []string
	for _, name := range s.Type {
		switch {
		case name == Null && (s.Type.Has(Array) || s.AdditionalProperties != nil):
			continue // It only stands for an empty one.
		case name == Object && s.AdditionalProperties != nil:
			name = "map"
		case name == Integer, name == Number:
			name = strings.TrimSpace(cmp.Or(s.Format, name) + " " + s.Wire)
		case name == String && s.Format != "":
			name = s.Format + " string"
		}
		names = append(names, name)
	}
	text := cmp.Or(strings.Join(names, " or "), "anything")
	if s.GoType == "" {
		return text
	}
	return s.GoType + " (" + text + ")"
}
