package send

import (
	"fmt"
	"time"

	"github.com/jetbind/jetbind/internal/wire"
)

const (
	maxKeyBytes = 256
	// lastYear keeps a due time within the server's clock, which wraps in 2262.
	lastYear = 2200
)

// Option changes one message. The zero value changes nothing. Package jetstream
// documents each option for users.
type Option struct{ apply func(*Envelope) error }

// AnyOption is [Option] or a type that is defined as it, so that a list of the
// public type is taken without a copy.
type AnyOption interface {
	~struct{ apply func(*Envelope) error }
}

func (o Option) applyTo(e *Envelope) error {
	if o.apply == nil {
		return nil
	}
	return o.apply(e)
}

// WithID sets the ID by which a stream recognises a duplicate.
func WithID(id string) Option {
	return Option{func(e *Envelope) error {
		if id == "" || !wire.ValidHeaderValue(id) {
			return fmt.Errorf("the ID %q is empty, or has a line break or white space around it", id)
		}
		e.id = id
		e.ownID = true
		return nil
	}}
}

// WithHeader adds a header, unless it is reserved or would not arrive as it is.
func WithHeader(name, value string) Option {
	return Option{func(e *Envelope) error {
		switch {
		case !wire.ValidHeaderName(name):
			return fmt.Errorf("%q is not a valid header name", name)
		case wire.IsReserved(name):
			return fmt.Errorf("the header %s is reserved", name)
		case !wire.ValidHeaderValue(value):
			return fmt.Errorf("the value of the header %s has a line break, or white space around it", name)
		}
		e.Msg.Header.Add(name, value)
		return nil
	}}
}

// WithTTL lets the server delete the message after d.
func WithTTL(d time.Duration) Option {
	return Option{func(e *Envelope) error {
		if d < time.Second {
			return fmt.Errorf("a TTL of %v is below the server's minimum of 1s", d)
		}
		e.ttl = d
		return nil
	}}
}

// At delays the message until t.
func At(t time.Time) Option {
	return Option{func(e *Envelope) error {
		if t.IsZero() || t.Year() > lastYear {
			return fmt.Errorf("%v is not a time to schedule for", t)
		}
		e.delayed, e.at, e.delay = true, t, 0
		return nil
	}}
}

// After delays the message by d, on the server's clock.
func After(d time.Duration) Option {
	return Option{func(e *Envelope) error {
		if time.Now().Add(d).Year() > lastYear {
			return fmt.Errorf("a delay of %v ends after the year %d", d, lastYear)
		}
		e.delayed, e.at, e.delay = true, time.Time{}, d
		return nil
	}}
}

// WithKey names a delayed message, so that it can be replaced or cancelled.
func WithKey(key string) Option {
	return Option{func(e *Envelope) error { return e.setKey(key) }}
}

func (e *Envelope) setKey(key string) error {
	if key == "" || len(key) > maxKeyBytes {
		return fmt.Errorf("a schedule's key or ID must have 1 to %d bytes", maxKeyBytes)
	}
	e.key = key
	return nil
}
