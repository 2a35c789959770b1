package jetstreamtest_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestWaitDrainedFollowsMessagesThroughEveryKindAndModule(t *testing.T) {
	t.Parallel()
	const (
		topic     jetstream.Topic[int]        = "rally.ball"
		event     jetstream.Event[int]        = "ball"
		ordered   jetstream.Ordered[int]      = "ball"
		broadcast jetstream.Broadcast[int]    = "ball"
		command   jetstream.Command[int, int] = "ball"
	)
	server := jetstreamtest.NewServer(t)
	left, right := moduleOf(t, server.Config("left")), moduleOf(t, server.Config("right"))
	var hops atomic.Int32
	// Each hop is slower than two of WaitDrained's looks, so a kind that it missed would show.
	pass := func(publish func(context.Context, jetstream.Target, int, ...jetstream.SendOption) (jetstream.Receipt, error), to jetstream.Target) func(context.Context, *jetstream.Message[int]) error {
		return func(ctx context.Context, msg *jetstream.Message[int]) (err error) {
			time.Sleep(50 * time.Millisecond)
			hops.Add(1)
			if msg.Data > 1 {
				_, err = publish(ctx, to, msg.Data-1)
			}
			return err
		}
	}
	// This caller hangs up as soon as the command has begun.
	hangUps := make(chan context.CancelFunc, 1)
	call := func(ctx context.Context, to jetstream.Target, n int, _ ...jetstream.SendOption) (jetstream.Receipt, error) {
		ctx, hangUp := context.WithCancel(ctx)
		hangUps <- hangUp
		_, _ = command.Call(ctx, to, n)
		return jetstream.Receipt{}, nil
	}
	left.Publishes(topic)
	topic.Subscribe(right, "return", pass(event.Publish, right.Target("left")))
	event.Handle(left, pass(ordered.Publish, left.Target("right")))
	ordered.Handle(right, pass(broadcast.Publish, right.Self()))
	broadcast.Handle(left, pass(call, left.Target("right")))
	command.Handle(right, func(ctx context.Context, msg *jetstream.Message[int]) (int, error) {
		hangUp := <-hangUps
		hangUp()
		return 0, pass(topic.Publish, right.Self())(ctx, msg)
	})
	server.Start(right)
	server.WaitDrained(right) // Its topic has no stream yet, and so no messages.
	server.Start(left)

	_, err := topic.Publish(t.Context(), left.Self(), 10)
	require.NoError(t, err)
	server.WaitDrained(left, right)

	assert.EqualValues(t, 10, hops.Load())
}

func TestWaitDrainedWaitsForTheOrderedHandlersOfEachReplica(t *testing.T) {
	t.Parallel()
	const ledger jetstream.Ordered[Order] = "ledger"
	server := jetstreamtest.NewServer(t)
	start := func(policy string, handled *journal) *jetstream.Module {
		cfg := server.Config("orders")
		cfg.Ordered.Consumer.DeliverPolicy = policy
		m := moduleOf(t, cfg)
		ledger.Handle(m, func(ctx context.Context, msg *jetstream.Message[Order]) error {
			if msg.Attempt == 1 {
				return jetstream.RetryAfter(50*time.Millisecond, nil)
			}
			return handled.handle(ctx, msg)
		})
		server.Start(m)
		return m
	}
	var early, late journal
	first := start("all", &early)
	_, err := ledger.Publish(t.Context(), first.Self(), Order{1})
	require.NoError(t, err)
	second := start("new", &late)
	server.WaitDrained(second)
	_, err = ledger.Publish(t.Context(), first.Self(), Order{2})
	require.NoError(t, err)

	server.WaitDrained(first, second)

	assert.Equal(t, []int{1, 2}, early.all())
	assert.Equal(t, []int{2}, late.all())
}

func TestASubscriptionRetriesAsQuicklyAsTheOtherKinds(t *testing.T) {
	t.Parallel()
	server := jetstreamtest.NewServer(t)
	m := moduleOf(t, server.Config("orders"))
	m.Publishes(OrderPlaced)
	OrderPlaced.Subscribe(m, "charge", func(context.Context, *jetstream.Message[Order]) error { return errors.New("declined") })
	server.Start(m)
	_, err := OrderPlaced.Publish(t.Context(), m.Self(), Order{})
	require.NoError(t, err)

	server.WaitDrained(m)

	assert.Len(t, server.DeadLetters(m), 1)
}
