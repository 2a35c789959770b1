package delivery_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func startStuckService(w *e2e.World, yaml string) *e2e.ChildProcess {
	w.T.Helper()
	return e2e.StartChild(w.T, "stuck-service", fmt.Sprintf("name: orders\nservers: [%q]\n%s", w.URL(), yaml))
}

// crashOnEachAttempt kills a service in the handler of order 1, again and again.
func crashOnEachAttempt(w *e2e.World, yaml string, attempts int) {
	w.T.Helper()
	for attempt := 1; attempt <= attempts; attempt++ {
		service := startStuckService(w, yaml)
		require.Equal(w.T, fmt.Sprint("order 1 attempt ", attempt), service.NextLine())
		service.Kill()
	}
}

func TestCrashedReplicasMessageComesBackAfterAckWait(t *testing.T) {
	t.Parallel()
	const yaml = "events: {consumer: {ack_wait: 1s}}"
	w := e2e.NewWorld(t)
	w.ProvisionOrders(yaml)
	w.EnqueueOrders(1)
	doomed := startStuckService(w, yaml)
	require.Equal(t, "order 1 attempt 1", doomed.NextLine())
	var handled e2e.Recorder[e2e.Order]
	w.ServeOrders(yaml, handled.Handle)
	e2e.HoldsFor(t, 2*time.Second, "the living replica keeps its message", func() bool { return len(handled.All()) == 0 })

	doomed.Kill()
	assert.Equal(t, 2, handled.Await(t, 1)[0].Attempt)
	assert.Equal(t, time.Second, w.Consumer(e2e.EventStream, e2e.EventConsumer).Config.AckWait)
	w.AwaitQueueLength(0)
}

func TestCrashOnTheLastAttemptIsHeardByAReplica(t *testing.T) {
	t.Parallel()
	for retention, left := range map[natsjs.RetentionPolicy]uint64{natsjs.WorkQueuePolicy: 0, natsjs.LimitsPolicy: 1} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.PlatformQueue(retention, natsjs.ConsumerConfig{MaxDeliver: 1, AckWait: time.Second})
			w.EnqueueOrders(1)
			doomed := startStuckService(w, e2e.BoundOrders)
			doomed.NextLine()
			m := w.ServeOrders(e2e.BoundOrders, e2e.AcceptOrder)
			e2e.Eventually(t, "both replicas pull", func() bool { return w.Consumer(e2e.EventStream, e2e.EventConsumer).NumWaiting > 1 })

			doomed.Kill()
			letter := w.AwaitLetters(m, 1)[0]
			assert.JSONEq(t, `{"id":1}`, string(letter.Data))
			assert.Regexp(t, "^the last attempt was never settled", letter.Reason)
			w.AwaitQueueLength(left)
		})
	}
}

func TestCrashOnEveryAttemptIsSweptAtBoot(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		start              func(*testing.T, ...string) *e2e.World
		replicas, attempts int
	}{
		"one server": {e2e.NewWorld, 1, 3},
		"cluster":    {e2e.NewCluster, 3, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			yaml := fmt.Sprintf("events: {stream: {num_replicas: %d, deny_delete: true}, consumer: {ack_wait: 1s, max_deliver: %d}}",
				tc.replicas, tc.attempts)
			w := tc.start(t)
			w.ProvisionOrders(yaml)
			w.EnqueueOrders(1)
			crashOnEachAttempt(w, yaml, tc.attempts)
			w.ExhaustUnheard()
			require.EqualValues(t, 1, w.Stream(e2e.EventStream).State.Msgs, "the server alone keeps it, undelivered")

			var handled e2e.Recorder[e2e.Order]
			m := w.ServeOrders(yaml, handled.Handle)
			w.Publish(m, 2)
			letter := w.AwaitLetters(m, 1)[0]
			assert.JSONEq(t, `{"id":1}`, string(letter.Data))
			assert.Equal(t, tc.attempts, letter.Attempts)
			w.AwaitQueueLength(0)
			assert.Equal(t, []e2e.Order{{ID: 2}}, handled.Data())
			assert.Len(t, w.DeadLetters(m), 1)
		})
	}
}

func TestSweepLeavesHeldMessagesAlone(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	w.EnqueueOrders(-1, 1, -2)
	startStuckService(w, "").NextLine()
	w.AwaitQueueLength(1)

	m := w.ServeOrders("", e2e.AcceptOrder)
	e2e.HoldsFor(t, 2*time.Second, "the held message is no dead letter", func() bool {
		return len(w.DeadLetters(m)) == 0 && w.Stream(e2e.EventStream).State.Msgs == 1
	})
}

func TestDeliveryPastTheLimitIsDeadLetteredUnrun(t *testing.T) {
	t.Parallel()
	const yaml = "events: {stream: {retention: limits}, consumer: {ack_wait: 1s, max_deliver: 2}}"
	w := e2e.NewWorld(t)
	w.ProvisionOrders(yaml)
	w.EnqueueOrders(1)
	crashOnEachAttempt(w, yaml, 2)

	var handled e2e.Recorder[e2e.Order]
	m := w.ServeOrders(yaml, handled.Handle)
	assert.Equal(t, 2, w.AwaitLetters(m, 1)[0].Attempts)
	w.WaitDrained(m)
	assert.Empty(t, handled.All())
}

// playStuckService prints each delivery, and finishes only those of negative IDs.
func playStuckService(yaml string) error {
	cfg, err := jetstream.ParseConfig([]byte(yaml))
	if err != nil {
		return err
	}
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return err
	}
	e2e.OrderCreated.Handle(m, func(_ context.Context, msg *jetstream.Message[e2e.Order]) error {
		if msg.Data.ID < 0 {
			return nil
		}
		fmt.Printf("order %d attempt %d\n", msg.Data.ID, msg.Attempt)
		select {}
	})
	return m.Start(context.Background())
}
