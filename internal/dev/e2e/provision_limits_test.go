package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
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
func (w *world) subscriber(yaml string) *jetstream.Module {
	m := w.module(yaml)
	orderCreated.Handle(m, new(recorder[order]).handle, jetstream.WithMeta("meta"))
	jetstream.Broadcast[int]("price").Handle(m, new(recorder[int]).handle)
	jetstream.Ordered[int]("entry").Handle(m, new(recorder[int]).handle)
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
			w := newWorld(t, c.server)
			m := w.subscriber(c.service)
			w.Start(m)
			assert.Empty(t, m.Health().Connections[0].Findings)
			assert.Equal(t, c.ackPending, w.consumer(eventStream, eventConsumer).Config.MaxAckPending)
			w.publish(m, 1)
			w.WaitDrained(m)

			writes := w.watchWrites()
			w.provide(w.needsOfEveryKind("schedule: {management: manual}"))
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
			w := newWorld(t, limitedAccount(c.limits))
			m := w.subscriber(c.service)
			report, err := m.Check(t.Context())
			require.NoError(t, err)
			assert.ErrorContains(t, report.Err(), c.want)
			assert.ErrorContains(t, m.Start(t.Context()), "limit-exceeded")
			assert.Zero(t, w.streamCount())
		})
	}
}

func TestAClusterGivesThreeReplicasOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	// Each service below would reserve 768 MiB for one replica of its two streams.
	w := newCluster(t, limitedAccount("max_file: 3584MB"))
	replicas := func(service string) []int {
		return []int{w.stream(service + "__microservice_ev-stream").Config.Replicas, w.stream(service + "__microservice_dlq-stream").Config.Replicas}
	}
	first, _ := w.serviceFor("name: first", orderCreated)
	w.Start(first)
	assert.Equal(t, []int{3, 3}, replicas("first"))
	assert.Empty(t, first.Health().Connections[0].Findings)

	for range 2 {
		second, _ := w.serviceFor("name: second", orderCreated)
		w.Start(second)
		assert.Equal(t, []int{2, 1}, replicas("second"))
		findings := findingsWith(second, "few-replicas")
		require.Len(t, findings, 2)
		assert.Contains(t, findings[0], "the account has")
	}
	assert.ErrorContains(t, w.bootOnce("name: third", orderCreated), "the account has 0 B left", "every replica counts")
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
	w := startWorld(t, nodes[:2]...)
	w.createAsFirstRelease()
	for _, service := range []string{"orders", "fresh"} {
		m, _ := w.serviceFor("name: "+service, orderCreated)
		w.Start(m)
		assert.Equal(t, 2, w.stream(service+"__microservice_ev-stream").Config.Replicas)
		assert.Contains(t, strings.Join(findingsWith(m, "few-replicas"), ""), "no suitable peers")
	}
}

func TestAServiceBootsOnTheLastHAAsset(t *testing.T) {
	t.Parallel()
	w := newCluster(t, limitedServer("max_ha_assets: 3"))
	w.needs(15) // older servers count these assets late, if at all
	require.NoError(t, w.bootOnce("name: first\ndlq: false", orderCreated))
	m, handled := w.serviceFor("", orderCreated)
	w.Start(m)
	assert.Equal(t, 1, w.stream(eventStream).Config.Replicas, "its consumer would have been the fourth")
	assert.NotEmpty(t, findingsWith(m, "few-replicas"))
	w.publish(m, 1)
	handled.await(t, 1)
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
	hub := startWorld(t, nodes...)
	leaf := newWorld(t, fmt.Sprintf(store+`leafnodes { remotes: [{url: "nats://127.0.0.1:%d"}] }`, "edge", port))
	edgeViaHub, err := natsjs.NewWithDomain(hub.Conn(), "edge")
	require.NoError(t, err)
	hubViaEdge, err := natsjs.NewWithDomain(leaf.Conn(), "hub")
	require.NoError(t, err)
	eventually(t, "the leaf is linked", func() bool {
		_, there := edgeViaHub.AccountInfo(t.Context())
		_, back := hubViaEdge.AccountInfo(t.Context())
		return there == nil && back == nil
	})

	require.NoError(t, leaf.bootOnce("domain: hub\nprovisioning: {strict: true}", orderCreated))
	assert.Equal(t, 3, hub.stream(eventStream).Config.Replicas)
	for range 2 { // the other way round, a single server is no cause for a finding
		require.NoError(t, hub.bootOnce("name: kiosk\ndomain: edge\nprovisioning: {strict: true}", orderCreated))
	}
	assert.Equal(t, 1, leaf.stream("kiosk__microservice_ev-stream").Config.Replicas)
}

func TestNoUpdateDeletesWhatIsStillNeeded(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provide(w.needsOfEveryKind(storedCalls))
	subjects := map[string]string{
		"events": eventPrefix + "order.created", "rpc": "orders__microservice.cmd.quote",
		"ordered": "orders__microservice.ordered.entry", "dlq": dlqStream,
	}
	for _, subject := range subjects {
		for range 5 {
			w.publishRaw(subject, "1", nil)
		}
	}
	eventually(t, "they have aged", func() bool {
		info := w.stream(dlqStream)
		return info.TimeStamp.Sub(info.State.LastTime) > 200*time.Millisecond
	})
	writes := w.watchWrites()
	for key := range subjects {
		for _, lower := range []string{"max_msgs: 4", "max_bytes: 100", "max_msgs_per_subject: 4", "max_age: 100ms", "max_age: 100ms, storage: memory"} {
			yaml := fmt.Sprintf("provisioning: {allow_destructive_migration: true}\n%s: {stream: {%s}}", key, lower)
			yaml = strings.Replace(yaml, "rpc: {", "rpc: {mode: jetstream, ", 1)
			_, err := provisioning.Apply(t.Context(), w.Conn(), w.needsOfEveryKind(yaml))
			assert.ErrorContains(t, err, "would delete messages that are still needed", yaml)
		}
	}
	assert.ErrorContains(t, w.bootOnce("events: {stream: {max_msgs_per_subject: 4}}", orderCreated), "leave events.stream.max_msgs_per_subject as it was")
	assert.Empty(t, writes())

	w.publishRaw(eventPrefix+"other", "1", nil)
	w.publishRaw(eventPrefix+"other", "1", nil)
	w.provide(w.needsOfEveryKind("events: {stream: {max_msgs_per_subject: 5, max_msgs: 7, max_age: 1h}}"))
	assert.EqualValues(t, 7, w.stream(eventStream).State.Msgs, "limits that they just fit")
}

func TestAnUpdateMayDeleteOnlyWhatALogsConsumersHaveHandled(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const log = "events: {subject_prefix: ext, stream: {retention: %s, max_msgs: %d}}"
	m, _ := w.serviceFor(fmt.Sprintf(log, "limits", 100), "a")
	w.Start(m)
	for _, subject := range []string{"ext.a", "ext.a", "ext.a", "ext.a"} {
		w.publishRaw(subject, "{}", nil)
	}
	w.WaitDrained(m)
	require.NoError(t, m.Stop(t.Context()))
	for _, subject := range []string{"ext.a", "ext.b", "ext.a"} {
		w.publishRaw(subject, "{}", nil)
	}

	assert.ErrorContains(t, w.bootOnce(fmt.Sprintf(log, "interest", 100), "a"), "that no consumer receives")
	assert.ErrorContains(t, w.bootOnce(fmt.Sprintf(log, "limits", 2), "a"), "3 held")
	next, handled := w.serviceFor(fmt.Sprintf(log, "limits", 3), "a")
	w.Start(next)
	handled.await(t, 2)
}
