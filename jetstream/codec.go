package jetstream

import (
	"reflect"

	"github.com/jetbind/jetbind/internal/engine"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Codec turns payloads into bytes and back. It is used concurrently.
//
// A []byte payload bypasses it. So does an empty body, which is the zero value, unless
// the codec has a method "ReadsEmpty() bool" that reports true.
//
// The default is JSON, as in encoding/json, except that it does not escape HTML and also
// reads a time.Time whose text has JSON escapes. If a codec cannot write a command's
// error, the code and the message go as JSON, which a caller reads under any codec.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// DescribingCodec is a [Codec] that can say what it makes of a Go type, as those that
// come with jetbind do. Only under such a codec are contracts checked, and is an empty
// body refused for a struct that needs fields.
type DescribingCodec interface {
	Codec
	// Encoding names the format. Codecs of one name must read each other's output.
	Encoding() plan.Encoding
	// Schema describes what the codec writes for a type, or reads into it. The error
	// says why that is not known.
	Schema(t reflect.Type, side plan.Side) (*plan.Schema, error)
}

// reader decodes the payloads of one handler.
type reader struct {
	*payload.Reader
	// ticks says that they are ticks, whose schedule need not have a payload.
	ticks bool
	// failed reports a failure of the codec, and returns it as an [ErrCodec].
	failed func(error) error
}

func (m *Module) newReader(h planner.Handler, route engine.Route) *reader {
	return &reader{
		Reader: payload.NewReader(m.planner.CodecOf(h), h.Payload, h.Validation),
		ticks:  route.Ticks,
		failed: func(err error) error { return m.engine.CodecFailed(route.Connection, err) },
	}
}

func read[T any](r *reader, raw *Message[[]byte], value *T) error {
	hasNoBodyOnPurpose := len(raw.Data) == 0 && (r.ticks || raw.Header[wire.BodySize] != nil)
	err := payload.Read(r.Reader, raw.Data, hasNoBodyOnPurpose, value)
	if err != nil {
		return r.failed(err)
	}
	return nil
}
