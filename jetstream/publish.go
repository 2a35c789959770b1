package jetstream

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// Receipt is a stream's confirmation that it has a message.
type Receipt struct {
	// ID is the one given with [WithID], or a generated one.
	ID       string
	Stream   string
	Sequence uint64
	// Duplicate says that the stream already had a message with the ID, within
	// its duplicate window, and stored nothing. Sequence is that message's.
	// With a caller's own ID, the first copy may be that of a retried try.
	Duplicate bool
}

// Outgoing is a message on its way out, as [Middleware] sees it.
type Outgoing struct {
	Kind       Kind
	Connection string
	// Target is the service that it is sent to.
	Target string
	// Pattern is the contract's value, and Subject the same with its prefix.
	Pattern string
	Subject string
	// Template is the declared pattern that matches Pattern best, such as
	// "order.*.cancelled", or "". The patterns under [Config.Targets] count and, for
	// a broadcast or what the service sends to itself, those of its handlers.
	Template string
	// Header and Data may be changed.
	Header Header
	Data   []byte

	to         Target
	kind       *kind
	connection *connection
	timing     *timing // nil for now
	key        string
	reply      **nats.Msg // where a command's goes, also if middleware copies this
	id         string
	ownID      bool // the caller chose it
	ttl        time.Duration
	// set stores the recurring schedule whose ticks this describes.
	set func(context.Context, *Outgoing) error
	// divert offers the message to the Bulk that it is part of.
	divert func(*Outgoing) (outcome Published, taken bool)
}

// SendOption changes one message that is sent.
type SendOption struct{ apply func(*Outgoing) error }

// WithID sets the message's ID. A stream stores one message for each ID within
// its duplicate window, 2 min by default, whatever the subject.
func WithID(id string) SendOption {
	return SendOption{func(out *Outgoing) error {
		if id == "" || !wire.ValidHeaderValue(id) {
			return fmt.Errorf("the ID %q is empty, or has a line break or white space around it", id)
		}
		out.id, out.ownID = id, true
		return nil
	}}
}

// WithHeader adds a header. The library's own headers are refused, and so are
// the server's, but for Nats-Expected-*. So is a value that would not arrive as
// it is: one with a line break, or with white space around it.
func WithHeader(name, value string) SendOption {
	return SendOption{func(out *Outgoing) error {
		switch {
		case !wire.ValidHeaderName(name):
			return fmt.Errorf("%q is not a valid header name", name)
		case wire.IsReserved(name):
			return fmt.Errorf("the header %s is reserved", name)
		case !wire.ValidHeaderValue(value):
			return fmt.Errorf("the value of the header %s has a line break, or white space around it", name)
		}
		out.Header.Add(name, value)
		return nil
	}}
}

// WithTTL lets the server delete the message, handled or not, after d, which is
// at least 1 s. The stream needs allow_msg_ttl, and so nats-server 2.11.
func WithTTL(d time.Duration) SendOption {
	return SendOption{func(out *Outgoing) error {
		if out.ttl = d; d < time.Second {
			return fmt.Errorf("a TTL of %v is below the server's minimum of 1s", d)
		}
		return nil
	}}
}

func publish[T any](ctx context.Context, to Target, k *kind, pattern string, data T, opts []SendOption) (Receipt, error) {
	out, err := prepare(to, k, pattern, data, opts)
	if err != nil {
		return Receipt{}, fmt.Errorf("publish %q: %w", pattern, err)
	}
	receipt, err := out.connection.run.send(ctx, out)
	if err != nil {
		return Receipt{}, fmt.Errorf("publish to %s: %w", out.Subject, err)
	}
	return receipt, nil
}

func prepare[T any](to Target, k *kind, pattern string, data T, opts []SendOption) (*Outgoing, error) {
	c, err := to.running()
	if err != nil {
		return nil, err
	}
	out := &Outgoing{
		Kind: k.name, Connection: c.name, Target: to.service, Pattern: pattern, Subject: to.prefixes[k] + pattern,
		Header: make(Header, 4), to: to, kind: k, connection: c,
	}
	if err := subject.ValidateLiteral(pattern); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidSubject, err)
	}
	for _, opt := range opts {
		if opt.apply != nil && err == nil {
			err = opt.apply(out)
		}
	}
	if err == nil {
		err = out.checkTiming()
	}
	if err == nil {
		out.Data, err = encode(to.codec, data)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidMessage, err)
	}
	out.stamp(to.caller)
	return out, nil
}

// stamp adds the library's headers. The caller may have set the first two.
func (out *Outgoing) stamp(caller string) {
	if out.kind == scheduleKind {
		return // every tick would have the same ones
	}
	if out.id == "" {
		out.id = nuid.Next()
	}
	values := []string{out.Subject, caller, out.id}
	for i, name := range [...]string{wire.Subject, wire.Caller, wire.MsgID} {
		if out.Header[name] == nil {
			out.Header[name] = slices.Clip(values[i : i+1])
		}
	}
	if out.kind == commandKind && !out.ownID && out.to.mode() == RPCCore {
		delete(out.Header, wire.MsgID) // nothing would deduplicate by it
	}
	if out.ttl > 0 {
		out.Header.Set(wire.TTL, wire.Duration(out.ttl))
	}
}

// deliver is the innermost SendFunc.
func deliver(ctx context.Context, out *Outgoing) (Receipt, error) {
	api, err := out.connection.ready()
	if err != nil {
		return Receipt{}, err
	}
	if err := out.checkServer(); err != nil {
		return Receipt{}, err
	}
	if out.divert != nil {
		if outcome, taken := out.divert(out); taken {
			return outcome.Receipt, outcome.Err
		}
	}
	var ack link.Ack
	switch msg := out.msg(); {
	case out.set != nil:
		return Receipt{}, out.set(ctx, out)
	case out.kind == commandKind:
		ack, err = out.call(ctx, msg)
	case out.timing != nil:
		ack, err = out.schedule(ctx, *api)
	default:
		ack, err = api.Publish(ctx, msg)
	}
	return out.receipt(ack), err
}

// checkServer refuses a TTL that the server would ignore.
func (out *Outgoing) checkServer() error {
	if api := out.connection.api.Load(); out.ttl > 0 && api != nil && api.ConnectedVersion().Below(11) {
		return fmt.Errorf("%w: a TTL needs nats-server 2.11", ErrInvalidMessage)
	}
	return nil
}

func (out *Outgoing) msg() *nats.Msg {
	return &nats.Msg{Subject: out.Subject, Header: out.Header, Data: out.Data}
}

func (out *Outgoing) receipt(ack link.Ack) Receipt {
	// Only our own earlier try can have used a generated ID.
	return Receipt{ID: out.id, Stream: ack.Stream, Sequence: ack.Sequence, Duplicate: ack.Duplicate && out.ownID}
}
