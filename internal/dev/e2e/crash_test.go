package e2e

import (
	"fmt"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (w *world) startStuckService(yaml string) *childProcess {
	w.t.Helper()
	return startChild(w.t, "stuck-service", fmt.Sprintf("name: orders\nservers: [%q]\n%s", w.URL(), yaml))
}

// crashOnEachAttempt kills a service in the handler of order 1, again and again.
func (w *world) crashOnEachAttempt(yaml string, attempts int) {
	w.t.Helper()
	for attempt := 1; attempt <= attempts; attempt++ {
		service := w.startStuckService(yaml)
		require.Equal(w.t, fmt.Sprint("order 1 attempt ", attempt), service.nextLine())
		service.kill()
	}
}

// exhaustUnheard lets the server give up on a message while no service listens.
func (w *world) exhaustUnheard() {
	w.t.Helper()
	consumer, err := w.js.Consumer(w.t.Context(), eventStream, eventConsumer)
	require.NoError(w.t, err)
	eventually(w.t, "the server gives up on the message", func() bool {
		_, err := consumer.Next(natsjs.FetchMaxWait(50 * time.Millisecond)) // some versions wait for a pull
		require.Error(w.t, err)
		return w.consumer(eventStream, eventConsumer).NumAckPending == 0
	})
}

func TestCrashedReplicasMessageComesBackAfterAckWait(t *testing.T) {
	t.Parallel()
	const yaml = "events: {consumer: {ack_wait: 1s}}"
	w := newWorld(t)
	w.provisionOrders(yaml)
	w.enqueueOrders(1)
	doomed := w.startStuckService(yaml)
	require.Equal(t, "order 1 attempt 1", doomed.nextLine())
	var handled recorder[order]
	w.serveOrders(yaml, handled.handle)
	holdsFor(t, 2*time.Second, "the living replica keeps its message", func() bool { return len(handled.all()) == 0 })

	doomed.kill()
	killed := time.Now()
	assert.Equal(t, 2, handled.await(t, 1)[0].Attempt)
	assert.Less(t, time.Since(killed), 5*time.Second)
	w.awaitQueueLength(0)
}

func TestCrashOnTheLastAttemptIsHeardByAReplica(t *testing.T) {
	t.Parallel()
	for retention, left := range map[natsjs.RetentionPolicy]uint64{natsjs.WorkQueuePolicy: 0, natsjs.LimitsPolicy: 1} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.platformQueue(retention, natsjs.ConsumerConfig{MaxDeliver: 1, AckWait: time.Second})
			w.enqueueOrders(1)
			doomed := w.startStuckService(boundOrders)
			doomed.nextLine()
			m := w.serveOrders(boundOrders, acceptOrder)
			eventually(t, "both replicas pull", func() bool { return w.consumer(eventStream, eventConsumer).NumWaiting > 1 })

			doomed.kill()
			letter := w.awaitLetters(m, 1)[0]
			assert.JSONEq(t, `{"id":1}`, string(letter.Data))
			assert.Regexp(t, "^the last attempt was never settled", letter.Reason)
			w.awaitQueueLength(left)
		})
	}
}

func TestCrashOnEveryAttemptIsSweptAtBoot(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		start              func(*testing.T, ...string) *world
		replicas, attempts int
	}{
		"one server": {newWorld, 1, 3},
		"cluster":    {newCluster, 3, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			yaml := fmt.Sprintf("events: {stream: {num_replicas: %d, deny_delete: true}, consumer: {ack_wait: 1s, max_deliver: %d}}",
				tc.replicas, tc.attempts)
			w := tc.start(t)
			w.provisionOrders(yaml)
			w.enqueueOrders(1)
			w.crashOnEachAttempt(yaml, tc.attempts)
			w.exhaustUnheard()
			require.EqualValues(t, 1, w.stream(eventStream).State.Msgs, "the server alone keeps it, undelivered")

			var handled recorder[order]
			m := w.serveOrders(yaml, handled.handle)
			w.publish(m, 2)
			letter := w.awaitLetters(m, 1)[0]
			assert.JSONEq(t, `{"id":1}`, string(letter.Data))
			assert.Equal(t, tc.attempts, letter.Attempts)
			w.awaitQueueLength(0)
			assert.Equal(t, []order{{2}}, handled.data())
			assert.Len(t, w.DeadLetters(m), 1)
		})
	}
}

func TestSweepLeavesHeldMessagesAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provisionOrders("")
	w.enqueueOrders(-1, 1, -2)
	w.startStuckService("").nextLine()
	w.awaitQueueLength(1)

	m := w.serveOrders("", acceptOrder)
	holdsFor(t, 2*time.Second, "the held message is no dead letter", func() bool {
		return len(w.DeadLetters(m)) == 0 && w.stream(eventStream).State.Msgs == 1
	})
}

func TestDeliveryPastTheLimitIsDeadLetteredUnrun(t *testing.T) {
	t.Parallel()
	const yaml = "events: {stream: {retention: limits}, consumer: {ack_wait: 1s, max_deliver: 2}}"
	w := newWorld(t)
	w.provisionOrders(yaml)
	w.enqueueOrders(1)
	w.crashOnEachAttempt(yaml, 2)

	var handled recorder[order]
	m := w.serveOrders(yaml, handled.handle)
	assert.Equal(t, 2, w.awaitLetters(m, 1)[0].Attempts)
	w.WaitDrained(m)
	assert.Empty(t, handled.all())
}
