package payload

import (
	"fmt"
	"reflect"

	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// DescribingCodec is the interface that jetstream documents for users.
type DescribingCodec interface {
	Codec
	Encoding() plan.Encoding
	Schema(t reflect.Type, side plan.Side) (*plan.Schema, error)
}

// EncodingOf says how a payload of the type is encoded. It is "" for a codec that does not tell.
func EncodingOf(codec Codec, t reflect.Type) plan.Encoding {
	describing, describes := codec.(DescribingCodec)
	switch {
	case t == reflect.TypeFor[[]byte]():
		return plan.Raw
	case describes:
		return describing.Encoding()
	}
	return ""
}

// Describe returns the schema of a payload of the type. The error says why there is
// none. It is the same on every run, since it goes into the plan file.
func Describe(codec Codec, t reflect.Type, side plan.Side) (s *plan.Schema, err error) {
	if EncodingOf(codec, t) == plan.Raw {
		return &plan.Schema{}, nil
	}
	describing, describes := codec.(DescribingCodec)
	if !describes {
		return nil, fmt.Errorf("its codec, %T, is no jetstream.DescribingCodec", codec)
	}
	// The codec, and the methods of the type that it calls, are the user's code.
	defer func() {
		value := recover()
		if value != nil {
			s = nil
			err = fmt.Errorf("describing it panics: %v", value)
		}
	}()
	s, err = describing.Schema(t, side)
	if err != nil {
		return nil, err
	}
	err = schema.Check(s)
	if err != nil {
		return nil, fmt.Errorf("its codec gives a schema that cannot be used: %w", err)
	}
	return s, nil
}
