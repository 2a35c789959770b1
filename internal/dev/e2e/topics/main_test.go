// These tests cover topics and their subscriptions.
package topics_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	placed   jetstream.Topic[int] = "orders.placed"
	paid     jetstream.Topic[int] = "orders.paid"
	anyOrder jetstream.Topic[int] = "orders.>"
	invoiced jetstream.Topic[int] = "erp.invoice.created"
)

func TestMain(m *testing.M) {
	e2e.Main(m, map[string]e2e.Role{"crash-on-retry": crashOnRetry})
}

// startPublisher starts the service that owns the stream "orders".
func startPublisher(w *e2e.World, yaml string) *jetstream.Module {
	w.T.Helper()
	m := w.Module(yaml)
	m.Publishes(placed, paid)
	w.Start(m)
	return m
}

// startSubscriber starts a service with one subscription, named "charge".
func startSubscriber(w *e2e.World, yaml string, topic jetstream.Topic[int]) (*jetstream.Module, *e2e.Recorder[int]) {
	w.T.Helper()
	m, got := w.Module(yaml), new(e2e.Recorder[int])
	topic.Subscribe(m, "charge", got.Handle)
	w.Start(m)
	return m, got
}

func publish(t *testing.T, m *jetstream.Module, topic jetstream.Topic[int], values ...int) {
	t.Helper()
	for _, value := range values {
		_, err := topic.Publish(t.Context(), m.Self(), value)
		require.NoError(t, err)
	}
}

// loopOf returns the health of the subscription with that name.
func loopOf(t *testing.T, m *jetstream.Module, name string) jetstream.LoopHealth {
	t.Helper()
	for _, loop := range m.Health().Connections[0].Loops {
		if loop.Subscription == name {
			return loop
		}
	}
	require.FailNow(t, "no such subscription", name)
	return jetstream.LoopHealth{}
}
