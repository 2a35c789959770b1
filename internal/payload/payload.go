// Package payload turns the values that users send and receive into bytes and back.
package payload

import (
	"bytes"

	"github.com/jetbind/jetbind/internal/graceful"
)

// Codec is the interface that jetstream documents for users.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// Encode returns the bytes of value. A []byte bypasses the codec.
func Encode[T any](codec Codec, value T) ([]byte, error) {
	raw, isRaw := any(&value).(*[]byte)
	if isRaw {
		return *raw, nil
	}
	return codec.Marshal(&value)
}

// Decode reads data into value. Empty data leaves the value as it is, unless the codec
// reads that too. A codec that panics gives an error.
func Decode[T any](codec Codec, data []byte, value *T) (err error) {
	raw, isRaw := any(value).(*[]byte)
	if isRaw {
		// The handler may change its bytes, and a dead letter must have the original.
		*raw = bytes.Clone(data)
		return nil
	}
	if len(data) == 0 && !readsEmpty(codec) {
		return nil
	}
	defer graceful.Recover(&err)
	return codec.Unmarshal(data, value)
}

func readsEmpty(codec Codec) bool {
	reader, tells := codec.(interface{ ReadsEmpty() bool })
	return tells && reader.ReadsEmpty()
}
