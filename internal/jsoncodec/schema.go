package jsoncodec

import (
	"reflect"

	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Encoding is JSON.
func (Codec) Encoding() plan.Encoding { return plan.JSON }

// Schema describes what the codec writes for a type, or reads into it.
func (Codec) Schema(t reflect.Type, side plan.Side) (*plan.Schema, error) {
	return schema.Derive(schema.JSON, t, side)
}

// Outline decodes any body into maps and slices, even one with a number that no float holds.
func (Codec) Outline(data []byte) (any, error) {
	var body any
	err := Codec{}.Unmarshal(data, &body)
	if err != nil {
		return Exact(data)
	}
	return body, nil
}
