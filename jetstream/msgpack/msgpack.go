// Package msgpack is a MessagePack codec for a connection or a target:
//
//	cfg.Codec = msgpack.Codec{}
//
// It writes structs as standard maps under the names of their json tags, so one
// type serves this codec and the default one. A peer that uses msgpackr, as
// nestjs-jetstream does, needs useRecords: false.
package msgpack

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/ugorji/go/codec"
)

// ErrRecords means that a body is in msgpackr's own format for objects.
var ErrRecords = errors.New("the body has msgpackr records, not standard maps: give the sender's Packr useRecords: false")

// Codec is a [github.com/jetbind/jetbind/jetstream.Codec]. Its zero value
// is ready, and safe for concurrent use.
type Codec struct{}

var handle = newHandle()

func newHandle() *codec.MsgpackHandle {
	h := &codec.MsgpackHandle{WriteExt: true, PositiveIntUnsigned: true}
	h.TypeInfos = codec.NewTypeInfos([]string{"json"})
	h.MapType = reflect.TypeFor[map[string]any]()
	h.CheckCircularRef = true
	h.MaxDepth = 8 * maxDepth // it counts pointers and interfaces too; screen sets the limit
	return h
}

// Marshal encodes v. A [time.Time] becomes a timestamp, and a []byte binary data.
func (Codec) Marshal(v any) (data []byte, err error) {
	if err = checkType(reflect.TypeOf(v)); err == nil {
		err = codec.NewEncoderBytes(&data, handle).Encode(v)
	}
	if err == nil {
		_, _, err = screen(data) // the sender should hear of what no receiver would take
	}
	if err != nil {
		return nil, fmt.Errorf("msgpack: %w", err)
	}
	return data, nil
}

// Unmarshal decodes data into what v points to. JavaScript's undefined is read as
// nil, and a float fills an integer if it is whole and in range.
func (Codec) Unmarshal(data []byte, v any) (err error) {
	var huge []int
	if err = checkType(reflect.TypeOf(v)); err == nil {
		data, huge, err = screen(data)
	}
	if err == nil && len(huge) > 0 {
		err = checkUnsigned(data, huge, reflect.TypeOf(v))
	}
	if err == nil {
		err = codec.NewDecoderBytes(data, handle).Decode(v)
	}
	if err != nil {
		return fmt.Errorf("msgpack: %w", err)
	}
	return nil
}

// checkUnsigned refuses integers above MaxInt64 that would land in signed fields,
// where the decoder lets them wrap. It decodes a copy that has a tracer in their
// place, and sees whether the tracer comes back signed.
func checkUnsigned(data []byte, huge []int, pointer reflect.Type) error {
	const tracer = "\x9e\x37\x79\xb9\x7f\x4a\x7c\x15"
	if pointer == nil || pointer.Kind() != reflect.Pointer {
		return fmt.Errorf("cannot decode into %v, which is not a pointer", pointer)
	}
	traced, probe := bytes.Clone(data), reflect.New(pointer.Elem()).Interface()
	for _, at := range huge {
		copy(traced[at+1:], tracer)
	}
	if err := codec.NewDecoderBytes(traced, handle).Decode(probe); err != nil {
		return fmt.Errorf("the body has an integer above the range of int64: %w", err)
	}
	var echo []byte
	if err := codec.NewEncoderBytes(&echo, handle).Encode(probe); err != nil {
		return err
	}
	if bytes.Contains(echo, append([]byte{codeInt64}, tracer...)) {
		return errors.New("an integer is too large for its signed field")
	}
	return nil
}
