package send

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/schedule"
)

// Envelope is one thing to send: a message, a command, a recurring schedule, or the
// cancellation of something that was scheduled.
type Envelope struct {
	To          Target
	Destination *planner.Destination
	// Pattern is the subject without the destination's prefix.
	Pattern string
	Msg     nats.Msg

	id string
	// ownID says that the sender chose the ID, so an earlier send may have used it.
	ownID bool
	ttl   time.Duration

	// A delayed message is due at a time or, if that is zero, after a delay.
	delayed bool
	at      time.Time
	delay   time.Duration
	// key names a delayed message or a recurring schedule, in the sender's own words.
	key string
	// cancels says that what the key names is to end. There is no message then.
	cancels bool
	// spec says when a recurring schedule ticks.
	spec *schedule.Spec
	// call is where a command's reply goes. Copies of the envelope share it.
	call *call

	transport transport
	// stamps holds the values of the library's headers, which saves an allocation.
	stamps [3]string
}

// address says where an empty envelope goes.
func (e *Envelope) address(to Target, kind plan.Kind, pattern string) error {
	err := to.check()
	if err != nil {
		return err
	}
	err = subject.ValidateLiteral(pattern)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidSubject, err)
	}
	e.To, e.Pattern = to, pattern
	e.Destination = to.Planned.Destination(kind, pattern)
	if e.Destination.Err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidSubject, e.Destination.Err)
	}
	e.Msg.Subject = e.Destination.Prefix + pattern
	e.transport = &e.To
	return nil
}

// prepare returns the envelope of a message, with its payload and all its headers.
func prepare[T any, O AnyOption](to Target, kind plan.Kind, pattern string, data T, opts []O) (*Envelope, error) {
	e := spareEnvelopes.Get().(*Envelope)
	err := e.address(to, kind, pattern)
	if err != nil {
		return nil, err
	}
	for _, opt := range opts {
		err = Option(opt).applyTo(e)
		if err != nil {
			return nil, invalid(err)
		}
	}
	err = e.checkOptions()
	if err != nil {
		return nil, invalid(err)
	}
	e.Msg.Data, err = payload.Encode(e.Destination.Codec, data)
	if err != nil {
		return nil, invalid(to.Conns.CodecFailed(to.Planned.Connection, err))
	}
	// The ticks of a schedule inherit its headers, and must not all have one ID.
	if !e.Destination.Ticks {
		e.stamp()
	}
	return e, nil
}

func invalid(cause error) error { return fmt.Errorf("%w: %w", link.ErrInvalid, cause) }

// checkOptions refuses options that do not go with each other or the destination.
func (e *Envelope) checkOptions() error {
	switch {
	case e.key != "" && !e.delayed:
		return errors.New("WithKey needs At or After")
	case e.delayed && e.Destination.HolderPrefix == "":
		return errors.New("only topics, events and broadcasts can be scheduled")
	case e.ttl > 0 && e.Destination.Replies:
		return errors.New("a command has its context's deadline, not a TTL")
	}
	return nil
}

// stamp adds the library's headers, but keeps any that the sender has set.
func (e *Envelope) stamp() {
	// No stream sees a core command, so nothing would use a generated ID on the wire.
	sendsID := e.ownID || !e.Destination.Core
	if !e.ownID {
		e.id = nuid.Next()
	}
	e.stamps = [...]string{e.Msg.Subject, e.To.Planned.Caller, e.id}
	names := []string{wire.Subject, wire.Caller, wire.MsgID}
	if !sendsID {
		names = names[:2]
	}
	for i, name := range names {
		if e.Msg.Header[name] == nil {
			e.Msg.Header[name] = e.stamps[i : i+1 : i+1]
		}
	}
	if e.ttl > 0 {
		e.Msg.Header.Set(wire.TTL, wire.Duration(e.ttl))
	}
}

// Forward is the end of the middleware: it delivers the envelope with the contents
// that the middleware has left. It works on a copy, because middleware may send one
// envelope several times, even at once.
func (e *Envelope) Forward(ctx context.Context, pattern string, msg nats.Msg) (Receipt, error) {
	if e == nil {
		return Receipt{}, invalid(errors.New("middleware must pass on the Outgoing that it was given, or a copy of it"))
	}
	changed := *e
	changed.Pattern = pattern
	changed.Msg = msg
	return e.transport.deliver(ctx, &changed)
}

func (e *Envelope) receipt(ack link.Ack) Receipt {
	// Only an earlier try of this very send can have used a generated ID, and the
	// sender need not know of that.
	return Receipt{ID: e.id, Stream: ack.Stream, Sequence: ack.Sequence, Duplicate: ack.Duplicate && e.ownID}
}
