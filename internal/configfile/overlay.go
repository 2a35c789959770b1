package configfile

import (
	"reflect"
	"time"
)

// Zeroed holds the keys that a file sets to a zero value, each with its line or 0. The struct
// that the file fills cannot tell these from the keys that it leaves out.
type Zeroed map[string]int

func (z Zeroed) has(key string) bool {
	_, found := z[key]
	return found
}

// Overlay copies each field that is set in the struct from to the field of the same name
// in *to, if there is one. It merges structs and maps key by key, and copies the rest
// whole, so that the two share nothing that a file could set. A zero value counts as set
// only if zeroed has its key; path is the key of from itself.
//
// The two fields need not have one type. A field of type any takes the other's type, and
// a struct takes a single value in each of its fields.
func Overlay(to, from any, path string, zeroed Zeroed) {
	zeroed.overlay(reflect.ValueOf(to).Elem(), reflect.ValueOf(from), path)
}

func (z Zeroed) overlay(to, from reflect.Value, key string) {
	switch {
	case from.IsZero() && !isTable(from.Type()) && !z.has(key):
	case to.Kind() == reflect.Interface:
		merged := reflect.New(from.Type()).Elem()
		if !to.IsNil() {
			merged.Set(to.Elem())
		}
		z.overlay(merged, from, key)
		to.Set(merged)
	case from.Kind() == reflect.Pointer:
		z.overlayPointer(to, from, key)
	case isTable(from.Type()):
		z.overlayFields(to, from, key)
	case isTable(to.Type()):
		for _, field := range to.Fields() {
			field.Set(from)
		}
	case from.Kind() == reflect.Map:
		z.overlayEntries(to, from, key)
	case from.Kind() == reflect.Slice:
		to.Set(reflect.AppendSlice(reflect.MakeSlice(from.Type(), 0, from.Len()), from))
	default:
		to.Set(from.Convert(to.Type()))
	}
}

func (z Zeroed) overlayPointer(to, from reflect.Value, key string) {
	if from.IsNil() {
		return
	}
	if to.IsNil() {
		to.Set(reflect.New(to.Type().Elem()))
	}
	if isTable(from.Type().Elem()) {
		z.overlayFields(to.Elem(), from.Elem(), key)
		return
	}
	// A pointer to zero is set: that is what the pointer is for.
	to.Elem().Set(from.Elem())
}

func (z Zeroed) overlayFields(to, from reflect.Value, key string) {
	for field, value := range from.Fields() {
		target := to.FieldByName(field.Name)
		switch {
		case !field.IsExported() || !target.IsValid():
		case keyOf(field) != "":
			z.overlay(target, value, join(key, keyOf(field)))
		case !value.IsZero():
			// What only code can set, such as a connection, is passed on as it is.
			target.Set(value)
		}
	}
}

func (z Zeroed) overlayEntries(to, from reflect.Value, key string) {
	if to.IsNil() {
		to.Set(reflect.MakeMap(to.Type()))
	}
	for name, value := range from.Seq2() {
		entry := reflect.New(to.Type().Elem()).Elem()
		inherited := to.MapIndex(name)
		if inherited.IsValid() && isTable(value.Type()) {
			entry.Set(inherited)
		}
		z.overlay(entry, value, join(key, name.String()))
		to.SetMapIndex(name, entry)
	}
}

// isTable reports whether a file writes a value of the type as keys and values.
func isTable(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t != reflect.TypeFor[time.Time]()
}
