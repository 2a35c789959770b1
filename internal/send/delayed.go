package send

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// A delayed message is not published as it is. A holder takes its place: a stored
// message, on a subject of its own, that the server turns into the real one when it
// is due. Publishing to that subject again replaces or cancels it.

// Cancel ends the delayed message or the recurring schedule that key names, if there
// is one. Middleware does not see a cancellation.
func Cancel(ctx context.Context, to Target, kind plan.Kind, pattern, key string) error {
	e := new(Envelope)
	err := e.address(to, kind, pattern)
	if err != nil {
		return err
	}
	err = e.setKey(key)
	if err != nil {
		return invalid(err)
	}
	e.cancels = true
	_, err = e.transport.deliver(ctx, e)
	return err
}

func (c *Conn) publishDelayed(ctx context.Context, e *Envelope) (link.Ack, error) {
	ctx, cancel := link.WithDefaultTimeout(ctx)
	defer cancel()
	holder, err := c.holder(ctx, e)
	if err != nil {
		return link.Ack{}, err
	}
	ack, err := c.api.Publish(ctx, holder)
	return ack, scheduling.Explain(err, holder.Subject)
}

// holder returns the message to publish in place of a delayed one.
func (c *Conn) holder(ctx context.Context, e *Envelope) (*nats.Msg, error) {
	return c.scheduler.Holder(ctx, scheduling.Once{
		Msg:     &e.Msg,
		At:      e.at,
		Delay:   e.delay,
		Subject: e.holderSubject(),
		Stream:  e.Destination.Stream,
	})
}

// holderSubject ends in the key or, without one, in a token that is new each time.
func (e *Envelope) holderSubject() string {
	token := wire.Escape(e.key, "")
	if token == "" {
		token = nuid.Next()
	}
	return e.Destination.HolderPrefix + e.Pattern + "." + token
}
