package msgpack

import (
	"cmp"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/ugorji/go/codec"
)

// shape says which values may fill a Go type. The decoder alone would take many
// more: it reads any 8 bytes as a time, 1 as true, a list as a struct's fields in
// their order, and a map as a list. A nil shape takes everything.
type shape struct {
	of    reflect.Type
	takes family
	// A map has a key and an element, a list has an element, and a struct has fields.
	key, element *shape
	fields       map[string]*shape
}

var shapes sync.Map // reflect.Type to *shape

func shapeOf(t reflect.Type) *shape {
	if t == nil {
		return nil
	}
	known, ok := shapes.Load(t)
	if !ok {
		known, _ = shapes.LoadOrStore(t, shapeBuilder{}.build(t))
	}
	return known.(*shape)
}

// shapeBuilder holds the shapes that are begun, so that a type may contain itself.
type shapeBuilder map[reflect.Type]*shape

func (b shapeBuilder) build(t reflect.Type) *shape {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	begun, ok := b[t]
	if ok {
		return begun
	}
	if has[codec.Selfer](t) { // It decodes itself, from any value.
		return nil
	}
	s := &shape{of: t}
	b[t] = s
	kind := t.Kind()
	switch {
	case t == reflect.TypeFor[time.Time]():
		s.takes = timestamp
	case has[binaryForm](t):
		s.takes = binaryData
	case kind == reflect.Bool:
		s.takes = boolean
	case kind == reflect.String:
		s.takes = text
	case reflect.Int <= kind && kind <= reflect.Complex128:
		s.takes = number
	case kind == reflect.Slice || kind == reflect.Array:
		s.takes = list
		s.element = b.build(t.Elem())
		if t.Elem().Kind() == reflect.Uint8 {
			s.takes |= binaryData
		}
	case kind == reflect.Map:
		s.takes = object
		s.key = b.build(t.Key())
		s.element = b.build(t.Elem())
	case kind == reflect.Struct:
		s.takes = object
		s.key = b.build(reflect.TypeFor[string]())
		s.fields = b.fields(t)
	case kind == reflect.Interface:
		s.takes = anyFamily
		s.key = b.build(reflect.TypeFor[string]())
		s.element = s
	}
	return s
}

// fields finds a struct's fields as the decoder does. Those of an embedded struct
// count as its own, and of two with one name the less deeply embedded wins.
func (b shapeBuilder) fields(t reflect.Type) map[string]*shape {
	fields := map[string]*shape{}
	visited := map[reflect.Type]bool{}
	for queue := []reflect.Type{t}; len(queue) > 0; queue = queue[1:] {
		if visited[queue[0]] {
			continue
		}
		visited[queue[0]] = true
		for field := range queue[0].Fields() {
			tag := field.Tag.Get("json")
			tagName, _, _ := strings.Cut(tag, ",")
			name, inner := cmp.Or(tagName, field.Name), field.Type
			if inner.Kind() == reflect.Pointer && field.IsExported() {
				inner = inner.Elem()
			}
			_, taken := fields[name]
			switch {
			case tag == "-":
			case field.Anonymous && tagName == "" && inner.Kind() == reflect.Struct:
				queue = append(queue, inner)
			case field.IsExported() && !taken:
				fields[name] = b.build(field.Type)
			}
		}
	}
	return fields
}

func (s *shape) accepts(f family) bool { return s == nil || f == null || s.takes&f != 0 }

// kind is [reflect.Invalid] for a nil shape.
func (s *shape) kind() reflect.Kind {
	if s == nil {
		return reflect.Invalid
	}
	return s.of.Kind()
}

func (s *shape) ofKey() *shape {
	if s == nil {
		return nil
	}
	return s.key
}

// ofMember returns the shape of a list's element, or of the value under a key.
func (s *shape) ofMember(key []byte) *shape {
	switch {
	case s == nil:
		return nil
	case s.fields != nil:
		return s.fields[string(key)]
	}
	return s.element
}
