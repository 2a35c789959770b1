package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/send"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// WaitCaughtUp returns once the subscription of that name, on each connection that has
// one, has settled all that its stream held when the wait began.
func (e *Engine) WaitCaughtUp(ctx context.Context, name string) error {
	r := e.active()
	if r == nil {
		return send.ErrNotRunning
	}
	var waits []func() error
	for _, c := range r.connections {
		for _, s := range c.plan.Subscriptions { // It is listed once for each of its partitions.
			if s.Name == name && s.Consumer != nil {
				waits = append(waits, func() error { return c.wrap(c.waitCaughtUp(ctx, s)) })
			}
		}
	}
	if len(waits) == 0 {
		return fmt.Errorf("%w: the service has no subscription named %q with a durable consumer", planner.ErrInvalidConfig, name)
	}
	return each(waits, func(wait func() error) error { return wait() })
}

// waitCaughtUp asks the server, since the messages may go to any of the replicas.
func (c *connection) waitCaughtUp(ctx context.Context, s plan.Subscription) error {
	delay := backoff.Backoff{Min: 10 * time.Millisecond, Max: 250 * time.Millisecond}
	goal := catchUpGoal{subscription: s}
	for {
		open, err := c.ready()
		if err == nil {
			err = goal.check(ctx, open.api)
		}
		if err == nil && c.isBackfilling(s.Name) {
			err = errors.New("an added handler has not yet had the stored messages")
		}
		switch {
		case err == nil:
			return nil
		case c.life.Err() != nil:
			return send.ErrNotRunning
		case errors.Is(err, link.ErrDenied):
			return err
		}
		if !delay.Wait(ctx) {
			return fmt.Errorf("subscription %s has not caught up: %s: %w", s.Name, brief(err), ctx.Err())
		}
	}
}

// catchUpGoal is the end of a subscription's stream, as it was at the first look.
type catchUpGoal struct {
	subscription plan.Subscription
	last         uint64
	// created tells whether the stream has been replaced since, and so renumbered.
	created time.Time
	// setAt is when the goal was set.
	setAt time.Time
}

// check returns nil if the goal is reached, and otherwise what is in the way.
func (g *catchUpGoal) check(ctx context.Context, api link.API) error {
	stream, err := api.Stream(ctx, g.subscription.Stream)
	if err != nil {
		return fmt.Errorf("stream %s: %w", g.subscription.Stream, err)
	}
	if !stream.Created.Equal(g.created) {
		g.last, g.created, g.setAt = stream.State.LastSeq, stream.Created, time.Now()
	}
	return g.checkConsumer(ctx, api, g.subscription.Consumer.Name())
}

func (g *catchUpGoal) checkConsumer(ctx context.Context, api link.API, name string) error {
	consumer, err := api.Consumer(ctx, g.subscription.Stream, name)
	if err != nil {
		return fmt.Errorf("consumer %s: %w", name, err)
	}
	settled := vitals.Settled(consumer)
	if settled >= g.last {
		return nil
	}
	// A consumer that was widened may have passed over a message that its filters match
	// now, and only its counts tell. They lag behind the stream, so they are given time.
	wasWidened := consumer.Config.Metadata[wire.WidenedAt] != ""
	if wasWidened && unsettled(consumer) == 0 && time.Since(g.setAt) > time.Second {
		return nil
	}
	next, err := vitals.FirstMatch(ctx, api, consumer.Stream, natsconfig.Filters(consumer.Config), settled)
	if err != nil || next == nil || next.Sequence > g.last {
		return err
	}
	return fmt.Errorf("sequence %d of %d is not settled", next.Sequence, g.last)
}
