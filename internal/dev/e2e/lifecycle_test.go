package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

func TestStopCanBeCalledFromEachState(t *testing.T) {
	t.Parallel()
	for _, state := range []jetstream.State{jetstream.Starting, jetstream.Running, jetstream.Stopping, jetstream.Stopped} {
		t.Run(string(state), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			m := w.module("")
			orderCreated.Handle(m, acceptOrder)
			stopped := make(chan error, 1)
			m.Observe(jetstream.Hooks{OnState: func(entered jetstream.State) {
				if entered == state {
					stopped <- m.Stop(context.Background())
				}
			}})
			assert.Equal(t, state == jetstream.Starting, m.Start(t.Context()) != nil)
			assert.NoError(t, m.Stop(t.Context()))
			assert.NoError(t, receive(t, stopped))
			assert.Equal(t, jetstream.Stopped, m.Health().State)
		})
	}
}

func TestStopKeepsItsDeadlineDuringABoot(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.module("")
	orderCreated.Handle(m, acceptOrder)
	stuck, release := make(chan struct{}, 1), make(chan struct{})
	m.Observe(jetstream.Hooks{OnConnection: func(jetstream.ConnectionHealth) {
		stuck <- struct{}{}
		<-release
	}})
	started := make(chan error, 1)
	go func() { started <- m.Start(t.Context()) }()
	receive(t, stuck)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, m.Stop(ctx), context.DeadlineExceeded)
	close(release)
	assert.ErrorIs(t, receive(t, started), context.Canceled)
	eventually(t, "it has stopped", func() bool { return m.Health().State == jetstream.Stopped })
}

// logTrap calls a function when a line is logged, to act at one step of a boot.
type logTrap struct {
	slog.Handler
	spring func(message string)
}

func (logTrap) Enabled(context.Context, slog.Level) bool { return true }
func (l logTrap) WithAttrs([]slog.Attr) slog.Handler     { return l }

func (l logTrap) Handle(_ context.Context, record slog.Record) error {
	l.spring(record.Message)
	return nil
}

func TestStartThatFailsAtItsLastLoopHasRunNoHandler(t *testing.T) {
	t.Parallel()
	const changed jetstream.Broadcast[order] = "changed"
	w := newWorld(t)
	w.provisionOrders("")
	w.enqueueOrders(idsUpTo(10)...)
	// The broadcast consumer is deleted between its creation and the loops' start.
	trap := logTrap{Handler: slog.DiscardHandler, spring: func(message string) {
		if message == "file storage reserved per node" {
			assert.NoError(t, w.js.DeleteConsumer(t.Context(), "broadcast-stream", "orders__microservice_broadcast-consumer"))
		}
	}}
	m := w.module("", func(cfg *jetstream.Config) { cfg.Logger = slog.New(trap) })
	orderCreated.Handle(m, acceptOrder)
	changed.Handle(m, acceptOrder)

	require.ErrorContains(t, m.Start(t.Context()), "was deleted during the boot")
	assert.Zero(t, w.consumer(eventStream, eventConsumer).Delivered.Consumer)
}

func TestLoopStopsWhenItsOwnDeadLettersBeginToReachIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.platformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxDeliver: 1})
	m := w.serveOrders(boundOrders, rejectOrder, quietly)
	queue := w.stream(eventStream).Config
	queue.Sources = []*natsjs.StreamSource{{Name: dlqStream}}
	_, err := w.js.UpdateStream(t.Context(), queue)
	require.NoError(t, err)

	w.enqueueOrders(1)
	h := awaitLoopState(t, m, jetstream.LoopWaiting)
	assert.False(t, h.Ready)
	assert.Contains(t, h.Connections[0].Reason, "dlq-loop")
	eventually(t, "no pull is left", func() bool { return w.consumer(eventStream, eventConsumer).NumWaiting == 0 })
	letters := w.stream(dlqStream).State.Msgs
	holdsFor(t, 500*time.Millisecond, "the flood is over", func() bool { return w.stream(dlqStream).State.Msgs <= letters+1 })

	consumer := w.consumer(eventStream, eventConsumer).Config
	consumer.FilterSubject = createdSubject
	_, err = w.js.UpdateConsumer(t.Context(), eventStream, consumer)
	require.NoError(t, err)
	awaitReadiness(t, m, true)
}

func TestOrderedServiceIsReadyOnceItHasCaughtUp(t *testing.T) {
	t.Parallel()
	const booked jetstream.Ordered[order] = "booked"
	w := newWorld(t)
	start := func(yaml string, handle orderHandler, opts ...jetstream.HandleOption) *jetstream.Module {
		m := w.module(yaml)
		booked.Handle(m, handle, opts...)
		require.NoError(t, m.Start(t.Context()))
		t.Cleanup(func() { assert.NoError(t, m.Stop(context.Background())) })
		return m
	}
	assert.True(t, start("", acceptOrder).Health().Ready, "an empty log has no history")
	for _, id := range idsUpTo(20) {
		w.publishRaw("orders__microservice.ordered.booked", fmt.Sprintf(`{"id":%d}`, id), nats.Header{})
	}

	last := newTurnstile()
	defer last.open()
	var valve jetstream.Valve
	valve.Pause()
	m := start("", func(ctx context.Context, msg *jetstream.Message[order]) error {
		if msg.Data.ID == 20 {
			return last.hold(ctx, msg)
		}
		return nil
	}, jetstream.WithValve(&valve))
	holdsFor(t, 100*time.Millisecond, "a pause does not make it ready", func() bool { return !m.Health().Ready })
	valve.Resume()
	last.await(t, 1)
	assert.False(t, awaitLoopState(t, m, jetstream.LoopCatchingUp).Ready)
	last.open()
	awaitReadiness(t, m, true)

	assert.True(t, start("ordered: {consumer: {deliver_policy: new}}", acceptOrder).Health().Ready)
}
