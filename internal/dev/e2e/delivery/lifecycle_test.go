package delivery_test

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

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func TestStopCanBeCalledFromEachState(t *testing.T) {
	t.Parallel()
	for _, state := range []jetstream.State{jetstream.Starting, jetstream.Running, jetstream.Stopping, jetstream.Stopped} {
		t.Run(string(state), func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			m := w.Module("")
			e2e.OrderCreated.Handle(m, e2e.AcceptOrder)
			stopped := make(chan error, 1)
			m.Observe(jetstream.Hooks{OnState: func(entered jetstream.State) {
				if entered == state {
					stopped <- m.Stop(context.Background())
				}
			}})
			assert.Equal(t, state == jetstream.Starting, m.Start(t.Context()) != nil)
			assert.NoError(t, m.Stop(t.Context()))
			assert.NoError(t, e2e.Receive(t, stopped))
			assert.Equal(t, jetstream.Stopped, m.Health().State)
		})
	}
}

func TestStopKeepsItsDeadlineDuringABoot(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("")
	e2e.OrderCreated.Handle(m, e2e.AcceptOrder)
	stuck, release := make(chan struct{}, 1), make(chan struct{})
	m.Observe(jetstream.Hooks{OnConnection: func(jetstream.ConnectionHealth) {
		stuck <- struct{}{}
		<-release
	}})
	started := make(chan error, 1)
	go func() { started <- m.Start(t.Context()) }()
	e2e.Receive(t, stuck)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, m.Stop(ctx), context.DeadlineExceeded)
	close(release)
	assert.ErrorIs(t, e2e.Receive(t, started), context.Canceled)
	e2e.Eventually(t, "it has stopped", func() bool { return m.Health().State == jetstream.Stopped })
}

// logTrap calls a function when a line is logged, to act at one step of a boot.
type logTrap struct {
	slog.Handler
	spring func(message string)
}

func (logTrap) Enabled(context.Context, slog.Level) bool { return true }

func (l logTrap) WithAttrs([]slog.Attr) slog.Handler { return l }

func (l logTrap) Handle(_ context.Context, record slog.Record) error {
	l.spring(record.Message)
	return nil
}

func TestStartThatFailsAtItsLastLoopHasRunNoHandler(t *testing.T) {
	t.Parallel()
	const changed jetstream.Broadcast[e2e.Order] = "changed"
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	w.EnqueueOrders(e2e.IDsUpTo(10)...)
	// The broadcast consumer is deleted between its creation and the loops' start.
	trap := logTrap{Handler: slog.DiscardHandler, spring: func(message string) {
		if message == "file storage reserved per node" {
			assert.NoError(t, w.JS.DeleteConsumer(t.Context(), "broadcast-stream", "orders__microservice_broadcast-consumer"))
		}
	}}
	m := w.Module("", func(cfg *jetstream.Config) { cfg.Logger = slog.New(trap) })
	e2e.OrderCreated.Handle(m, e2e.AcceptOrder)
	changed.Handle(m, e2e.AcceptOrder)

	require.ErrorContains(t, m.Start(t.Context()), "was deleted during the boot")
	assert.Zero(t, w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer)
}

func TestLoopStopsWhenItsOwnDeadLettersBeginToReachIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.PlatformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxDeliver: 1})
	m := w.ServeOrders(e2e.BoundOrders, e2e.RejectOrder, e2e.Quietly)
	queue := w.Stream(e2e.EventStream).Config
	queue.Sources = []*natsjs.StreamSource{{Name: e2e.DLQStream}}
	_, err := w.JS.UpdateStream(t.Context(), queue)
	require.NoError(t, err)

	w.EnqueueOrders(1)
	h := e2e.AwaitLoopState(t, m, jetstream.LoopWaiting)
	assert.False(t, h.Ready)
	assert.Contains(t, h.Connections[0].Reason, "dlq-loop")
	// A pull cannot be withdrawn, so the last one may bring a few more letters.
	var delivered uint64
	quietSince := time.Now()
	e2e.Eventually(t, "no pull is left, though a letter waits to be delivered", func() bool {
		info := w.Consumer(e2e.EventStream, e2e.EventConsumer)
		if info.Delivered.Consumer != delivered || info.NumPending == 0 || info.NumWaiting > 0 {
			delivered, quietSince = info.Delivered.Consumer, time.Now()
		}
		return time.Since(quietSince) > 500*time.Millisecond
	})
	letters := w.Stream(e2e.DLQStream).State.Msgs
	e2e.HoldsFor(t, 500*time.Millisecond, "the flood is over", func() bool { return w.Stream(e2e.DLQStream).State.Msgs <= letters+1 })

	consumer := w.Consumer(e2e.EventStream, e2e.EventConsumer).Config
	consumer.FilterSubject = e2e.CreatedSubject
	_, err = w.JS.UpdateConsumer(t.Context(), e2e.EventStream, consumer)
	require.NoError(t, err)
	e2e.AwaitReadiness(t, m, true)
}

func TestOrderedServiceIsReadyOnceItHasCaughtUp(t *testing.T) {
	t.Parallel()
	const booked jetstream.Ordered[e2e.Order] = "booked"
	w := e2e.NewWorld(t)
	start := func(yaml string, handle e2e.OrderHandler, opts ...jetstream.HandleOption) *jetstream.Module {
		m := w.Module(yaml)
		booked.Handle(m, handle, opts...)
		require.NoError(t, m.Start(t.Context()))
		t.Cleanup(func() { assert.NoError(t, m.Stop(context.Background())) })
		return m
	}
	assert.True(t, start("", e2e.AcceptOrder).Health().Ready, "an empty log has no history")
	for _, id := range e2e.IDsUpTo(20) {
		w.PublishRaw("orders__microservice.ordered.booked", fmt.Sprintf(`{"id":%d}`, id), nats.Header{})
	}

	last := e2e.NewTurnstile()
	defer last.Open()
	var valve jetstream.Valve
	valve.Pause()
	m := start("", func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
		if msg.Data.ID == 20 {
			return last.Hold(ctx, msg)
		}
		return nil
	}, jetstream.WithValve(&valve))
	e2e.HoldsFor(t, 100*time.Millisecond, "a pause does not make it ready", func() bool { return !m.Health().Ready })
	valve.Resume()
	last.Await(t, 1)
	assert.False(t, e2e.AwaitLoopState(t, m, jetstream.LoopCatchingUp).Ready)
	last.Open()
	e2e.AwaitReadiness(t, m, true)

	assert.True(t, start("ordered: {consumer: {deliver_policy: new}}", e2e.AcceptOrder).Health().Ready)
}
