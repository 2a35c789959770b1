package network_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

// twoConnections gives the connections "main" and "other"; extra is the latter's.
func twoConnections(main, other, extra string) string {
	return fmt.Sprintf("default_connection: main\nconnections:\n  main: {servers: [%q]}\n  other: {servers: [%q], %s}\n",
		main, other, strings.ReplaceAll(strings.TrimSpace(extra), "\n", ", "))
}

func moduleOnBothConnections(w *e2e.World, yaml string) (m *jetstream.Module, onMain, onOther *e2e.Recorder[e2e.Order]) {
	w.T.Helper()
	m, onMain, onOther = w.Module(yaml), new(e2e.Recorder[e2e.Order]), new(e2e.Recorder[e2e.Order])
	e2e.OrderCreated.Handle(m, onMain.Handle)
	e2e.OrderCreated.Handle(m, onOther.Handle, jetstream.OnConnection("other"))
	return m, onMain, onOther
}

func publishViaOther(t *testing.T, m *jetstream.Module, id int) error {
	_, err := e2e.OrderCreated.Publish(t.Context(), m.Target("orders").Via("other"), e2e.Order{ID: id})
	return err
}

func TestManualConnectionWorksBesideAnAutoOne(t *testing.T) {
	t.Parallel()
	w, other := e2e.NewWorld(t), e2e.NewWorld(t)
	m, onMain, onOther := moduleOnBothConnections(w, twoConnections(w.URL(), other.URL(), e2e.BindOnly))
	err := m.Start(t.Context())
	require.ErrorContains(t, err, "stream-missing")
	assert.ErrorContains(t, err, "other")
	assert.Zero(t, w.StreamCount(), "a doomed boot creates nothing on any connection")

	other.PlatformFits()
	w.Start(m)
	w.Publish(m, 1)
	require.NoError(t, publishViaOther(t, m, 2))
	first, second := onMain.Await(t, 1)[0], onOther.Await(t, 1)[0]
	assert.Equal(t, []any{1, "main", e2e.EventStream}, []any{first.Data.ID, first.Connection, first.Stream})
	assert.Equal(t, []any{2, "other", "ORDERS"}, []any{second.Data.ID, second.Connection, second.Stream})
	assert.Equal(t, 2, other.StreamCount())

	other.Nodes[0].Stop()
	e2e.Eventually(t, "a critical connection's loss shows", func() bool { return !m.Health().Ready })
	assert.False(t, m.Health().Degraded)
	require.NoError(t, other.Nodes[0].Start())
	e2e.Eventually(t, "it is ready again", func() bool { return m.Health().Ready })
}

func TestTargetChoosesItsConnection(t *testing.T) {
	t.Parallel()
	w, other := e2e.NewWorld(t), e2e.NewWorld(t)
	other.StartDoubler("")
	orders := w.OrdersAsCalled(twoConnections(w.URL(), other.URL(), "") + "targets: {orders: {connection: other}}")
	e2e.AssertDoubles(t, orders, 1)
	_, err := e2e.PatientCall(t, e2e.DoubleCommand, orders.Via("main"), 1)
	assert.ErrorIs(t, err, jetstream.ErrNoResponder)
	_, err = e2e.PatientCall(t, e2e.DoubleCommand, orders.Via("unknown"), 1)
	assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)
}

func TestNonCriticalConnectionComesAndGoes(t *testing.T) {
	t.Parallel()
	w, other := e2e.NewWorld(t), e2e.NewWorld(t)
	other.Nodes[0].Stop()
	m, onMain, onOther := moduleOnBothConnections(w, twoConnections(w.URL(), other.URL(), "critical: false"))
	awaitDegraded := func(degraded bool) {
		e2e.Eventually(t, fmt.Sprint("degraded is ", degraded), func() bool {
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
		w.Publish(m, id)
		onMain.Await(t, id+1)
		require.NoError(t, other.Nodes[0].Start())
		awaitDegraded(false)
		require.NoError(t, publishViaOther(t, m, id))
		onOther.Await(t, id+1)
		other.WaitDrained(m)
		other.Nodes[0].Stop()
	}
	awaitDegraded(true)
}

func TestNonCriticalConnectionWaitsForItsInfrastructure(t *testing.T) {
	t.Parallel()
	w, other := e2e.NewWorld(t), e2e.NewWorld(t)
	m, _, onOther := moduleOnBothConnections(w, twoConnections(w.URL(), other.URL(), e2e.BindOnly+"critical: false"))
	w.Start(m)
	e2e.Eventually(t, "health names the fault", func() bool { return strings.Contains(m.Health().Connections[1].Reason, "stream-missing") })
	other.PlatformFits()
	e2e.Eventually(t, "it is no longer degraded", func() bool { return !m.Health().Degraded })
	require.NoError(t, publishViaOther(t, m, 1))
	onOther.Await(t, 1)
}

func TestPublisherOnlyConnectionProvisionsAndConsumesNothing(t *testing.T) {
	t.Parallel()
	w, other := e2e.NewWorld(t), e2e.NewWorld(t)
	m, _, ignored := moduleOnBothConnections(w, twoConnections(w.URL(), other.URL(), "publisher_only: true"))
	e2e.DoubleCommand.Handle(m, e2e.DoubleIt, jetstream.OnConnection("other"))
	w.Start(m)
	assert.Zero(t, other.StreamCount())
	assert.Empty(t, m.Health().Connections[1].Loops)
	_, err := e2e.PatientCall(t, e2e.DoubleCommand, m.Target("orders").Via("other"), 1)
	assert.ErrorIs(t, err, jetstream.ErrNoResponder)

	var got e2e.Recorder[e2e.Order]
	receiver := other.Module("")
	e2e.OrderCreated.Handle(receiver, got.Handle)
	other.Start(receiver)
	require.NoError(t, publishViaOther(t, m, 1))
	got.Await(t, 1)
	assert.Empty(t, ignored.All())
}

func TestHandlerCanSendOnAnotherConnectionDuringStop(t *testing.T) {
	t.Parallel()
	w, other := e2e.NewWorld(t), e2e.NewWorld(t)
	other.StartDoubler("")
	m := w.Module(twoConnections(w.URL(), other.URL(), ""))
	entered, release := make(chan struct{}), make(chan struct{})
	e2e.OrderCreated.Handle(m, func(context.Context, *jetstream.Message[e2e.Order]) error {
		close(entered)
		<-release
		e2e.AssertDoubles(t, m.Target("orders").Via("other"), 1)
		return nil
	})
	w.Start(m)
	w.Publish(m, 1)
	e2e.Receive(t, entered)
	stopped := make(chan error)
	go func() { stopped <- m.Stop(t.Context()) }()
	e2e.Eventually(t, "it is stopping", func() bool { return m.Health().State == jetstream.Stopping })
	close(release)
	assert.NoError(t, e2e.Receive(t, stopped))
}

func TestConnectionsToOneClusterAreCaught(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	first, second := w.Nodes[0].URL(), w.Nodes[1].URL()
	_, err := jetstream.NewModule(w.ReadConfig(twoConnections(first, first, "")))
	assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)

	w.PlatformFits()
	for name, yaml := range map[string]string{
		"one node by two names": twoConnections(first, strings.Replace(first, "127.0.0.1", "localhost", 1), ""),
		"two nodes, auto":       twoConnections(first, second, ""),
		"two nodes, manual":     twoConnections(first, second, "") + e2e.BindOnly,
		"two nodes, mixed":      twoConnections(first, second, e2e.BindOnly),
	} {
		m, _, _ := moduleOnBothConnections(w, yaml)
		assert.ErrorContains(t, m.Start(t.Context()), "same-cluster", name)
		require.NoError(t, m.Stop(t.Context()))
	}
	assert.Equal(t, 2, w.StreamCount(), "only the platform's")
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
	w := e2e.StartWorld(t, nodes...)
	w.PlatformFits()
	m, _, _ := moduleOnBothConnections(w, twoConnections(nodes[0].URL(), nodes[1].URL(), "")+e2e.BindOnly)
	assert.ErrorContains(t, m.Start(t.Context()), "same-cluster")
	assert.NoError(t, m.Stop(t.Context()))
}

func TestNonCriticalDuplicateKeepsNoOtherConnectionDown(t *testing.T) {
	t.Parallel()
	w, third := e2e.NewWorld(t), e2e.NewWorld(t)
	third.Nodes[0].Stop()
	m, _, _ := moduleOnBothConnections(w, twoConnections(w.URL(), strings.Replace(w.URL(), "127.0.0.1", "localhost", 1), "critical: false")+
		fmt.Sprintf("  third: {servers: [%q], critical: false}", third.URL()))
	w.Start(m)
	e2e.Eventually(t, "the duplicate is caught", func() bool { return strings.Contains(m.Health().Connections[1].Reason, "same-cluster") })
	require.NoError(t, third.Nodes[0].Start())
	e2e.Eventually(t, "the third is ready", func() bool { return m.Health().Connections[2].Ready })
	assert.False(t, m.Health().Connections[1].Ready)
}
