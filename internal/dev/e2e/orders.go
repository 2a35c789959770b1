package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/jetstream"
)

// CreatedSubject is the subject of [OrderCreated].
const CreatedSubject = EventPrefix + string(OrderCreated)

// OrderHandler handles one order.
type OrderHandler = func(context.Context, *jetstream.Message[Order]) error

// ServeOrders starts an orders service with one handler. Unless the YAML says
// otherwise, it retries after 10 ms.
func (w *World) ServeOrders(yaml string, handle OrderHandler, edits ...func(*jetstream.Config)) *jetstream.Module {
	w.T.Helper()
	m := w.Module(yaml, append(edits, RetrySoon)...)
	OrderCreated.Handle(m, handle)
	w.Start(m)
	return m
}

// RetrySoon has events retried after 10 ms, unless the config says otherwise.
func RetrySoon(cfg *jetstream.Config) {
	if cfg.Events.Retry == nil {
		cfg.Events.Retry = []time.Duration{10 * time.Millisecond}
	}
}

// AcceptOrder is a handler that succeeds.
func AcceptOrder(context.Context, *jetstream.Message[Order]) error { return nil }

// RejectOrder is a handler that makes a dead letter of each order.
func RejectOrder(_ context.Context, msg *jetstream.Message[Order]) error {
	return jetstream.DeadLetter(fmt.Errorf("order %d is refused", msg.Data.ID))
}

// ProvisionOrders leaves the service's infrastructure behind, with nothing running.
func (w *World) ProvisionOrders(yaml string) {
	w.T.Helper()
	require.NoError(w.T, w.ServeOrders(yaml, AcceptOrder).Stop(w.T.Context()))
}

// EnqueueOrders stores orders without a module, and without waiting for each.
func (w *World) EnqueueOrders(ids ...int) {
	w.T.Helper()
	for burst := range slices.Chunk(ids, 1000) {
		var acks []natsjs.PubAckFuture
		for _, id := range burst {
			ack, err := w.JS.PublishAsync(CreatedSubject, fmt.Appendf(nil, `{"id":%d}`, id))
			require.NoError(w.T, err)
			acks = append(acks, ack)
		}
		Receive(w.T, w.JS.PublishAsyncComplete())
		for _, ack := range acks {
			require.Empty(w.T, ack.Err())
		}
	}
}

// AwaitQueueLength returns once the stream of events holds exactly n messages.
func (w *World) AwaitQueueLength(n uint64) {
	w.T.Helper()
	Eventually(w.T, fmt.Sprint("the queue holds ", n), func() bool { return w.Stream(EventStream).State.Msgs == n })
}

// AwaitLetters returns the dead letters, once there are exactly n.
func (w *World) AwaitLetters(m *jetstream.Module, n int) (letters []dlq.Letter) {
	w.T.Helper()
	Eventually(w.T, fmt.Sprint(n, " dead letters are stored"), func() bool {
		letters = w.DeadLetters(m)
		return len(letters) >= n
	})
	require.Len(w.T, letters, n)
	return letters
}

// IDsUpTo returns 1 to n.
func IDsUpTo(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i + 1
	}
	return ids
}

// SortedIDs returns the IDs of the orders, lowest first.
func SortedIDs(messages []*jetstream.Message[Order]) []int {
	var ids []int
	for _, msg := range messages {
		ids = append(ids, msg.Data.ID)
	}
	slices.Sort(ids)
	return ids
}

// RequireEachRanOnce checks that orders 1 to n each ran once, as a first attempt.
func RequireEachRanOnce(t *testing.T, messages []*jetstream.Message[Order], n int) {
	t.Helper()
	require.Len(t, messages, n)
	require.Equal(t, IDsUpTo(n), SortedIDs(messages))
	for _, msg := range messages {
		require.Equal(t, 1, msg.Attempt, "the attempt of order %d", msg.Data.ID)
	}
}

// Order is the payload of most tests.
type Order struct {
	ID int `json:"id"`
}

const (
	// OrderCreated is the event of most tests.
	OrderCreated jetstream.Event[Order] = "order.created"
	// EventPrefix starts the subject of each event of the service "orders".
	EventPrefix = "orders__microservice.ev."
	// EventStream holds those events.
	EventStream = "orders__microservice_ev-stream"
	// EventConsumer delivers them.
	EventConsumer = "orders__microservice_ev-consumer"
	// DLQStream holds the dead letters of that service.
	DLQStream = "orders__microservice_dlq-stream"
)

// Publish sends events with the given IDs through m to the orders service.
func (w *World) Publish(m *jetstream.Module, ids ...int) {
	w.T.Helper()
	for _, id := range ids {
		_, err := OrderCreated.Publish(w.T.Context(), m.Target("orders"), Order{id})
		require.NoError(w.T, err)
	}
}

// BulkSender provisions the orders queue, with nobody consuming, and returns a
// running sender to it.
func BulkSender(w *World, yaml string, middleware ...jetstream.Middleware) jetstream.Target {
	owner := w.Module(yaml)
	OrderCreated.Handle(owner, new(Recorder[Order]).Handle)
	require.NoError(w.T, owner.Start(w.T.Context()))
	require.NoError(w.T, owner.Stop(w.T.Context()))
	sender := w.Module("name: gateway")
	for _, mw := range middleware {
		sender.Use(mw)
	}
	w.Start(sender)
	return sender.Target("orders")
}

// ExhaustUnheard lets the server give up on a message while no service listens.
func (w *World) ExhaustUnheard() {
	w.T.Helper()
	consumer, err := w.JS.Consumer(w.T.Context(), EventStream, EventConsumer)
	require.NoError(w.T, err)
	Eventually(w.T, "the server gives up on the message", func() bool {
		_, err := consumer.Next(natsjs.FetchMaxWait(50 * time.Millisecond)) // some versions wait for a pull
		require.Error(w.T, err)
		return w.Consumer(EventStream, EventConsumer).NumAckPending == 0
	})
}
