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
	err := e.Encode(v)
	if err != nil {
		return nil, err
	}
	data := bytes.Clone(bytes.TrimSuffix(e.Bytes(), []byte("\n")))
	e.Reset()
	if e.Cap() <= 64<<10 { // One large payload should not keep its memory for ever.
		encoders.Put(e)
	}
	return data, nil
}

// fastOptions make the fast decoder read as encoding/json does. They leave out its
// way of reporting errors, which would cost a second pass over every valid input.
var fastOptions = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

// Unmarshal is json.Unmarshal into a zero value. It tries a faster decoder first,
// and gives whatever that refuses to encoding/json, so the errors are the usual ones.
// The one difference is that it accepts a time whose text has JSON escapes.
func (Codec) Unmarshal(data []byte, v any) error {
	target := reflect.ValueOf(v)
	if target.Kind() == reflect.Pointer && !target.IsNil() && decodesAlike(target.Type()) {
		err := jsonv2.Unmarshal(data, v, fastOptions)
		if err == nil {
			return nil
		}
		target.Elem().SetZero() // It may be partly filled.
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

// isPlain does the work of decodesAlike. The decoders differ on json.Number, on maps
// whose keys are not plain strings, and on tags that plainTag does not match.
func isPlain(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return true
	}
	seen[t] = true
	pointer := reflect.PointerTo(t)
	switch {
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
			isDecoded := field.IsExported() || field.Anonymous
			if !plainTag.MatchString(field.Tag.Get("json")) || isDecoded && !isPlain(field.Type, seen) {
				return false
			}
		}
	}
	return true
}
