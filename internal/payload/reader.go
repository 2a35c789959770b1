package payload

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Reader decodes the payloads of one handler, and refuses those that it should not get.
// It is safe for concurrent use.
type Reader struct {
	Codec      Codec
	validation *Validation
	// schema is derived only once a message calls for it. It is nil for a type that has
	// none, or that needs no field at any depth.
	schema func() *plan.Schema
}

// Validation is what a handler asks of a payload, besides its needed fields and its
// type's own Validate method.
type Validation struct{ Checks []func(payload any) error }

type validator interface{ Validate() error }

// outliner is a codec whose Unmarshal cannot read every body into an any.
type outliner interface {
	Outline(data []byte) (any, error)
}

// NewReader returns a reader of payloads of type t. validation may be nil.
func NewReader(codec Codec, t reflect.Type, validation *Validation) *Reader {
	describe := func() *plan.Schema {
		s, err := Describe(codec, t, plan.Read)
		if err != nil || !schema.NeedsFields(s) {
			return nil // The plan tells why a type has no schema.
		}
		return s
	}
	return &Reader{Codec: codec, validation: validation, schema: sync.OnceValue(describe)}
}

// Read is [Decode] with the reader's checks. An empty body is refused if the type needs
// fields, unless mayBeEmpty says that the message was never meant to have one.
func Read[T any](r *Reader, data []byte, mayBeEmpty bool, value *T) error {
	err := Decode(r.Codec, data, value)
	if err != nil {
		return err
	}
	if len(data) == 0 && !mayBeEmpty && r.schema() != nil {
		needed := schema.Needed(r.schema())
		if len(needed) > 0 {
			return fmt.Errorf("the body is empty, and %s needs %s", schema.TypeName(reflect.TypeFor[T]()), strings.Join(needed, ", "))
		}
	}
	if r.validation == nil {
		return nil
	}
	err = r.validate(data, *value, value)
	if err != nil {
		return fmt.Errorf("not a valid %s: %w", schema.TypeName(reflect.TypeFor[T]()), err)
	}
	return nil
}

// validate takes the payload and a pointer to it, either of which may have the method.
func (r *Reader) validate(data []byte, value, pointer any) (err error) {
	defer graceful.Recover(&err)
	held := reflect.ValueOf(value)
	if !held.IsValid() || held.Kind() == reflect.Pointer && held.IsNil() {
		return errors.New("it is null or empty")
	}
	err = r.checkFields(data)
	if err != nil {
		return err
	}
	own, hasOwn := pointer.(validator)
	if !hasOwn {
		own, hasOwn = value.(validator)
	}
	if hasOwn {
		err = own.Validate()
	}
	for _, check := range r.validation.Checks {
		if err == nil {
			err = check(value)
		}
	}
	return err
}

// checkFields reads the body a second time, since a decoded struct does not tell a field
// that was left out from one that was zero.
func (r *Reader) checkFields(data []byte) error {
	read := r.schema()
	if read == nil || len(data) == 0 {
		return nil
	}
	body, err := r.outline(data)
	if err != nil {
		return err
	}
	reading := schema.Reading{AnyCase: r.Codec.(DescribingCodec).Encoding() == plan.JSON}
	lacking := schema.Lacking(read, body, reading)
	if len(lacking) > 0 {
		return fmt.Errorf("it lacks %s", strings.Join(lacking, ", "))
	}
	return nil
}

func (r *Reader) outline(data []byte) (body any, err error) {
	own, outlines := r.Codec.(outliner)
	if outlines {
		return own.Outline(data)
	}
	err = r.Codec.Unmarshal(data, &body)
	return body, err
}
