package protobuf

import (
	"errors"
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Encoding is [plan.Protobuf].
func (Codec) Encoding() plan.Encoding { return plan.Protobuf }

// Schema describes a message by the numbers of its fields, so a field may be renamed.
// A reader needs a field unless its Go field is a pointer or in a oneof.
func (Codec) Schema(t reflect.Type, side plan.Side) (*plan.Schema, error) {
	if isEmptyStruct(t) {
		return schema.Of(schema.Object, ""), nil
	}
	if !isMessagePointer(t) {
		t = reflect.PointerTo(t)
	}
	if !isMessagePointer(t) {
		return nil, notAMessage(t.Elem())
	}
	descriptor := reflect.New(t.Elem()).Interface().(proto.Message).ProtoReflect().Descriptor()
	if descriptor == nil {
		return nil, errors.New("protobuf: a dynamic message has no fields until the program runs")
	}
	return describe(descriptor, side), nil
}

func describe(message protoreflect.MessageDescriptor, side plan.Side) *plan.Schema {
	d := describer{side: side}
	return d.defs.Whole(d.message(message))
}

type describer struct {
	side plan.Side
	defs schema.Definitions[protoreflect.FullName]
}

func (d *describer) message(message protoreflect.MessageDescriptor) *plan.Schema {
	return d.defs.Ref(message.FullName(), string(message.FullName()), func() *plan.Schema {
		s := &plan.Schema{GoType: string(message.FullName()), Type: plan.Types{schema.Object}, Properties: map[string]*plan.Schema{}}
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			property := d.field(field)
			property.FieldNumber = int(field.Number())
			s.Properties[string(field.Name())] = property
			// A writer leaves out a field that is zero, so it can promise only the required ones.
			if field.Cardinality() == protoreflect.Required || d.side == plan.Read && !field.HasPresence() {
				s.Required = append(s.Required, string(field.Name()))
			}
		}
		slices.Sort(s.Required)
		return s
	})
}

func (d *describer) field(field protoreflect.FieldDescriptor) *plan.Schema {
	switch {
	case field.IsMap():
		return &plan.Schema{Type: plan.Types{schema.Object}, PropertyNames: d.value(field.MapKey()), AdditionalProperties: d.value(field.MapValue())}
	case field.IsList():
		return &plan.Schema{Type: plan.Types{schema.Array}, Items: d.value(field)}
	case field.HasPresence() && field.Cardinality() != protoreflect.Required:
		return schema.OrNull(d.value(field))
	}
	return d.value(field)
}

// value describes one value of a field, which may have several.
func (d *describer) value(field protoreflect.FieldDescriptor) *plan.Schema {
	if field.Message() != nil {
		return d.message(field.Message())
	}
	s := scalars[field.Kind()]
	return &plan.Schema{Type: plan.Types{s.name}, Format: s.format, Wire: s.wire}
}

// scalars gives each kind its JSON type and format. Two numbers can stand in for each
// other only if they are stored in the same way, which is a varint unless wire is set.
var scalars = map[protoreflect.Kind]struct{ name, format, wire string }{
	protoreflect.BoolKind:     {schema.Boolean, "", ""},
	protoreflect.EnumKind:     {schema.Integer, "int32", ""},
	protoreflect.Int32Kind:    {schema.Integer, "int32", ""},
	protoreflect.Int64Kind:    {schema.Integer, "int64", ""},
	protoreflect.Uint32Kind:   {schema.Integer, "uint32", ""},
	protoreflect.Uint64Kind:   {schema.Integer, "uint64", ""},
	protoreflect.Sint32Kind:   {schema.Integer, "int32", "zigzag"},
	protoreflect.Sint64Kind:   {schema.Integer, "int64", "zigzag"},
	protoreflect.Fixed32Kind:  {schema.Integer, "uint32", "fixed32"},
	protoreflect.Sfixed32Kind: {schema.Integer, "int32", "fixed32"},
	protoreflect.Fixed64Kind:  {schema.Integer, "uint64", "fixed64"},
	protoreflect.Sfixed64Kind: {schema.Integer, "int64", "fixed64"},
	protoreflect.FloatKind:    {schema.Number, "float", "ieee32"},
	protoreflect.DoubleKind:   {schema.Number, "double", "ieee64"},
	protoreflect.StringKind:   {schema.String, "", ""},
	protoreflect.BytesKind:    {schema.String, schema.FormatBinary, ""},
}
