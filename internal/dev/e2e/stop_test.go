package e2e

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestStopFinishesWhatWasFetched(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	slow := newTurnstile()
	m := w.serveOrders("events: {concurrency: 4}", slow.hold)
	w.publish(m, idsUpTo(20)...)
	slow.await(t, 4)

	stopped := make(chan error, 1)
	go func() { stopped <- m.Stop(t.Context()) }()
	awaitReadiness(t, m, false)
	holdsFor(t, 200*time.Millisecond, "Stop waits for the handlers", func() bool { return len(stopped) == 0 })
	w.publish(m, 21) // as a handler that is finishing may
	slow.open()
	require.NoError(t, receive(t, stopped))
	assert.Len(t, slow.all(), 4)
	assert.Zero(t, w.consumer(eventStream, eventConsumer).NumAckPending)

	w.WaitDrained(w.serveOrders("", slow.hold))
	requireEachRanOnce(t, slow.all(), 21)
}

func TestStopHandsBackAtItsDeadline(t *testing.T) {
	t.Parallel()
	for name, heedsContext := range map[string]bool{"handler heeds its context": true, "handler is stuck": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const yaml = "shutdown_timeout: 200ms\nevents: {retry: [1h], consumer: {ack_wait: 1h}}"
			w := newWorld(t)
			m := w.module(yaml)
			slow := newTurnstile()
			defer slow.open()
			orderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[order]) error {
				if !heedsContext {
					ctx = context.WithoutCancel(ctx)
				}
				return slow.hold(ctx, msg)
			})
			require.NoError(t, m.Start(t.Context()))
			w.publish(m, 1)
			slow.await(t, 1)
			require.ErrorIs(t, m.Stop(t.Context()), context.DeadlineExceeded)

			var handled recorder[order]
			next := w.serveOrders("", handled.handle)
			assert.Equal(t, 2, handled.await(t, 1)[0].Attempt)
			assert.Empty(t, w.DeadLetters(next))
		})
	}
}

func TestStopWithABlockedLetterLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.serveOrders("shutdown_timeout: 200ms\ndlq: {stream: {max_bytes: 1}}\nevents: {consumer: {max_deliver: 1}}", rejectOrder)
	w.publish(m, 1)
	awaitBlockedLetters(t, m, 1)
	require.ErrorIs(t, m.Stop(t.Context()), context.DeadlineExceeded)
	assert.EqualValues(t, 1, w.stream(eventStream).State.Msgs)
	w.exhaustUnheard()

	w.awaitLetters(w.serveOrders("dlq: {stream: {max_bytes: 1MiB}}", rejectOrder), 1)
	w.awaitQueueLength(0)
}

func TestStopDuringAnOutageTellsOfUnsentAcks(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	link := w.newSeverableLink()
	slow := newTurnstile()
	m := w.serveOrders("shutdown_timeout: 1s", slow.hold, link.use)
	w.publish(m, 1)
	slow.await(t, 1)
	link.Stop()
	awaitReadiness(t, m, false)
	slow.open()

	assert.ErrorIs(t, m.Stop(t.Context()), jetstream.ErrDisconnected)
	assert.EqualValues(t, 1, w.stream(eventStream).State.Msgs)
}

func TestRestartResumesWhereItStopped(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var handled recorder[order]
	m := w.serveOrders("events: {stream: {retention: limits}}", handled.handle)
	w.publish(m, idsUpTo(10)...)
	handled.await(t, 10)
	require.NoError(t, m.Stop(t.Context()))
	_, err := orderCreated.Publish(t.Context(), m.Target("orders"), order{})
	require.ErrorIs(t, err, jetstream.ErrNotRunning)

	w.enqueueOrders(11, 12, 13, 14, 15)
	w.Start(m)
	w.WaitDrained(m)
	requireEachRanOnce(t, handled.all(), 15)
}

func TestRollingRestartRunsNothingTwice(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		start              func(*testing.T, ...string) *world
		replicas, restarts int
	}{
		"one server": {newWorld, 1, 12},
		"cluster":    {newCluster, 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// With one attempt, a delivery that is wasted becomes a dead letter.
			yaml := fmt.Sprintf("events: {concurrency: 8, stream: {num_replicas: %d}, consumer: {max_deliver: 1}}", tc.replicas)
			w := tc.start(t)
			var handled recorder[order]
			work := func(ctx context.Context, msg *jetstream.Message[order]) error {
				backoff.Sleep(ctx, 5*time.Millisecond)
				return handled.handle(ctx, msg)
			}
			m := w.serveOrders(yaml, work)
			flow := w.startOrderFlow()
			for range tc.restarts {
				next := w.serveOrders(yaml, work)
				flow.advance(30)
				require.NoError(t, m.Stop(t.Context()))
				m = next
			}
			sent := flow.finish()
			w.WaitDrained(m)
			assert.Empty(t, w.DeadLetters(m))
			requireEachRanOnce(t, handled.all(), sent)
		})
	}
}

// It counts goroutines, so it runs alone, and its server in another process.
func TestStartAndStopLeaveNothingBehind(t *testing.T) {
	server := jetstreamtest.Connect(t, startChild(t, "server", t.TempDir()).nextLine())
	nc := server.Conn()
	subscriptions, goroutines := nc.NumSubscriptions(), goleak.IgnoreCurrent()

	var late atomic.Int64
	for cycle := range 50 {
		cfg := server.Config("orders")
		if cycle%3 != 0 {
			cfg.Servers, cfg.Conn = nil, nc
		}
		doomed := cycle%5 == 4
		if doomed {
			cfg.Name, cfg.Provisioning.Management = "unprovisioned", jetstream.Manual
		}
		m, err := jetstream.NewModule(cfg)
		require.NoError(t, err)
		var stopped atomic.Bool
		orderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[order]) error {
			if stopped.Load() {
				late.Add(1)
			}
			if msg.Data.ID == 1 {
				return rejectOrder(ctx, msg)
			}
			return nil
		})

		require.Equal(t, doomed, m.Start(t.Context()) != nil)
		for id := 0; id < 5 && !doomed; id++ {
			_, err := orderCreated.Publish(t.Context(), m.Target("orders"), order{id})
			require.NoError(t, err)
		}
		second := make(chan error)
		go func() { second <- m.Stop(t.Context()) }()
		require.NoError(t, m.Stop(t.Context()))
		stopped.Store(true)
		require.NoError(t, receive(t, second))
	}

	eventually(t, "the subscriptions are gone", func() bool { return nc.NumSubscriptions() == subscriptions })
	goleak.VerifyNone(t, goroutines)
	assert.Zero(t, late.Load(), "handlers that ran after Stop")
	assert.True(t, nc.IsConnected(), "the caller's connection stays open")
}

func TestStopDoesNotWaitForEverForADeadLetterCallback(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	called, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	m := w.serveOrders("shutdown_timeout: 100ms", rejectOrder, quietly, func(cfg *jetstream.Config) {
		cfg.OnDeadLetter = func(context.Context, dlq.Letter) error {
			close(called)
			<-release
			return nil
		}
	})
	w.publish(m, 1)
	receive(t, called)
	assert.ErrorIs(t, m.Stop(t.Context()), context.DeadlineExceeded)
}
