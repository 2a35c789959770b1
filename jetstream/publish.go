package jetstream

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/send"
)

// Receipt is a stream's confirmation that it has a message.
type Receipt struct {
	// ID is the one given with [WithID], or a generated one.
	ID       string
	Stream   string
	Sequence uint64
	// Duplicate says that the stream already had a message with the ID given with
	// [WithID], within its duplicate window, and stored nothing. Sequence is then
	// that message's, which may come from an earlier try of this same send.
	Duplicate bool
}

// Outgoing is a message on its way out, as [Middleware] sees it. Middleware passes
// on either the Outgoing that it was given or a copy of it.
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

	envelope *send.Envelope
}

// SendOption changes one message that is sent.
type SendOption send.Option

// WithID sets the message's ID. A stream stores one message for each ID within
// its duplicate window, 2 min by default, whatever the subject.
func WithID(id string) SendOption { return SendOption(send.WithID(id)) }

// WithHeader adds a header. The library's own headers are refused, and so are
// the server's, but for Nats-Expected-*. So is a value that would not arrive as
// it is: one with a line break, or with white space around it.
//
// A publish with a Nats-Expected-* header that is repeated under its ID is a
// duplicate, not a conflict. To tell the two apart, the message is sent once more in a
// form that no stream stores, so a core subscriber to the subject sees it twice. On a
// replicated stream of nats-server 2.10, only Publish's own retries are told apart.
func WithHeader(name, value string) SendOption { return SendOption(send.WithHeader(name, value)) }

// WithTTL lets the server delete the message, handled or not, after d, which is
// at least 1 s. The stream needs allow_msg_ttl, and so nats-server 2.11.
func WithTTL(d time.Duration) SendOption { return SendOption(send.WithTTL(d)) }

func publish[T any](ctx context.Context, to Target, kind Kind, pattern string, data T, opts []SendOption) (Receipt, error) {
	receipt, err := send.Publish(ctx, to.route(), kind, pattern, data, opts)
	return Receipt(receipt), err
}

// sendChain is a Module's send middleware. It shows each envelope of package send
// to the middleware as an [Outgoing]. Without middleware, no Outgoing is made.
type sendChain struct {
	wrappers []func(SendFunc) SendFunc
	// sealed holds the send.Middleware that Start made, which sends read at any time.
	sealed atomic.Value
	// isCurrent says that sealed has all that was added.
	isCurrent atomic.Bool
}

// add puts middleware inside all that was added before.
func (c *sendChain) add(inner func(SendFunc) SendFunc) {
	c.isCurrent.Store(false)
	// A send that begins just before Start must not slip past the middleware.
	c.sealed.Store(send.Middleware(func(context.Context, *send.Envelope) (send.Receipt, error) {
		return send.Receipt{}, ErrNotRunning
	}))
	c.wrappers = append(c.wrappers, inner)
}

// seal puts what was added into effect.
func (c *sendChain) seal(p *planner.Planner) {
	defer c.isCurrent.Store(true)
	if len(c.wrappers) == 0 {
		return
	}
	outermost := chain(c.wrappers, forward)
	templates := p.Templates()
	c.sealed.Store(send.Middleware(func(ctx context.Context, e *send.Envelope) (send.Receipt, error) {
		to, kind := e.To.Planned, e.Destination.Kind
		receipt, err := outermost(ctx, &Outgoing{
			Kind:       kind,
			Connection: to.Connection,
			Target:     to.Service,
			Pattern:    e.Pattern,
			Subject:    e.Msg.Subject,
			Template:   templates.Find(to.Service, kind, e.Pattern),
			Header:     e.Msg.Header,
			Data:       e.Msg.Data,
			envelope:   e,
		})
		return send.Receipt(receipt), err
	}))
}

// middleware returns nil if there is none.
func (c *sendChain) middleware() send.Middleware {
	sealed, _ := c.sealed.Load().(send.Middleware)
	return sealed
}

// forward is the innermost SendFunc.
func forward(ctx context.Context, out *Outgoing) (Receipt, error) {
	msg := nats.Msg{Subject: out.Subject, Header: out.Header, Data: out.Data}
	receipt, err := out.envelope.Forward(ctx, out.Pattern, msg)
	return Receipt(receipt), err
}
