package msgpack

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
)

type binaryForm interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

var checkedTypes sync.Map // reflect.Type to error

// checkType refuses a struct whose only form is JSON or text, such as big.Int.
// Written field by field, it would silently lose its unexported state.
func checkType(t reflect.Type) error {
	if t == nil {
		return nil
	}
	verdict, known := checkedTypes.Load(t)
	if !known {
		verdict = findOpaque(t, map[reflect.Type]bool{})
		checkedTypes.Store(t, verdict)
	}
	err, _ := verdict.(error)
	return err
}

// findOpaque does the work of checkType, for t and every type that it contains.
func findOpaque(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || has[binaryForm](t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return findOpaque(t.Elem(), seen)
	case reflect.Map:
		err := findOpaque(t.Key(), seen)
		if err != nil {
			return err
		}
		return findOpaque(t.Elem(), seen)
	case reflect.Struct:
		return findOpaqueField(t, seen)
	}
	return nil
}

func findOpaqueField(t reflect.Type, seen map[reflect.Type]bool) error {
	for field := range t.Fields() {
		hidden := !field.IsExported() && !field.Anonymous
		switch {
		case hidden && (has[json.Marshaler](t) || has[encoding.TextMarshaler](t)):
			return fmt.Errorf("%v has only a JSON or text form; it needs MarshalBinary and UnmarshalBinary", t)
		case hidden || field.Tag.Get("json") == "-":
		default:
			err := findOpaque(field.Type, seen)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// has reports whether t, or a pointer to it, implements an interface.
func has[Methods any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Methods]())
}
