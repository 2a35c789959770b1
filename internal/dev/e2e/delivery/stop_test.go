package delivery_test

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
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestStopFinishesWhatWasFetched(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	slow := e2e.NewTurnstile()
	m := w.ServeOrders("events: {concurrency: 4}", slow.Hold)
	w.Publish(m, e2e.IDsUpTo(20)...)
	slow.Await(t, 4)

	stopped := make(chan error, 1)
	go func() { stopped <- m.Stop(t.Context()) }()
	e2e.AwaitReadiness(t, m, false)
	e2e.HoldsFor(t, 200*time.Millisecond, "Stop waits for the handlers", func() bool { return len(stopped) == 0 })
	w.Publish(m, 21) // as a handler that is finishing may
	slow.Open()
	require.NoError(t, e2e.Receive(t, stopped))
	assert.Len(t, slow.All(), 4)
	assert.Zero(t, w.Consumer(e2e.EventStream, e2e.EventConsumer).NumAckPending)

	w.WaitDrained(w.ServeOrders("", slow.Hold))
	e2e.RequireEachRanOnce(t, slow.All(), 21)
}

func TestStopHandsBackAtItsDeadline(t *testing.T) {
	t.Parallel()
	for name, heedsContext := range map[string]bool{"handler heeds its context": true, "handler is stuck": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const yaml = "shutdown_timeout: 200ms\nevents: {retry: [1h], consumer: {ack_wait: 1h}}"
			w := e2e.NewWorld(t)
			m := w.Module(yaml)
			slow := e2e.NewTurnstile()
			defer slow.Open()
			e2e.OrderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
				if !heedsContext {
					ctx = context.WithoutCancel(ctx)
				}
				return slow.Hold(ctx, msg)
			})
			require.NoError(t, m.Start(t.Context()))
			w.Publish(m, 1)
			slow.Await(t, 1)
			require.ErrorIs(t, m.Stop(t.Context()), context.DeadlineExceeded)

			var handled e2e.Recorder[e2e.Order]
			next := w.ServeOrders("", handled.Handle)
			assert.Equal(t, 2, handled.Await(t, 1)[0].Attempt)
			assert.Empty(t, w.DeadLetters(next))
		})
	}
}

func TestStopWithABlockedLetterLosesNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.ServeOrders("shutdown_timeout: 200ms\ndlq: {stream: {max_bytes: 1}}\nevents: {consumer: {max_deliver: 1}}", e2e.RejectOrder)
	w.Publish(m, 1)
	e2e.AwaitBlockedLetters(t, m, 1)
	require.ErrorIs(t, m.Stop(t.Context()), context.DeadlineExceeded)
	assert.EqualValues(t, 1, w.Stream(e2e.EventStream).State.Msgs)
	w.ExhaustUnheard()

	w.AwaitLetters(w.ServeOrders("dlq: {stream: {max_bytes: 1MiB}}", e2e.RejectOrder), 1)
	w.AwaitQueueLength(0)
}

func TestStopDuringAnOutageTellsOfUnsentAcks(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	link := w.NewSeverableLink()
	slow := e2e.NewTurnstile()
	m := w.ServeOrders("shutdown_timeout: 1s", slow.Hold, link.Use)
	w.Publish(m, 1)
	slow.Await(t, 1)
	link.Stop()
	e2e.AwaitReadiness(t, m, false)
	slow.Open()

	assert.ErrorIs(t, m.Stop(t.Context()), jetstream.ErrDisconnected)
	assert.EqualValues(t, 1, w.Stream(e2e.EventStream).State.Msgs)
}

func TestRestartResumesWhereItStopped(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var handled e2e.Recorder[e2e.Order]
	m := w.ServeOrders("events: {stream: {retention: limits}}", handled.Handle)
	w.Publish(m, e2e.IDsUpTo(10)...)
	handled.Await(t, 10)
	require.NoError(t, m.Stop(t.Context()))
	_, err := e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{})
	require.ErrorIs(t, err, jetstream.ErrNotRunning)

	w.EnqueueOrders(11, 12, 13, 14, 15)
	w.Start(m)
	w.WaitDrained(m)
	e2e.RequireEachRanOnce(t, handled.All(), 15)
}

func TestRollingRestartRunsNothingTwice(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		start              func(*testing.T, ...string) *e2e.World
		replicas, restarts int
	}{
		"one server": {e2e.NewWorld, 1, 12},
		"cluster":    {e2e.NewCluster, 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// With one attempt, a delivery that is wasted becomes a dead letter.
			yaml := fmt.Sprintf("events: {concurrency: 8, stream: {num_replicas: %d}, consumer: {max_deliver: 1}}", tc.replicas)
			w := tc.start(t)
			var handled e2e.Recorder[e2e.Order]
			work := func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
				backoff.Sleep(ctx, 5*time.Millisecond)
				return handled.Handle(ctx, msg)
			}
			m := w.ServeOrders(yaml, work)
			flow := w.StartOrderFlow()
			for range tc.restarts {
				next := w.ServeOrders(yaml, work)
				flow.Advance(30)
				require.NoError(t, m.Stop(t.Context()))
				m = next
			}
			sent := flow.Finish()
			w.WaitDrained(m)
			assert.Empty(t, w.DeadLetters(m))
			e2e.RequireEachRanOnce(t, handled.All(), sent)
		})
	}
}

// It counts goroutines, so it runs alone, and its server in another process.
func TestStartAndStopLeaveNothingBehind(t *testing.T) {
	server := jetstreamtest.Connect(t, e2e.StartChild(t, "server", t.TempDir()).NextLine())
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
		e2e.OrderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
			if stopped.Load() {
				late.Add(1)
			}
			if msg.Data.ID == 1 {
				return e2e.RejectOrder(ctx, msg)
			}
			return nil
		})

		require.Equal(t, doomed, m.Start(t.Context()) != nil)
		for id := 0; id < 5 && !doomed; id++ {
			_, err := e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{ID: id})
			require.NoError(t, err)
		}
		second := make(chan error)
		go func() { second <- m.Stop(t.Context()) }()
		require.NoError(t, m.Stop(t.Context()))
		stopped.Store(true)
		require.NoError(t, e2e.Receive(t, second))
	}

	e2e.Eventually(t, "the subscriptions are gone", func() bool { return nc.NumSubscriptions() == subscriptions })
	goleak.VerifyNone(t, goroutines)
	assert.Zero(t, late.Load(), "handlers that ran after Stop")
	assert.True(t, nc.IsConnected(), "the caller's connection stays open")
}

func TestStopDoesNotWaitForEverForADeadLetterCallback(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	called, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	m := w.ServeOrders("shutdown_timeout: 100ms", e2e.RejectOrder, e2e.Quietly, func(cfg *jetstream.Config) {
		cfg.OnDeadLetter = func(context.Context, dlq.Letter) error {
			close(called)
			<-release
			return nil
		}
	})
	w.Publish(m, 1)
	e2e.Receive(t, called)
	assert.ErrorIs(t, m.Stop(t.Context()), context.DeadlineExceeded)
}
