// Package protobuf is a Protocol Buffers codec for a topic, a target or a connection:
//
//	cfg.Topics = map[string]jetstream.TopicConfig{"metering": {Codec: protobuf.Codec{}}}
//
// A contract's type is then a pointer to a generated message, as in
// jetstream.Topic[*meteringpb.Reading], or struct{} for no payload.
package protobuf

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
)

// Codec is a [github.com/jetbind/jetbind/jetstream.DescribingCodec]. Its zero
// value is ready, and safe for concurrent use.
type Codec struct{}

// Marshal encodes a message, or what a pointer to one points to, in the binary format.
// Equal messages give equal bytes, so that a schedule that is set again counts as unchanged.
func (Codec) Marshal(v any) ([]byte, error) {
	message, err := messageIn(v, false)
	if message == nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(message)
}

// Unmarshal decodes data into a message or, given a pointer to one, into a new message.
func (Codec) Unmarshal(data []byte, v any) error {
	message, err := messageIn(v, true)
	if message == nil {
		return err
	}
	return proto.Unmarshal(data, message)
}

// ReadsEmpty reports true: a message whose fields are all zero has no bytes, and its
// handler should get such a message, not nil.
func (Codec) ReadsEmpty() bool { return true }

// messageIn returns the message that v is or points to, which it first replaces if
// renew is set. It returns neither a message nor an error for an empty struct.
func messageIn(v any, renew bool) (proto.Message, error) {
	message, isMessage := v.(proto.Message)
	if isMessage {
		return message, nil
	}
	held := reflect.Indirect(reflect.ValueOf(v))
	switch {
	case !held.IsValid():
		return nil, fmt.Errorf("protobuf: a nil %T is no message", v)
	case isEmptyStruct(held.Type()):
		return nil, nil
	case !isMessagePointer(held.Type()):
		return nil, notAMessage(held.Type())
	case renew:
		held.Set(reflect.New(held.Type().Elem()))
	}
	return held.Interface().(proto.Message), nil
}

func isEmptyStruct(t reflect.Type) bool { return t.Kind() == reflect.Struct && t.NumField() == 0 }

func isMessagePointer(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer && t.Implements(reflect.TypeFor[proto.Message]())
}

func notAMessage(t reflect.Type) error {
	return fmt.Errorf("protobuf: %v is not a pointer to a generated message; use one, or another codec", t)
}
