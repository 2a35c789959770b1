package delivery_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func serveBehind(w *e2e.World, valve *jetstream.Valve, yaml string) (*jetstream.Module, *e2e.Recorder[e2e.Order]) {
	w.T.Helper()
	m, seen := w.Module(yaml), &e2e.Recorder[e2e.Order]{}
	e2e.OrderCreated.Handle(m, seen.Handle, jetstream.WithValve(valve))
	w.Start(m)
	return m, seen
}

func TestAPausedValveLeavesTheMessagesInTheirStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var valve jetstream.Valve
	valve.Pause()
	m, seen := serveBehind(w, &valve, "")
	for round := range 2 {
		loop := awaitDegradation(t, m, true).Connections[0].Loops[0]
		assert.Equal(t, jetstream.LoopPaused, loop.State)
		assert.Contains(t, loop.Reason, "valve")
		// A pull that was decided on just before the pause may still be on its way to the server.
		pulledAt := time.Now()
		e2e.Eventually(t, "no pull has waited for as long as one can", func() bool {
			if w.Consumer(e2e.EventStream, e2e.EventConsumer).NumWaiting > 0 {
				pulledAt = time.Now()
			}
			return time.Since(pulledAt) > time.Second
		})
		w.Publish(m, round+1)
		e2e.HoldsFor(t, 300*time.Millisecond, "nothing is fetched", func() bool {
			return w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer == uint64(round)
		})
		valve.Resume()
		awaitDegradation(t, m, false)
		e2e.RequireEachRanOnce(t, seen.Await(t, round+1), round+1)
		valve.Pause()
	}

	require.NoError(t, w.JS.DeleteConsumer(t.Context(), e2e.EventStream, e2e.EventConsumer))
	valve.Resume()
	w.Publish(m, 3)
	seen.Await(t, 3)
}

func TestARateLimitsTheFetchingItself(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	w.EnqueueOrders(e2e.IDsUpTo(1000)...)
	var valve jetstream.Valve
	valve.SetRate(50)
	began := time.Now()
	_, seen := serveBehind(w, &valve, "")
	seen.Await(t, 40)
	fetched := w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer
	assert.LessOrEqual(t, float64(fetched), 50*time.Since(began).Seconds()+5)

	valve.SetRate(0)
	e2e.RequireEachRanOnce(t, seen.Await(t, 1000), 1000)
}

func TestAPausedOrderedHandlerSpendsNoAttempts(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var valve jetstream.Valve
	var seen e2e.Recorder[string]
	m := w.Module("")
	e2e.Ledger.Handle(m, func(ctx context.Context, msg *jetstream.Message[string]) error {
		_ = seen.Handle(ctx, msg)
		if msg.Attempt == 1 {
			valve.Pause()
			return errors.New("db is down")
		}
		return nil
	}, jetstream.WithValve(&valve))
	w.Start(m)
	e2e.AwaitReadiness(t, m, true)
	valve.Pause()
	assert.True(t, m.Health().Degraded, "paused without a message")
	valve.Resume()
	_, err := e2e.Ledger.Publish(t.Context(), m.Target("orders"), "a")
	require.NoError(t, err)
	awaitDegradation(t, m, true)
	e2e.HoldsFor(t, 200*time.Millisecond, "it is not tried again", func() bool { return len(seen.All()) == 1 })
	valve.Resume()
	assert.Equal(t, 2, seen.Await(t, 2)[1].Attempt)
	awaitDegradation(t, m, false)
}
