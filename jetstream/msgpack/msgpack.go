// Package msgpack is a MessagePack codec for a connection or a target:
//
//	cfg.Codec = msgpack.Codec{}
//
// It writes structs as standard maps under the names of their json tags, so one
// type serves this codec and the default one. A peer that uses msgpackr, as
// nestjs-jetstream does, needs useRecords: false.
package msgpack

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/ugorji/go/codec"
)

// ErrRecords means that a body is in msgpackr's own format for objects.
var ErrRecords = errors.New("the body has msgpackr records, not standard maps: give the sender's Packr useRecords: false")

// Codec is a [github.com/jetbind/jetbind/jetstream.Codec]. Its zero value
// is ready, and safe for concurrent use. It differs from JSON in these ways:
//
//   - A [time.Time] is read back in UTC, and the zero time is written as nil.
//   - Keys match only in their exact letter case.
//   - The tag options omitzero and string are ignored.
//   - MarshalJSON and MarshalText are not called; MarshalBinary with UnmarshalBinary
//     is. A struct that has only the former and hides its state, such as big.Int, is
//     refused, but goes unnoticed inside an any.
//   - An integer that is read into an any is a uint64 or an int64.
//   - A JavaScript peer reads an integer beyond 32 bits as a BigInt, so send a float64
//     where it needs a number. Its Date is a time.Time.
//
// A body is refused if it is nested more than 100 deep, claims more than it holds, has
// bytes after its value, or has an extension other than a timestamp or undefined.
type Codec struct{}

var handle = newHandle()

func newHandle() *codec.MsgpackHandle {
	h := &codec.MsgpackHandle{WriteExt: true, PositiveIntUnsigned: true}
	h.TypeInfos = codec.NewTypeInfos([]string{"json"})
	h.MapType = reflect.TypeFor[map[string]any]()
	h.CheckCircularRef = true
	h.MaxDepth = 8 * maxDepth // This counts pointers and interfaces too. The real limit is in screen.
	return h
}

// Marshal encodes v. A [time.Time] becomes a timestamp, and a []byte binary data.
func (Codec) Marshal(v any) (data []byte, err error) {
	err = checkType(reflect.TypeOf(v))
	if err == nil {
		err = codec.NewEncoderBytes(&data, handle).Encode(v)
	}
	if err == nil {
		_, err = screen(data, nil) // Refuse here what every receiver would refuse.
	}
	if err != nil {
		return nil, fmt.Errorf("msgpack: %w", err)
	}
	return data, nil
}

// Unmarshal decodes data into what v points to. JavaScript's undefined is read as
// nil, and a float fills an integer if it is whole and in range. Any other value
// must be of the kind that Marshal writes for its Go type.
func (Codec) Unmarshal(data []byte, v any) error {
	t := reflect.TypeOf(v)
	err := checkType(t)
	if err == nil {
		data, err = screen(data, shapeOf(t))
	}
	if err == nil {
		err = codec.NewDecoderBytes(data, handle).Decode(v)
	}
	if err != nil {
		return fmt.Errorf("msgpack: %w", err)
	}
	return nil
}
