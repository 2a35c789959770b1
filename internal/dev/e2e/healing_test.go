package e2e

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

const promisedHealing = 3 * time.Second

func (w *world) consumerExists() bool {
	w.t.Helper()
	_, err := w.js.Consumer(w.t.Context(), eventStream, eventConsumer)
	if errors.Is(err, natsjs.ErrConsumerNotFound) || errors.Is(err, natsjs.ErrStreamNotFound) {
		return false
	}
	require.NoError(w.t, err)
	return true
}

func TestAutoRecreatesWhatIsDeleted(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*world) error{
		"consumer": func(w *world) error { return w.js.DeleteConsumer(w.t.Context(), eventStream, eventConsumer) },
		"stream":   func(w *world) error { return w.js.DeleteStream(w.t.Context(), eventStream) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			var handled recorder[order]
			m := w.serveOrders("", handled.handle)
			for _, id := range idsUpTo(3) {
				require.NoError(t, remove(w))
				removed := time.Now()
				eventually(t, "the consumer is back", w.consumerExists)
				w.publish(m, id)
				handled.await(t, id)
				assert.Less(t, time.Since(removed), promisedHealing)
				w.awaitQueueLength(0)
				awaitReadiness(t, m, true)
			}
			requireEachRanOnce(t, handled.all(), 3)
		})
	}
}

func TestManualWaitsForItsConsumer(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.platformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{})
	var handled recorder[order]
	m := w.serveOrders(boundOrders, handled.handle)
	awaitRefusal := func(code string) {
		eventually(t, "health tells of "+code, func() bool {
			loop := m.Health().Connections[0].Loops[0]
			return loop.State == jetstream.LoopWaiting && strings.Contains(loop.Reason, code+": "+eventStream+"/"+eventConsumer)
		})
	}

	require.NoError(t, w.js.DeleteConsumer(t.Context(), eventStream, eventConsumer))
	w.publish(m, 1)
	awaitRefusal("consumer-missing")
	holdsFor(t, 3*time.Second, "it creates nothing and is not ready", func() bool { return !w.consumerExists() && !m.Health().Ready })

	_, err := w.js.CreateConsumer(t.Context(), eventStream, natsjs.ConsumerConfig{Durable: eventConsumer, HeadersOnly: true})
	require.NoError(t, err)
	awaitRefusal("headers-only")
	assert.Empty(t, handled.all())

	_, err = w.js.UpdateConsumer(t.Context(), eventStream, natsjs.ConsumerConfig{Durable: eventConsumer})
	require.NoError(t, err)
	restored := time.Now()
	requireEachRanOnce(t, handled.await(t, 1), 1)
	assert.Less(t, time.Since(restored), promisedHealing)
	awaitReadiness(t, m, true)
}

func TestConsumerThatExpiredDuringAnOutageIsRebuilt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	link := w.newSeverableLink()
	var handled recorder[order]
	m := w.serveOrders("events: {consumer: {inactive_threshold: 1s}}", handled.handle, link.use)

	link.Stop()
	assert.NotEqual(t, jetstream.LoopConsuming, awaitReadiness(t, m, false).Connections[0].Loops[0].State)
	eventually(t, "the consumer expires", func() bool { return !w.consumerExists() })
	w.enqueueOrders(1, 2, 3)
	require.NoError(t, link.Start())

	requireEachRanOnce(t, handled.await(t, 3), 3)
	awaitReadiness(t, m, true)
}

func TestWorkFinishedDuringAnOutageIsAckedAfterIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	link := w.newSeverableLink()
	slow := newTurnstile()
	m := w.serveOrders("events: {consumer: {ack_wait: 1h}}", slow.hold, link.use)
	w.publish(m, 1, 2)
	slow.await(t, 2)

	link.Stop()
	awaitReadiness(t, m, false)
	slow.open()
	require.NoError(t, link.Start())
	w.awaitQueueLength(0)
	requireEachRanOnce(t, slow.all(), 2)
}

func TestLoopWithBusyWorkersIsReadyAfterAnOutage(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	link := w.newSeverableLink()
	slow := newTurnstile()
	defer slow.open()
	m := w.serveOrders("events: {concurrency: 1}", slow.hold, link.use)
	w.publish(m, 1)
	slow.await(t, 1)

	link.Stop()
	eventually(t, "the loop learns of the outage", func() bool { return m.Health().Connections[0].Loops[0].State != jetstream.LoopConsuming })
	require.NoError(t, link.Start())
	awaitReadiness(t, m, true)
}

func TestRedeliveryOfARunningMessageDoesNotRunBesideIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	link := w.newSeverableLink()
	slow := newTurnstile()
	m := w.serveOrders("events: {consumer: {ack_wait: 1s}}", slow.hold, link.use)
	w.publish(m, 1)
	slow.await(t, 1)

	// A Nak from elsewhere has the effect of an ack_wait that ran out.
	require.NoError(t, w.Conn().Publish("$JS.ACK."+eventStream+"."+eventConsumer+".1.1.1.0.0", []byte("-NAK")))
	eventually(t, "it is delivered again", func() bool { return w.consumer(eventStream, eventConsumer).Delivered.Consumer == 2 })
	w.publish(m, 2)
	slow.await(t, 2)
	slow.open()
	w.awaitQueueLength(0)
	requireEachRanOnce(t, slow.all(), 2)
}

func TestAckFromBeforeAnOutageSparesTheRecreatedStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	link := w.newSeverableLink()
	slow := newTurnstile()
	m := w.serveOrders("", slow.hold, link.use)
	w.publish(m, 1)
	slow.await(t, 1)
	link.Stop()
	awaitReadiness(t, m, false)

	require.NoError(t, w.js.DeleteStream(t.Context(), eventStream))
	other := newTurnstile()
	defer other.open()
	w.publish(w.serveOrders("", other.hold), 2)
	require.Equal(t, slow.all()[0].Sequence, other.await(t, 1)[0].Sequence)

	slow.open()
	require.NoError(t, link.Start())
	awaitReadiness(t, m, true)
	require.NoError(t, m.Stop(t.Context()))
	assert.EqualValues(t, 1, w.stream(eventStream).State.Msgs, "order 2 is not handled yet")
}

func TestPausedConsumerIsDegradedAndReady(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(11)
	w.platformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{PauseUntil: new(time.Now().Add(time.Hour))})
	m := w.serveOrders(boundOrders, acceptOrder)
	assert.True(t, m.Health().Ready && m.Health().Degraded)
	assert.Equal(t, jetstream.LoopPaused, m.Health().Connections[0].Loops[0].State)

	_, err := w.js.ResumeConsumer(t.Context(), eventStream, eventConsumer)
	require.NoError(t, err)
	awaitLoopState(t, m, jetstream.LoopConsuming)
}

func TestLeaderChangesLoseNothing(t *testing.T) {
	t.Parallel()
	w := newCluster(t)
	var handled recorder[order]
	m := w.serveOrders("events: {stream: {num_replicas: 3}, consumer: {ack_wait: 2s}}", handled.handle)
	flow := w.startOrderFlow()
	for _, endpoint := range []string{"STREAM.LEADER.STEPDOWN." + eventStream, "CONSUMER.LEADER.STEPDOWN." + eventStream + "." + eventConsumer} {
		flow.advance(50)
		eventually(t, "the leader steps down", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			reply, err := w.Conn().RequestWithContext(ctx, "$JS.API."+endpoint, nil)
			return err == nil && strings.Contains(string(reply.Data), `"success":true`)
		})
	}
	flow.advance(50)
	sent := flow.finish()
	w.WaitDrained(m)

	seen := map[int]bool{}
	for _, o := range handled.data() {
		seen[o.ID] = true
	}
	assert.Len(t, seen, sent)
	assert.EqualValues(t, sent, w.stream(eventStream).State.LastSeq, "each is stored once")
	assert.Empty(t, w.DeadLetters(m))
	awaitReadiness(t, m, true)
}

func TestAnAckOfADeletedStreamSparesTheNewOneAtStopAndWithBusyWorkers(t *testing.T) {
	t.Parallel()
	for _, concurrency := range []string{"1", "2"} {
		t.Run("concurrency "+concurrency, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.platformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{})
			gate := newTurnstile()
			m := w.serveOrders(boundOrders+"events: {concurrency: "+concurrency+"}", gate.hold)
			w.enqueueOrders(1)
			gate.await(t, 1)
			deleted := time.Now()
			require.NoError(t, errors.Join(w.js.DeleteStream(t.Context(), eventStream), w.js.DeleteStream(t.Context(), dlqStream)))
			awaitReadiness(t, m, false)
			assert.Less(t, time.Since(deleted), 4*time.Second, "it must not take until the next look at the lag")

			w.platformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxAckPending: 1})
			other, err := w.js.Consumer(t.Context(), eventStream, eventConsumer)
			require.NoError(t, err)
			w.enqueueOrders(2)
			_, _ = other.Next(natsjs.FetchMaxWait(50 * time.Millisecond)) // another replica, unless ours was first
			gate.open()
			require.NoError(t, m.Stop(t.Context()))
			holdsFor(t, 200*time.Millisecond, "order 2 is handled or still there", func() bool {
				return len(gate.all()) == 2 || w.stream(eventStream).State.Msgs == 1
			})
		})
	}
}
