package send

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/wire"
)

// Conn puts envelopes on one NATS connection. It is safe for concurrent use.
type Conn struct {
	api       link.API
	caller    *rpc.Caller
	scheduler *scheduling.Scheduler
	log       *slog.Logger
}

// NewConn returns the sending side of one of a service's connections. ownStream
// names any stream of the service, or is empty. It is asked for the server's time
// when the stream of a delayed message may not be read.
func NewConn(api link.API, service, ownStream string, log *slog.Logger) *Conn {
	return &Conn{
		api:       api,
		caller:    rpc.NewCaller(api, wire.Identity(service)),
		scheduler: scheduling.NewScheduler(api, ownStream, log),
		log:       log,
	}
}

// Close fails the calls that still wait for a reply. The connection stays open.
func (c *Conn) Close() { c.caller.Close() }

// Hold keeps new calls back until release is called. It returns once the calls
// under way have their replies, or when ctx ends.
func (c *Conn) Hold(ctx context.Context) (release func()) { return c.caller.Hold(ctx) }

// deliver does on the server what the envelope asks for.
func (c *Conn) deliver(ctx context.Context, e *Envelope) (Receipt, error) {
	err := c.checkSupport(e)
	if err != nil {
		return Receipt{}, err
	}
	var ack link.Ack
	switch {
	case e.Destination.Ticks:
		err = c.changeSchedule(ctx, e)
	case e.cancels:
		err = scheduling.Cancel(ctx, c.api, e.Destination.HolderPrefix, e.holderSubject())
	case e.delayed:
		ack, err = c.publishDelayed(ctx, e)
	case e.Destination.Replies:
		ack, err = c.call(ctx, e)
	default:
		ack, err = c.api.Publish(ctx, &e.Msg)
	}
	return e.receipt(ack), err
}

func (c *Conn) checkSupport(e *Envelope) error { return c.checkTTL(&e.Msg) }

// checkTTL refuses a TTL that an old server would accept and then ignore.
func (c *Conn) checkTTL(msg *nats.Msg) error {
	if c.api.ConnectedVersion().Below(11) && msg.Header[wire.TTL] != nil {
		return fmt.Errorf("%w: a TTL needs nats-server 2.11", link.ErrInvalid)
	}
	return nil
}
