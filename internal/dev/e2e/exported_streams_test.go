package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/natsconf"
)

const exportedPrice jetstream.Broadcast[int] = "price"

func connectionOf(t *testing.T, m *jetstream.Module) provisioning.Connection {
	t.Helper()
	plan, err := m.Plan()
	require.NoError(t, err)
	return plan.Connections[0]
}

func TestAnExportedBroadcastStreamFreesItsOwnSpace(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const config = "name: %s\nprovisioning: {management: manual, strict: true}\nbroadcast: {stream: {max_msgs: 5}}"
	var prompt, late recorder[int]
	orders, billing := w.module(fmt.Sprintf(config, "orders")), w.module(fmt.Sprintf(config, "billing"))
	exportedPrice.Handle(orders, prompt.handle)
	exportedPrice.Handle(billing, late.handle)
	both := connectionOf(t, orders)
	both.Streams = append(both.Streams, connectionOf(t, billing).Streams...)
	w.applyExport(both)
	w.Start(orders)
	publish := func(n int) error {
		_, err := exportedPrice.Publish(t.Context(), orders.Target("orders"), n)
		return err
	}

	for n := range 5 {
		require.NoError(t, publish(n))
	}
	prompt.await(t, 5)
	require.ErrorIs(t, publish(5), jetstream.ErrStreamFull, "billing has yet to start, and needs all five")

	w.Start(billing)
	for n := 5; n < 20; n++ {
		eventually(t, "the stream is empty", func() bool { return w.stream("broadcast-stream").State.Msgs == 0 })
		require.NoError(t, publish(n))
	}
	late.await(t, 20)
	assert.ElementsMatch(t, upTo(20), late.data())
}

func upTo(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, i)
	}
	return numbers
}

func TestTheExportAppliesOverAnEarlierOneAndKeepsWhatIsUnhandled(t *testing.T) {
	t.Parallel()
	t.Run("on a cluster, while it grows to three replicas", func(t *testing.T) {
		t.Parallel()
		w := newCluster(t)
		w.upgradeExport()
		assert.Equal(t, 3, w.stream(eventStream).Config.Replicas)
	})
	t.Run("on one server", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t)
		w.upgradeExport()
		stream, err := w.js.Stream(t.Context(), "broadcast-stream")
		require.NoError(t, err)
		held := func() map[string]uint64 {
			info, err := stream.Info(t.Context(), natsjs.WithSubjectFilter(">"))
			require.NoError(t, err)
			return info.State.Subjects
		}
		eventually(t, "the handled broadcasts are gone", func() bool { return held()["broadcast.price"] == 0 })

		// The server keeps what no consumer matched before the change, so the manual
		// has it purged once. It keeps no such message that comes later.
		lastBefore := stream.CachedInfo().State.LastSeq
		w.publishRaw("broadcast.unheard", "0", nil)
		require.NoError(t, stream.Purge(t.Context(), natsjs.WithPurgeSequence(lastBefore+1)))
		assert.Empty(t, held())
	})
}

// upgradeExport applies the export of e6327ee, fills its streams, applies today's
// export over it, and has a bind-only service handle all that was waiting.
func (w *world) upgradeExport() {
	t, ctx := w.t, w.t.Context()
	earlier, err := os.ReadFile("../upgrade/testdata/orders.nats.json")
	require.NoError(t, err)
	w.createOrUpdate(earlier)
	for n := range 6 {
		w.publishRaw("broadcast.price", fmt.Sprint(n), nil)
		w.publishRaw("broadcast.unheard", fmt.Sprint(n), nil)
		w.publishRaw(eventPrefix+"placed", fmt.Sprint(n), nil)
		w.publishRaw("orders__microservice.ordered.ledger", fmt.Sprint(n), nil)
	}
	consumer, err := w.js.Consumer(ctx, "broadcast-stream", "orders__microservice_broadcast-consumer")
	require.NoError(t, err)
	for range 2 {
		msg, err := consumer.Next()
		require.NoError(t, err)
		require.NoError(t, msg.DoubleAck(ctx))
	}

	var events, prices, entries recorder[int]
	config := "provisioning: {management: manual, strict: true}\ndlq: {}\n"
	if w.minor() < 12 { // which cannot change max_consumers
		config += "broadcast: {stream: {max_consumers: 200}}\nordered: {stream: {max_consumers: 100}}"
	}
	m := w.module(config)
	jetstream.Event[int]("placed").Handle(m, events.handle)
	exportedPrice.Handle(m, prices.handle)
	jetstream.Ordered[int]("ledger").Handle(m, entries.handle)
	var today bytes.Buffer
	require.NoError(t, natsconf.Export(&today, iac.WithReplicas(connectionOf(t, m), len(w.nodes))))
	w.createOrUpdate(today.Bytes())

	w.Start(m)
	events.await(t, 6)
	prices.await(t, 4)
	entries.await(t, 6)
	assert.ElementsMatch(t, upTo(6), events.data())
	assert.ElementsMatch(t, []int{2, 3, 4, 5}, prices.data())
	assert.Equal(t, upTo(6), entries.data())
}

// createOrUpdate applies the nats export, and changes in place what exists.
func (w *world) createOrUpdate(export []byte) {
	var all struct {
		Streams   []natsjs.StreamConfig
		Consumers []natsjs.ConsumerInfo
	}
	require.NoError(w.t, json.Unmarshal(export, &all))
	for _, config := range all.Streams {
		_, err := w.js.CreateOrUpdateStream(w.t.Context(), config)
		require.NoError(w.t, err, config.Name)
	}
	for _, info := range all.Consumers {
		_, err := w.js.CreateOrUpdateConsumer(w.t.Context(), info.Stream, info.Config)
		require.NoError(w.t, err, info.Config.Durable)
	}
}
