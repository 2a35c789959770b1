package ownership_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

// limitedAccount is a server's config. The user "blind" may not read the limits.
func limitedAccount(limits string) string {
	return fmt.Sprintf(`accounts {A {jetstream: {%s}, users: [{user: a, password: a},
		{user: blind, password: b, permissions: {publish: {deny: "$JS.API.INFO"}}}]}}
		no_auth_user: a`, limits)
}

func limitedServer(limits string) string {
	return fmt.Sprintf("jetstream {store_dir: $STORE, max_file: 1TB, limits: {%s}}", limits)
}

// subscriber has handlers that need an event stream, both logs, the DLQ and the registry.
func subscriber(w *e2e.World, yaml string) *jetstream.Module {
	m := w.Module(yaml)
	e2e.OrderCreated.Handle(m, new(e2e.Recorder[e2e.Order]).Handle, jetstream.WithMeta("meta"))
	jetstream.Broadcast[int]("price").Handle(m, new(e2e.Recorder[int]).Handle)
	jetstream.Ordered[int]("entry").Handle(m, new(e2e.Recorder[int]).Handle)
	return m
}

func findingsWith(m *jetstream.Module, code binder.Code) (texts []string) {
	for _, f := range m.Health().Connections[0].Findings {
		if f.Code == code {
			texts = append(texts, f.String())
		}
	}
	return texts
}

func TestDefaultsGiveWayToLimits(t *testing.T) {
	t.Parallel()
	account := limitedAccount("max_ack_pending: 1000, max_bytes_required: true, disk_max_stream_bytes: 100MB, max_consumers: 10")
	for name, c := range map[string]struct {
		server, service string
		ackPending      int
	}{
		"of the account":      {account, "", 1000},
		"that cannot be read": {account, "auth: {user: blind, password: b}", 1000},
		"of the server":       {limitedServer(`max_ack_pending: 1500, duplicate_window: "20s", max_request_batch: 8`), "", 1500},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t, c.server)
			m := subscriber(w, c.service)
			w.Start(m)
			assert.Empty(t, m.Health().Connections[0].Findings)
			assert.Equal(t, c.ackPending, w.Consumer(e2e.EventStream, e2e.EventConsumer).Config.MaxAckPending)
			w.Publish(m, 1)
			w.WaitDrained(m)

			writes := watchWrites(w)
			w.Provide(w.NeedsOfEveryKind("schedule: {management: manual}"))
			assert.Empty(t, writes(), "the second boot")
		})
	}
}

func TestCheckNamesTheKeyWhereNoDefaultCanGiveWay(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ limits, service, want string }{
		{"max_ack_pending: 10", "events: {consumer: {max_ack_pending: 11}}", "set events.consumer.max_ack_pending"},
		{"max_bytes_required: true", "dlq: {stream: {max_bytes: -1}}", "set dlq.stream.max_bytes"},
		{"max_bytes_required: true", "events: {stream: {discard: old, max_bytes: 0}}", "set events.stream.max_bytes"},
		{"disk_max_stream_bytes: 1GB", "ordered: {stream: {max_bytes: 2GiB}}", "set ordered.stream.max_bytes"},
		{"max_consumers: 10", "broadcast: {stream: {max_consumers: 11}}", "set broadcast.stream.max_consumers"},
		{"max_file: 1GB", "", "set ordered.stream.max_bytes"},
		{"max_streams: 4", "", "its max_streams is 4"},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t, limitedAccount(c.limits))
			m := subscriber(w, c.service)
			report, err := m.Check(t.Context())
			require.NoError(t, err)
			assert.ErrorContains(t, report.Err(), c.want)
			assert.ErrorContains(t, m.Start(t.Context()), "limit-exceeded")
			assert.Zero(t, w.StreamCount())
		})
	}
}

func TestAClusterGivesThreeReplicasOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	// Each service below would reserve 768 MiB for one replica of its two streams.
	w := e2e.NewCluster(t, limitedAccount("max_file: 3584MB"))
	replicas := func(service string) []int {
		return []int{w.Stream(service + "__microservice_ev-stream").Config.Replicas, w.Stream(service + "__microservice_dlq-stream").Config.Replicas}
	}
	first, _ := w.ServiceFor("name: first", e2e.OrderCreated)
	w.Start(first)
	assert.Equal(t, []int{3, 3}, replicas("first"))
	assert.Empty(t, first.Health().Connections[0].Findings)

	for range 2 {
		second, _ := w.ServiceFor("name: second", e2e.OrderCreated)
		w.Start(second)
		assert.Equal(t, []int{2, 1}, replicas("second"))
		findings := findingsWith(second, "few-replicas")
		require.Len(t, findings, 2)
		assert.Contains(t, findings[0], "the account has")
	}
	assert.ErrorContains(t, w.BootOnce("name: third", e2e.OrderCreated), "the account has 0 B left", "every replica counts")
}

func TestTwoServersGiveTwoReplicas(t *testing.T) {
	t.Parallel()
	nodes, err := testbed.NewCluster(t.TempDir(), "")
	require.NoError(t, err)
	ports := []int{testbed.FreePort(), testbed.FreePort()}
	for i, port := range ports {
		const pair = "cluster {name: pair, listen: 127.0.0.1:%d, routes: [nats://127.0.0.1:%d, nats://127.0.0.1:%d]}"
		require.NoError(t, nodes[i].Configure(fmt.Sprintf(pair, port, ports[0], ports[1])))
	}
	w := e2e.StartWorld(t, nodes[:2]...)
	createAsFirstRelease(w)
	for _, service := range []string{"orders", "fresh"} {
		m, _ := w.ServiceFor("name: "+service, e2e.OrderCreated)
		w.Start(m)
		assert.Equal(t, 2, w.Stream(service+"__microservice_ev-stream").Config.Replicas)
		assert.Contains(t, strings.Join(findingsWith(m, "few-replicas"), ""), "no suitable peers")
	}
}

func TestAServiceBootsOnTheLastHAAsset(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t, limitedServer("max_ha_assets: 3"))
	w.Needs(15) // older servers count these assets late, if at all
	require.NoError(t, w.BootOnce("name: first\ndlq: false", e2e.OrderCreated))
	m, handled := w.ServiceFor("", e2e.OrderCreated)
	w.Start(m)
	assert.Equal(t, 1, w.Stream(e2e.EventStream).Config.Replicas, "its consumer would have been the fourth")
	assert.NotEmpty(t, findingsWith(m, "few-replicas"))
	w.Publish(m, 1)
	handled.Await(t, 1)
}

func TestAClusterBehindALeafNodeGivesThreeReplicas(t *testing.T) {
	t.Parallel()
	port := testbed.FreePort()
	const store = "jetstream { store_dir: $STORE, max_file: 1TB, domain: %s }\n"
	nodes, err := testbed.NewCluster(t.TempDir(), "")
	require.NoError(t, err)
	routes := []int{testbed.FreePort(), testbed.FreePort(), testbed.FreePort()}
	for i, node := range nodes {
		config := fmt.Sprintf(store+"cluster {name: hub, listen: 127.0.0.1:%d, routes: [nats://127.0.0.1:%d, nats://127.0.0.1:%d, nats://127.0.0.1:%d]}\n",
			"hub", routes[i], routes[0], routes[1], routes[2])
		if i == 0 {
			config += fmt.Sprintf("leafnodes { listen: 127.0.0.1:%d }", port)
		}
		require.NoError(t, node.Configure(config))
	}
	hub := e2e.StartWorld(t, nodes...)
	leaf := e2e.NewWorld(t, fmt.Sprintf(store+`leafnodes { remotes: [{url: "nats://127.0.0.1:%d"}] }`, "edge", port))
	edgeViaHub, err := natsjs.NewWithDomain(hub.Conn(), "edge")
	require.NoError(t, err)
	hubViaEdge, err := natsjs.NewWithDomain(leaf.Conn(), "hub")
	require.NoError(t, err)
	e2e.Eventually(t, "the leaf is linked", func() bool {
		_, there := edgeViaHub.AccountInfo(t.Context())
		_, back := hubViaEdge.AccountInfo(t.Context())
		return there == nil && back == nil
	})

	require.NoError(t, leaf.BootOnce("domain: hub\nprovisioning: {strict: true}", e2e.OrderCreated))
	assert.Equal(t, 3, hub.Stream(e2e.EventStream).Config.Replicas)
	for range 2 { // the other way round, a single server is no cause for a finding
		require.NoError(t, hub.BootOnce("name: kiosk\ndomain: edge\nprovisioning: {strict: true}", e2e.OrderCreated))
	}
	assert.Equal(t, 1, leaf.Stream("kiosk__microservice_ev-stream").Config.Replicas)
}

func TestNoUpdateDeletesWhatIsStillNeeded(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Provide(w.NeedsOfEveryKind(storedCalls))
	subjects := map[string]string{
		"events": e2e.EventPrefix + "order.created", "rpc": "orders__microservice.cmd.quote",
		"ordered": "orders__microservice.ordered.entry", "dlq": e2e.DLQStream,
	}
	for _, subject := range subjects {
		for range 5 {
			w.PublishRaw(subject, "1", nil)
		}
	}
	e2e.Eventually(t, "they have aged", func() bool {
		info := w.Stream(e2e.DLQStream)
		return info.TimeStamp.Sub(info.State.LastTime) > 200*time.Millisecond
	})
	writes := watchWrites(w)
	for key := range subjects {
		for _, lower := range []string{"max_msgs: 4", "max_bytes: 100", "max_msgs_per_subject: 4", "max_age: 100ms", "max_age: 100ms, storage: memory"} {
			yaml := fmt.Sprintf("provisioning: {allow_destructive_migration: true}\n%s: {stream: {%s}}", key, lower)
			yaml = strings.Replace(yaml, "rpc: {", "rpc: {mode: jetstream, ", 1)
			_, err := provisioning.Apply(t.Context(), w.Conn(), w.NeedsOfEveryKind(yaml))
			assert.ErrorContains(t, err, "would delete messages that are still needed", yaml)
		}
	}
	assert.ErrorContains(t, w.BootOnce("events: {stream: {max_msgs_per_subject: 4}}", e2e.OrderCreated), "leave events.stream.max_msgs_per_subject as it was")
	assert.Empty(t, writes())

	w.PublishRaw(e2e.EventPrefix+"other", "1", nil)
	w.PublishRaw(e2e.EventPrefix+"other", "1", nil)
	w.Provide(w.NeedsOfEveryKind("events: {stream: {max_msgs_per_subject: 5, max_msgs: 7, max_age: 1h}}"))
	assert.EqualValues(t, 7, w.Stream(e2e.EventStream).State.Msgs, "limits that they just fit")
}

func TestAnUpdateMayDeleteOnlyWhatALogsConsumersHaveHandled(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	const log = "events: {subject_prefix: ext, stream: {retention: %s, max_msgs: %d}}"
	m, _ := w.ServiceFor(fmt.Sprintf(log, "limits", 100), "a")
	w.Start(m)
	for _, subject := range []string{"ext.a", "ext.a", "ext.a", "ext.a"} {
		w.PublishRaw(subject, "{}", nil)
	}
	w.WaitDrained(m)
	require.NoError(t, m.Stop(t.Context()))
	for _, subject := range []string{"ext.a", "ext.b", "ext.a"} {
		w.PublishRaw(subject, "{}", nil)
	}

	assert.ErrorContains(t, w.BootOnce(fmt.Sprintf(log, "interest", 100), "a"), "that no consumer receives")
	assert.ErrorContains(t, w.BootOnce(fmt.Sprintf(log, "limits", 2), "a"), "3 held")
	next, handled := w.ServiceFor(fmt.Sprintf(log, "limits", 3), "a")
	w.Start(next)
	handled.Await(t, 2)
}
