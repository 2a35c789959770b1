package plan

import (
	"encoding/json"
	"slices"
)

// Encoding names a way to turn payloads into bytes. A reader understands only a
// writer that has the same one.
type Encoding string

// The encodings of the codecs that come with jetbind.
const (
	JSON        Encoding = "json"
	MessagePack Encoding = "msgpack"
	Protobuf    Encoding = "protobuf"
	// Raw is for a []byte payload, which bypasses the codec.
	Raw Encoding = "raw"
)

// Side says whether a service writes a payload or reads it. One Go type has a
// different schema on each side.
type Side string

// The sides.
const (
	Written Side = "written"
	Read    Side = "read"
)

// Payload describes the body of a message or of a reply. It is zero if the plan does
// not know the Go type, as in a file of version 1.
type Payload struct {
	GoType string `json:"go_type"`
	// Encoding is empty for a codec that does not describe itself.
	Encoding Encoding `json:"encoding,omitempty"`
	// Schema is a key of [Plan.Schemas]. If it is empty, Unknown says why.
	Schema  string `json:"schema,omitempty"`
	Unknown string `json:"unknown,omitempty"`
}

// Schema is a JSON Schema, with those keywords of draft 2020-12 that it takes to
// describe a Go type. The zero value allows anything. A schema is shared between its
// users, so none may change it.
type Schema struct {
	// Ref is "#" for the whole schema, or "#/$defs/" and a key of its Defs.
	Ref string `json:"$ref,omitempty"`
	// GoType is set for a named type.
	GoType      string `json:"x-go-type,omitempty"`
	Description string `json:"description,omitempty"`
	Type        Types  `json:"type,omitempty"`
	// Format is the width of a number, such as "int32" or "double", or what a string
	// holds, such as "date-time", "byte" for base64, or a number of some width.
	Format  string `json:"format,omitempty"`
	Pattern string `json:"pattern,omitempty"`
	Enum    []any  `json:"enum,omitempty"`
	// FieldNumber identifies a field of Protocol Buffers, in place of its name. Wire
	// says how such a field stores a number.
	FieldNumber int    `json:"x-field-number,omitempty"`
	Wire        string `json:"x-wire,omitempty"`

	Items *Schema `json:"items,omitempty"`
	// MaxItems is the length of a Go array.
	MaxItems *int `json:"maxItems,omitempty"`

	Properties map[string]*Schema `json:"properties,omitempty"`
	// Required lists the fields that a writer always writes, or that a reader needs.
	Required []string `json:"required,omitempty"`
	// PropertyNames and AdditionalProperties describe the keys and values of a map.
	PropertyNames        *Schema `json:"propertyNames,omitempty"`
	AdditionalProperties *Schema `json:"additionalProperties,omitempty"`

	AnyOf []*Schema          `json:"anyOf,omitempty"`
	Defs  map[string]*Schema `json:"$defs,omitempty"`
}

// Types lists the JSON types that a value may have, such as "string" and "null". If
// it is empty, the value may have any.
type Types []string

// Has reports whether the type is listed.
func (t Types) Has(name string) bool { return slices.Contains(t, name) }

// MarshalJSON writes a single type without a list around it.
func (t Types) MarshalJSON() ([]byte, error) {
	if len(t) == 1 {
		return json.Marshal(t[0])
	}
	return json.Marshal([]string(t))
}

// UnmarshalJSON reads a type or a list of them.
func (t *Types) UnmarshalJSON(data []byte) error {
	if len(data) > 0 && data[0] == '"' {
		*t = Types{""}
		return json.Unmarshal(data, &(*t)[0])
	}
	return json.Unmarshal(data, (*[]string)(t))
}
