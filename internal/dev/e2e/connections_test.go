package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

// twoConnections gives the connections "main" and "other"; extra is the latter's.
func twoConnections(main, other, extra string) string {
	return fmt.Sprintf("default_connection: main\nconnections:\n  main: {servers: [%q]}\n  other: {servers: [%q], %s}\n",
		main, other, strings.ReplaceAll(strings.TrimSpace(extra), "\n", ", "))
}

func (w *world) moduleOnBothConnections(yaml string) (m *jetstream.Module, onMain, onOther *recorder[order]) {
	w.t.Helper()
	m, onMain, onOther = w.module(yaml), new(recorder[order]), new(recorder[order])
	orderCreated.Handle(m, onMain.handle)
	orderCreated.Handle(m, onOther.handle, jetstream.OnConnection("other"))
	return m, onMain, onOther
}

func publishViaOther(t *testing.T, m *jetstream.Module, id int) error {
	_, err := orderCreated.Publish(t.Context(), m.Target("orders").Via("other"), order{id})
	return err
}

func TestManualConnectionWorksBesideAnAutoOne(t *testing.T) {
	t.Parallel()
	w, other := newWorld(t), newWorld(t)
	m, onMain, onOther := w.moduleOnBothConnections(twoConnections(w.URL(), other.URL(), bindOnly))
	err := m.Start(t.Context())
	require.ErrorContains(t, err, "stream-missing")
	assert.ErrorContains(t, err, "other")
	assert.Zero(t, w.streamCount(), "a doomed boot creates nothing on any connection")

	other.platformFits()
	w.Start(m)
	w.publish(m, 1)
	require.NoError(t, publishViaOther(t, m, 2))
	first, second := onMain.await(t, 1)[0], onOther.await(t, 1)[0]
	assert.Equal(t, []any{1, "main", eventStream}, []any{first.Data.ID, first.Connection, first.Stream})
	assert.Equal(t, []any{2, "other", "ORDERS"}, []any{second.Data.ID, second.Connection, second.Stream})
	assert.Equal(t, 2, other.streamCount())

	other.nodes[0].Stop()
	eventually(t, "a critical connection's loss shows", func() bool { return !m.Health().Ready })
	assert.False(t, m.Health().Degraded)
	require.NoError(t, other.nodes[0].Start())
	eventually(t, "it is ready again", func() bool { return m.Health().Ready })
}

func TestTargetChoosesItsConnection(t *testing.T) {
	t.Parallel()
	w, other := newWorld(t), newWorld(t)
	other.startDoubler("")
	orders := w.ordersAsCalled(twoConnections(w.URL(), other.URL(), "") + "targets: {orders: {connection: other}}")
	assertDoubles(t, orders, 1)
	_, err := patientCall(t, doubleCommand, orders.Via("main"), 1)
	assert.ErrorIs(t, err, jetstream.ErrNoResponder)
	_, err = patientCall(t, doubleCommand, orders.Via("unknown"), 1)
	assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)
}

func TestNonCriticalConnectionComesAndGoes(t *testing.T) {
	t.Parallel()
	w, other := newWorld(t), newWorld(t)
	other.nodes[0].Stop()
	m, onMain, onOther := w.moduleOnBothConnections(twoConnections(w.URL(), other.URL(), "critical: false"))
	awaitDegraded := func(degraded bool) {
		eventually(t, fmt.Sprint("degraded is ", degraded), func() bool {
			h := m.Health()
			require.True(t, h.Ready)
			return h.Degraded == degraded
		})
	}
	w.Start(m)
	awaitDegraded(true)
	assert.ErrorIs(t, publishViaOther(t, m, 1), jetstream.ErrDisconnected)
	require.NoError(t, m.Stop(t.Context()))

	w.Start(m)
	for id := range 2 {
		awaitDegraded(true)
		w.publish(m, id)
		onMain.await(t, id+1)
		require.NoError(t, other.nodes[0].Start())
		awaitDegraded(false)
		require.NoError(t, publishViaOther(t, m, id))
		onOther.await(t, id+1)
		other.WaitDrained(m)
		other.nodes[0].Stop()
	}
	awaitDegraded(true)
}

func TestNonCriticalConnectionWaitsForItsInfrastructure(t *testing.T) {
	t.Parallel()
	w, other := newWorld(t), newWorld(t)
	m, _, onOther := w.moduleOnBothConnections(twoConnections(w.URL(), other.URL(), bindOnly+"critical: false"))
	w.Start(m)
	eventually(t, "health names the fault", func() bool { return strings.Contains(m.Health().Connections[1].Reason, "stream-missing") })
	other.platformFits()
	eventually(t, "it is no longer degraded", func() bool { return !m.Health().Degraded })
	require.NoError(t, publishViaOther(t, m, 1))
	onOther.await(t, 1)
}

func TestPublisherOnlyConnectionProvisionsAndConsumesNothing(t *testing.T) {
	t.Parallel()
	w, other := newWorld(t), newWorld(t)
	m, _, ignored := w.moduleOnBothConnections(twoConnections(w.URL(), other.URL(), "publisher_only: true"))
	doubleCommand.Handle(m, doubleIt, jetstream.OnConnection("other"))
	w.Start(m)
	assert.Zero(t, other.streamCount())
	assert.Empty(t, m.Health().Connections[1].Loops)
	_, err := patientCall(t, doubleCommand, m.Target("orders").Via("other"), 1)
	assert.ErrorIs(t, err, jetstream.ErrNoResponder)

	var got recorder[order]
	receiver := other.module("")
	orderCreated.Handle(receiver, got.handle)
	other.Start(receiver)
	require.NoError(t, publishViaOther(t, m, 1))
	got.await(t, 1)
	assert.Empty(t, ignored.all())
}

func TestHandlerCanSendOnAnotherConnectionDuringStop(t *testing.T) {
	t.Parallel()
	w, other := newWorld(t), newWorld(t)
	other.startDoubler("")
	m := w.module(twoConnections(w.URL(), other.URL(), ""))
	entered, release := make(chan struct{}), make(chan struct{})
	orderCreated.Handle(m, func(context.Context, *jetstream.Message[order]) error {
		close(entered)
		<-release
		assertDoubles(t, m.Target("orders").Via("other"), 1)
		return nil
	})
	w.Start(m)
	w.publish(m, 1)
	receive(t, entered)
	stopped := make(chan error)
	go func() { stopped <- m.Stop(t.Context()) }()
	eventually(t, "it is stopping", func() bool { return m.Health().State == jetstream.Stopping })
	close(release)
	assert.NoError(t, receive(t, stopped))
}

func TestConnectionsToOneClusterAreCaught(t *testing.T) {
	t.Parallel()
	w := newCluster(t)
	first, second := w.nodes[0].URL(), w.nodes[1].URL()
	_, err := jetstream.NewModule(w.config(twoConnections(first, first, "")))
	assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)

	w.platformFits()
	for name, yaml := range map[string]string{
		"one node by two names": twoConnections(first, strings.Replace(first, "127.0.0.1", "localhost", 1), ""),
		"two nodes, auto":       twoConnections(first, second, ""),
		"two nodes, manual":     twoConnections(first, second, "") + bindOnly,
		"two nodes, mixed":      twoConnections(first, second, bindOnly),
	} {
		m, _, _ := w.moduleOnBothConnections(yaml)
		assert.ErrorContains(t, m.Start(t.Context()), "same-cluster", name)
		require.NoError(t, m.Stop(t.Context()))
	}
	assert.Equal(t, 2, w.streamCount(), "only the platform's")
}

func TestManualConnectionsToNodesThatDoNotAdvertiseAreCaught(t *testing.T) {
	t.Parallel()
	dir, route := t.TempDir(), []int{testbed.FreePort(), testbed.FreePort()}
	var nodes []*testbed.Node
	for i := range route {
		node, err := testbed.NewNode(dir, fmt.Sprint("n", i), fmt.Sprintf(
			"cluster { name: test, no_advertise: true, listen: 127.0.0.1:%d, routes: [nats://127.0.0.1:%d] }", route[i], route[1-i]))
		require.NoError(t, err)
		nodes = append(nodes, node)
	}
	w := startWorld(t, nodes...)
	w.platformFits()
	m, _, _ := w.moduleOnBothConnections(twoConnections(nodes[0].URL(), nodes[1].URL(), "") + bindOnly)
	assert.ErrorContains(t, m.Start(t.Context()), "same-cluster")
	assert.NoError(t, m.Stop(t.Context()))
}

func TestNonCriticalDuplicateKeepsNoOtherConnectionDown(t *testing.T) {
	t.Parallel()
	w, third := newWorld(t), newWorld(t)
	third.nodes[0].Stop()
	m, _, _ := w.moduleOnBothConnections(twoConnections(w.URL(), strings.Replace(w.URL(), "127.0.0.1", "localhost", 1), "critical: false") +
		fmt.Sprintf("  third: {servers: [%q], critical: false}", third.URL()))
	w.Start(m)
	eventually(t, "the duplicate is caught", func() bool { return strings.Contains(m.Health().Connections[1].Reason, "same-cluster") })
	require.NoError(t, third.nodes[0].Start())
	eventually(t, "the third is ready", func() bool { return m.Health().Connections[2].Ready })
	assert.False(t, m.Health().Connections[1].Ready)
}
