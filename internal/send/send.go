// Package send is the one path by which a service's messages leave it.
//
// Every send takes three steps:
//
//  1. Prepare: the pattern, the options and the payload become an [Envelope].
//     Whatever can be known to be wrong fails here, without a network.
//  2. Wrap: the service's middleware sees the envelope, and may change it.
//  3. Deliver: a transport takes it. That is normally a [Conn], which publishes,
//     schedules, cancels or calls, as the envelope and its destination say.
//
// Only the last step uses a connection. A [Diversion] puts it off: it hands the
// envelope out as plain data, which [Forward] delivers later.
package send

import (
	"context"
	"errors"
	"fmt"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/provisioning/plan"
)

var (
	// ErrNotRunning means that the service has not been started, or has stopped.
	ErrNotRunning = errors.New("the module is not running")
	// ErrInvalidSubject means that nothing can be sent to a pattern or a target.
	ErrInvalidSubject = planner.ErrInvalidSubject
)

// Receipt is a stream's confirmation that it has a message. Package jetstream
// converts it to a type of its own, whose fields are the same and documented.
type Receipt struct {
	ID        string
	Stream    string
	Sequence  uint64
	Duplicate bool
}

// Middleware is all of a service's send middleware as one function. It passes an
// envelope on with [Envelope.Forward].
type Middleware func(context.Context, *Envelope) (Receipt, error)

// Conns is a service's connections.
type Conns interface {
	// Sender returns the connection with an index in the plan, or why nothing can be
	// sent on it. The error matches [ErrNotRunning] unless the service is running.
	Sender(connectionIndex int) (*Conn, error)
	// CodecFailed reports a payload that could not be encoded or decoded, which no
	// middleware sees. It returns the error to pass on.
	CodecFailed(connection string, cause error) error
}

// transport takes an envelope that has come through the middleware.
type transport interface {
	deliver(context.Context, *Envelope) (Receipt, error)
}

// carrier is the transport at the end of the path: a [Conn] or a [Diversion].
type carrier interface {
	transport
	// checkSupport refuses an envelope that the carrier cannot take.
	checkSupport(*Envelope) error
	// publishAll sends each draft, and reports its outcome.
	publishAll(ctx context.Context, to Target, drafts []Draft, report func(int, Receipt, error)) error
	// commit takes all the parcels or none, and returns the ack of the first.
	commit(context.Context, []*parcel) (link.Ack, error)
}

// Target is a service to send to, and the way there. The zero value refuses every send.
type Target struct {
	Planned *planner.Target
	Conns   Conns
	// Middleware is nil if the service has none.
	Middleware Middleware
	// Diversion, unless it is nil, takes the messages in place of the connection.
	Diversion *Diversion
}

// Publish returns once a stream has stored the message.
func Publish[T any, O AnyOption](ctx context.Context, to Target, kind plan.Kind, pattern string, data T, opts []O) (Receipt, error) {
	e, err := prepare(to, kind, pattern, data, opts)
	if err != nil {
		return Receipt{}, fmt.Errorf("publish %q: %w", pattern, err)
	}
	receipt, err := to.send(ctx, e)
	if err != nil {
		return Receipt{}, fmt.Errorf("publish to %s: %w", e.Msg.Subject, err)
	}
	e.recycle()
	return receipt, nil
}

// send takes a prepared envelope through the middleware to its transport.
func (t Target) send(ctx context.Context, e *Envelope) (Receipt, error) {
	if t.Middleware == nil {
		return e.transport.deliver(ctx, e)
	}
	// Middleware is told of a connection that is down, as of any other failure to
	// deliver, but it never runs for a connection of a service that does not.
	_, err := t.carrier()
	if errors.Is(err, ErrNotRunning) {
		return Receipt{}, err
	}
	return t.Middleware(ctx, e)
}

// deliver makes a Target the default transport. It looks the connection up for each
// try, since that may come up or go while middleware retries.
func (t *Target) deliver(ctx context.Context, e *Envelope) (Receipt, error) {
	c, err := t.carrier()
	if err != nil {
		return Receipt{}, err
	}
	return c.deliver(ctx, e)
}

// carrier returns the target's diversion if it has one, and otherwise its connection.
func (t Target) carrier() (carrier, error) {
	if t.Diversion != nil {
		return t.Diversion, t.check()
	}
	return t.conn()
}

// conn returns the target's connection, or why nothing can be sent to the target.
func (t Target) conn() (*Conn, error) {
	err := t.check()
	if err != nil {
		return nil, err
	}
	return t.Conns.Sender(t.Planned.ConnectionIndex)
}

func (t Target) check() error {
	if t.Planned == nil {
		return fmt.Errorf("%w: the Target is empty, or was diverted by a Module other than its own", ErrInvalidSubject)
	}
	return t.Planned.Err
}
