package jetstream

import (
	"bytes"
	"encoding/json"

	"github.com/jetbind/jetbind/internal/dispatch"
)

// Codec turns payloads into bytes and back. It is used concurrently.
//
// A []byte payload bypasses it, and an empty body is the zero value.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n")), err
}

func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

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
	defer dispatch.Recover(&err)
	return codec.Unmarshal(data, value)
}
