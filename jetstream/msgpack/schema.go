package msgpack

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/ugorji/go/codec"

	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Encoding is [plan.MessagePack].
func (Codec) Encoding() plan.Encoding { return plan.MessagePack }

// Schema describes what the codec writes for a type, or reads into it. JSON Schema has
// no type for binary data or a timestamp, so each is a string of that format.
func (Codec) Schema(t reflect.Type, side plan.Side) (*plan.Schema, error) {
	err := checkType(t)
	if err != nil {
		return nil, err
	}
	return schema.Derive(schema.Dialect{Special: specialSchema, Key: keySchema, Fields: structFields}, t, side)
}

// Outline decodes a body into maps and slices. Unlike Unmarshal into an any, it takes
// maps whose keys are not strings.
func (Codec) Outline(data []byte) (body any, err error) {
	data, err = screen(data, nil)
	if err == nil {
		err = codec.NewDecoderBytes(data, outlineHandle).Decode(&body)
	}
	if err != nil {
		return nil, fmt.Errorf("msgpack: %w", err)
	}
	return body, nil
}

var outlineHandle = func() *codec.MsgpackHandle {
	h := newHandle()
	h.MapType = reflect.TypeFor[map[any]any]()
	return h
}()

func specialSchema(u schema.Use) (*plan.Schema, error) {
	t := u.Type
	holdsBytes := (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem().Kind() == reflect.Uint8
	switch {
	case t == reflect.TypeFor[time.Time]():
		return schema.OrNull(schema.Of(schema.String, schema.FormatTimestamp)), nil // The zero time is nil.
	case has[codec.Selfer](t):
		return &plan.Schema{}, nil
	case has[binaryForm](t), holdsBytes:
		return schema.OrNull(schema.Of(schema.String, schema.FormatBinary)), nil
	}
	return nil, nil
}

// keySchema gives a key its own type, since MessagePack does not turn it into a string.
func keySchema(u schema.Use) (*plan.Schema, error) {
	special, err := specialSchema(u)
	scalar := schema.Scalar(u.Type)
	switch {
	case special != nil:
		return special, err
	case u.Type.Kind() == reflect.String:
		return nil, nil
	case scalar != nil:
		return scalar, nil
	}
	return &plan.Schema{}, nil
}

// structFields lists a struct's fields. Of two with one name, the less deeply embedded
// wins, or else the first.
func structFields(t reflect.Type) []schema.Field {
	var fields []schema.Field
	for _, c := range schema.Candidates(t, func(string) bool { return true }) {
		isTaken := slices.ContainsFunc(fields, func(f schema.Field) bool { return f.Name == c.Name })
		if !isTaken && !c.Unreachable && c.Type.Kind() != reflect.Func {
			c.Omitted = slices.Contains(c.Options, "omitempty")
			fields = append(fields, c.Field)
		}
	}
	return fields
}
