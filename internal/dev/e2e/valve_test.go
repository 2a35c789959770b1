package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

func (w *world) serveBehind(valve *jetstream.Valve, yaml string) (*jetstream.Module, *recorder[order]) {
	w.t.Helper()
	m, seen := w.module(yaml), &recorder[order]{}
	orderCreated.Handle(m, seen.handle, jetstream.WithValve(valve))
	w.Start(m)
	return m, seen
}

func TestAPausedValveLeavesTheMessagesInTheirStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var valve jetstream.Valve
	valve.Pause()
	m, seen := w.serveBehind(&valve, "")
	for round := range 2 {
		loop := awaitDegradation(t, m, true).Connections[0].Loops[0]
		assert.Equal(t, jetstream.LoopPaused, loop.State)
		assert.Contains(t, loop.Reason, "valve")
		eventually(t, "no pull waits", func() bool { return w.consumer(eventStream, eventConsumer).NumWaiting == 0 })
		w.publish(m, round+1)
		holdsFor(t, 300*time.Millisecond, "nothing is fetched", func() bool {
			return w.consumer(eventStream, eventConsumer).Delivered.Consumer == uint64(round)
		})
		valve.Resume()
		awaitDegradation(t, m, false)
		requireEachRanOnce(t, seen.await(t, round+1), round+1)
		valve.Pause()
	}

	require.NoError(t, w.js.DeleteConsumer(t.Context(), eventStream, eventConsumer))
	valve.Resume()
	w.publish(m, 3)
	seen.await(t, 3)
}

func TestARateLimitsTheFetchingItself(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provisionOrders("")
	w.enqueueOrders(idsUpTo(1000)...)
	var valve jetstream.Valve
	valve.SetRate(50)
	began := time.Now()
	_, seen := w.serveBehind(&valve, "")
	seen.await(t, 40)
	fetched := w.consumer(eventStream, eventConsumer).Delivered.Consumer
	assert.LessOrEqual(t, float64(fetched), 50*time.Since(began).Seconds()+5)

	valve.SetRate(0)
	requireEachRanOnce(t, seen.await(t, 1000), 1000)
}

func TestAPausedOrderedHandlerSpendsNoAttempts(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var valve jetstream.Valve
	var seen recorder[string]
	m := w.module("")
	ledger.Handle(m, func(ctx context.Context, msg *jetstream.Message[string]) error {
		if _ = seen.handle(ctx, msg); msg.Attempt == 1 {
			valve.Pause()
			return errors.New("db is down")
		}
		return nil
	}, jetstream.WithValve(&valve))
	w.Start(m)
	awaitReadiness(t, m, true)
	valve.Pause()
	assert.True(t, m.Health().Degraded, "paused without a message")
	valve.Resume()
	_, err := ledger.Publish(t.Context(), m.Target("orders"), "a")
	require.NoError(t, err)
	awaitDegradation(t, m, true)
	holdsFor(t, 200*time.Millisecond, "it is not tried again", func() bool { return len(seen.all()) == 1 })
	valve.Resume()
	assert.Equal(t, 2, seen.await(t, 2)[1].Attempt)
	awaitDegradation(t, m, false)
}
