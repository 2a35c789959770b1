package delivery_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func consumerExists(w *e2e.World) bool {
	w.T.Helper()
	_, err := w.JS.Consumer(w.T.Context(), e2e.EventStream, e2e.EventConsumer)
	if errors.Is(err, natsjs.ErrConsumerNotFound) || errors.Is(err, natsjs.ErrStreamNotFound) {
		return false
	}
	require.NoError(w.T, err)
	return true
}

func TestAutoRecreatesWhatIsDeleted(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*e2e.World) error{
		"consumer": func(w *e2e.World) error {
			return w.JS.DeleteConsumer(w.T.Context(), e2e.EventStream, e2e.EventConsumer)
		},
		"stream": func(w *e2e.World) error { return w.JS.DeleteStream(w.T.Context(), e2e.EventStream) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			var handled e2e.Recorder[e2e.Order]
			m := w.ServeOrders("", handled.Handle)
			for _, id := range e2e.IDsUpTo(3) {
				require.NoError(t, remove(w))
				e2e.Eventually(t, "the consumer is back", func() bool { return consumerExists(w) })
				w.Publish(m, id)
				handled.Await(t, id)
				w.AwaitQueueLength(0)
				e2e.AwaitReadiness(t, m, true)
			}
			e2e.RequireEachRanOnce(t, handled.All(), 3)
		})
	}
}

func TestManualWaitsForItsConsumer(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.PlatformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{})
	var handled e2e.Recorder[e2e.Order]
	m := w.ServeOrders(e2e.BoundOrders, handled.Handle)
	awaitRefusal := func(code string) {
		e2e.Eventually(t, "health tells of "+code, func() bool {
			loop := m.Health().Connections[0].Loops[0]
			return loop.State == jetstream.LoopWaiting && strings.Contains(loop.Reason, code+": "+e2e.EventStream+"/"+e2e.EventConsumer)
		})
	}

	require.NoError(t, w.JS.DeleteConsumer(t.Context(), e2e.EventStream, e2e.EventConsumer))
	w.Publish(m, 1)
	awaitRefusal("consumer-missing")
	e2e.HoldsFor(t, 3*time.Second, "it creates nothing and is not ready", func() bool { return !consumerExists(w) && !m.Health().Ready })

	_, err := w.JS.CreateConsumer(t.Context(), e2e.EventStream, natsjs.ConsumerConfig{Durable: e2e.EventConsumer, HeadersOnly: true})
	require.NoError(t, err)
	awaitRefusal("headers-only")
	assert.Empty(t, handled.All())

	_, err = w.JS.UpdateConsumer(t.Context(), e2e.EventStream, natsjs.ConsumerConfig{Durable: e2e.EventConsumer})
	require.NoError(t, err)
	e2e.RequireEachRanOnce(t, handled.Await(t, 1), 1)
	e2e.AwaitReadiness(t, m, true)
}

func TestConsumerThatExpiredDuringAnOutageIsRebuilt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	link := w.NewSeverableLink()
	var handled e2e.Recorder[e2e.Order]
	m := w.ServeOrders("events: {consumer: {inactive_threshold: 1h}}", handled.Handle, link.Use)

	link.Stop()
	assert.NotEqual(t, jetstream.LoopConsuming, e2e.AwaitReadiness(t, m, false).Connections[0].Loops[0].State)
	// Had the threshold been this short from the start, it could have run out during the boot.
	consumer := w.Consumer(e2e.EventStream, e2e.EventConsumer).Config
	consumer.InactiveThreshold = 100 * time.Millisecond
	_, err := w.JS.UpdateConsumer(t.Context(), e2e.EventStream, consumer)
	require.NoError(t, err)
	e2e.Eventually(t, "the consumer expires", func() bool { return !consumerExists(w) })
	w.EnqueueOrders(1, 2, 3)
	require.NoError(t, link.Start())

	e2e.RequireEachRanOnce(t, handled.Await(t, 3), 3)
	e2e.AwaitReadiness(t, m, true)
}

func TestWorkFinishedDuringAnOutageIsAckedAfterIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	link := w.NewSeverableLink()
	slow := e2e.NewTurnstile()
	m := w.ServeOrders("events: {consumer: {ack_wait: 1h}}", slow.Hold, link.Use)
	w.Publish(m, 1, 2)
	slow.Await(t, 2)

	link.Stop()
	e2e.AwaitReadiness(t, m, false)
	slow.Open()
	require.NoError(t, link.Start())
	w.AwaitQueueLength(0)
	e2e.RequireEachRanOnce(t, slow.All(), 2)
}

func TestLoopWithBusyWorkersIsReadyAfterAnOutage(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	link := w.NewSeverableLink()
	slow := e2e.NewTurnstile()
	defer slow.Open()
	m := w.ServeOrders("events: {concurrency: 1}", slow.Hold, link.Use)
	w.Publish(m, 1)
	slow.Await(t, 1)

	link.Stop()
	e2e.Eventually(t, "the loop learns of the outage", func() bool { return m.Health().Connections[0].Loops[0].State != jetstream.LoopConsuming })
	require.NoError(t, link.Start())
	e2e.AwaitReadiness(t, m, true)
}

func TestRedeliveryOfARunningMessageDoesNotRunBesideIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	link := w.NewSeverableLink()
	slow := e2e.NewTurnstile()
	m := w.ServeOrders("events: {consumer: {ack_wait: 1s}}", slow.Hold, link.Use)
	w.Publish(m, 1)
	slow.Await(t, 1)

	// A Nak from elsewhere has the effect of an ack_wait that ran out.
	require.NoError(t, w.Conn().Publish("$JS.ACK."+e2e.EventStream+"."+e2e.EventConsumer+".1.1.1.0.0", []byte("-NAK")))
	e2e.Eventually(t, "it is delivered again", func() bool { return w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer == 2 })
	w.Publish(m, 2)
	slow.Await(t, 2)
	slow.Open()
	w.AwaitQueueLength(0)
	e2e.RequireEachRanOnce(t, slow.All(), 2)
}

func TestAckFromBeforeAnOutageSparesTheRecreatedStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	link := w.NewSeverableLink()
	slow := e2e.NewTurnstile()
	m := w.ServeOrders("", slow.Hold, link.Use)
	w.Publish(m, 1)
	slow.Await(t, 1)
	link.Stop()
	e2e.AwaitReadiness(t, m, false)

	require.NoError(t, w.JS.DeleteStream(t.Context(), e2e.EventStream))
	other := e2e.NewTurnstile()
	defer other.Open()
	w.Publish(w.ServeOrders("", other.Hold), 2)
	require.Equal(t, slow.All()[0].Sequence, other.Await(t, 1)[0].Sequence)

	slow.Open()
	require.NoError(t, link.Start())
	e2e.AwaitReadiness(t, m, true)
	require.NoError(t, m.Stop(t.Context()))
	assert.EqualValues(t, 1, w.Stream(e2e.EventStream).State.Msgs, "order 2 is not handled yet")
}

func TestPausedConsumerIsDegradedAndReady(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(11)
	w.PlatformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{PauseUntil: new(time.Now().Add(time.Hour))})
	m := w.ServeOrders(e2e.BoundOrders, e2e.AcceptOrder)
	assert.True(t, m.Health().Ready && m.Health().Degraded)
	assert.Equal(t, jetstream.LoopPaused, m.Health().Connections[0].Loops[0].State)

	_, err := w.JS.ResumeConsumer(t.Context(), e2e.EventStream, e2e.EventConsumer)
	require.NoError(t, err)
	e2e.AwaitLoopState(t, m, jetstream.LoopConsuming)
}

func TestLeaderChangesLoseNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	var handled e2e.Recorder[e2e.Order]
	m := w.ServeOrders("events: {stream: {num_replicas: 3}, consumer: {ack_wait: 2s}}", handled.Handle)
	flow := w.StartOrderFlow()
	for _, endpoint := range []string{"STREAM.LEADER.STEPDOWN." + e2e.EventStream, "CONSUMER.LEADER.STEPDOWN." + e2e.EventStream + "." + e2e.EventConsumer} {
		flow.Advance(50)
		e2e.Eventually(t, "the leader steps down", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			reply, err := w.Conn().RequestWithContext(ctx, "$JS.API."+endpoint, nil)
			return err == nil && strings.Contains(string(reply.Data), `"success":true`)
		})
	}
	flow.Advance(50)
	sent := flow.Finish()
	w.WaitDrained(m)

	seen := map[int]bool{}
	for _, o := range handled.Data() {
		seen[o.ID] = true
	}
	assert.Len(t, seen, sent)
	assert.EqualValues(t, sent, w.Stream(e2e.EventStream).State.LastSeq, "each is stored once")
	assert.Empty(t, w.DeadLetters(m))
	e2e.AwaitReadiness(t, m, true)
}

func TestAnAckOfADeletedStreamSparesTheNewOneAtStopAndWithBusyWorkers(t *testing.T) {
	t.Parallel()
	for _, concurrency := range []string{"1", "2"} {
		t.Run("concurrency "+concurrency, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.PlatformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{})
			gate := e2e.NewTurnstile()
			m := w.ServeOrders(e2e.BoundOrders+"events: {concurrency: "+concurrency+"}", gate.Hold)
			w.EnqueueOrders(1)
			gate.Await(t, 1)
			require.NoError(t, errors.Join(w.JS.DeleteStream(t.Context(), e2e.EventStream), w.JS.DeleteStream(t.Context(), e2e.DLQStream)))
			e2e.AwaitReadiness(t, m, false)

			w.PlatformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxAckPending: 1})
			other, err := w.JS.Consumer(t.Context(), e2e.EventStream, e2e.EventConsumer)
			require.NoError(t, err)
			w.EnqueueOrders(2)
			_, _ = other.Next(natsjs.FetchMaxWait(50 * time.Millisecond)) // another replica, unless ours was first
			gate.Open()
			require.NoError(t, m.Stop(t.Context()))
			e2e.HoldsFor(t, 200*time.Millisecond, "order 2 is handled or still there", func() bool {
				return len(gate.All()) == 2 || w.Stream(e2e.EventStream).State.Msgs == 1
			})
		})
	}
}
