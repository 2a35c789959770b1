// Package jsoncodec behaves as encoding/json does, and decodes in half the time.
package jsoncodec

import (
	"bytes"
	"encoding/json"
	"reflect"
	"regexp"
	"sync"

	jsonv2 "github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// Codec is the default codec.
type Codec struct{}

type encoder struct {
	bytes.Buffer
	*json.Encoder
}

var encoders = sync.Pool{New: func() any {
	e := &encoder{}
	e.Encoder = json.NewEncoder(&e.Buffer)
	e.SetEscapeHTML(false)
	return e
}}

// Marshal is json.Marshal without the escaping for HTML.
func (Codec) Marshal(v any) ([]byte, error) {
	e := encoders.Get().(*encoder)
	if err := e.Encode(v); err != nil {
		return nil, err
	}
	data := bytes.Clone(bytes.TrimSuffix(e.Bytes(), []byte("\n")))
	if e.Reset(); e.Cap() <= 64<<10 {
		encoders.Put(e)
	}
	return data, nil
}

// Wording errors the old way costs a second pass over every valid input.
var fastOptions = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

// Unmarshal is json.Unmarshal into a zero value. encoding/json has the last word
// on every input that the faster decoder refuses, so the errors are its own.
// Unlike it, the faster one reads a time whose text has JSON escapes.
func (Codec) Unmarshal(data []byte, v any) error {
	if t := reflect.TypeOf(v); t != nil && t.Kind() == reflect.Pointer && decodesAlike(t) {
		if jsonv2.Unmarshal(data, v, fastOptions) == nil {
			return nil
		}
		if target := reflect.ValueOf(v); !target.IsNil() {
			target.Elem().SetZero()
		}
	}
	return json.Unmarshal(data, v)
}

var alike sync.Map // reflect.Type → bool

// decodesAlike reports whether t is free of what the two decoders read differently.
func decodesAlike(t reflect.Type) bool {
	known, ok := alike.Load(t)
	if !ok {
		known, _ = alike.LoadOrStore(t, isPlain(t, map[reflect.Type]bool{}))
	}
	return known.(bool)
}

var plainTag = regexp.MustCompile(`^[\w-]*(,omitempty|,omitzero)*$`)

func isPlain(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return true
	}
	seen[t] = true
	switch pointer := reflect.PointerTo(t); {
	case t == reflect.TypeFor[json.Number](), pointer.Implements(reflect.TypeFor[jsonv2.UnmarshalerFrom]()):
		return false
	case pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) && t.Name() != "":
		return true
	}
	switch t.Kind() {
	case reflect.Map:
		return t.Key() == reflect.TypeFor[string]() && isPlain(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return isPlain(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if !plainTag.MatchString(field.Tag.Get("json")) || (field.IsExported() || field.Anonymous) && !isPlain(field.Type, seen) {
				return false
			}
		}
	}
	return true
}
