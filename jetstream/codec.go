package jetstream

import (
	"bytes"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/jsoncodec"
)

// Codec turns payloads into bytes and back. It is used concurrently.
//
// A []byte payload bypasses it, and an empty body is the zero value.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

type jsonCodec = jsoncodec.Codec

func encode[T any](codec Codec, value T) ([]byte, error) {
	if raw, ok := any(&value).(*[]byte); ok {
		return *raw, nil
	}
	return codec.Marshal(&value)
}

func decode[T any](codec Codec, data []byte, value *T) (err error) {
	if raw, ok := any(value).(*[]byte); ok {
		*raw = bytes.Clone(data) // the handler may change it, and a dead letter must not
		return nil
	}
	if len(data) == 0 {
		return nil
	}
	defer graceful.Recover(&err)
	return codec.Unmarshal(data, value)
}
