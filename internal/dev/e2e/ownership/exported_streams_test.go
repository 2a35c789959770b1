package ownership_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const exportedPrice jetstream.Broadcast[int] = "price"

func connectionOf(t *testing.T, m *jetstream.Module) plan.Connection {
	t.Helper()
	needs, err := m.Plan()
	require.NoError(t, err)
	return needs.Connections[0]
}

func TestAnExportedBroadcastStreamFreesItsOwnSpace(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	const config = "name: %s\nprovisioning: {management: manual, strict: true}\nbroadcast: {stream: {max_msgs: 5}}"
	var prompt, late e2e.Recorder[int]
	orders, billing := w.Module(fmt.Sprintf(config, "orders")), w.Module(fmt.Sprintf(config, "billing"))
	exportedPrice.Handle(orders, prompt.Handle)
	exportedPrice.Handle(billing, late.Handle)
	both := connectionOf(t, orders)
	both.Streams = append(both.Streams, connectionOf(t, billing).Streams...)
	both.Subscriptions = append(both.Subscriptions, connectionOf(t, billing).Subscriptions...)
	w.ApplyExport(both)
	w.Start(orders)
	publish := func(n int) error {
		_, err := exportedPrice.Publish(t.Context(), orders.Target("orders"), n)
		return err
	}

	for n := range 5 {
		require.NoError(t, publish(n))
	}
	prompt.Await(t, 5)
	require.ErrorIs(t, publish(5), jetstream.ErrStreamFull, "billing has yet to start, and needs all five")

	w.Start(billing)
	for n := 5; n < 20; n++ {
		e2e.Eventually(t, "the stream is empty", func() bool { return w.Stream("broadcast-stream").State.Msgs == 0 })
		require.NoError(t, publish(n))
	}
	late.Await(t, 20)
	assert.ElementsMatch(t, upTo(20), late.Data())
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
		w := e2e.NewCluster(t)
		upgradeExport(w)
		assert.Equal(t, 3, w.Stream(e2e.EventStream).Config.Replicas)
	})
	t.Run("on one server", func(t *testing.T) {
		t.Parallel()
		w := e2e.NewWorld(t)
		upgradeExport(w)
		stream, err := w.JS.Stream(t.Context(), "broadcast-stream")
		require.NoError(t, err)
		held := func() map[string]uint64 {
			info, err := stream.Info(t.Context(), natsjs.WithSubjectFilter(">"))
			require.NoError(t, err)
			return info.State.Subjects
		}
		e2e.Eventually(t, "the handled broadcasts are gone", func() bool { return held()["broadcast.price"] == 0 })

		// The server keeps what no consumer matched before the change, so the manual
		// has it purged once. It keeps no such message that comes later.
		lastBefore := stream.CachedInfo().State.LastSeq
		w.PublishRaw("broadcast.unheard", "0", nil)
		require.NoError(t, stream.Purge(t.Context(), natsjs.WithPurgeSequence(lastBefore+1)))
		assert.Empty(t, held())
	})
}

// upgradeExport applies the export of e6327ee, fills its streams, applies today's
// export over it, and has a bind-only service handle all that was waiting.
func upgradeExport(w *e2e.World) {
	t, ctx := w.T, w.T.Context()
	earlier, err := os.ReadFile("../../upgrade/testdata/orders.nats.json")
	require.NoError(t, err)
	createOrUpdate(w, earlier)
	for n := range 6 {
		w.PublishRaw("broadcast.price", fmt.Sprint(n), nil)
		w.PublishRaw("broadcast.unheard", fmt.Sprint(n), nil)
		w.PublishRaw(e2e.EventPrefix+"placed", fmt.Sprint(n), nil)
		w.PublishRaw("orders__microservice.ordered.ledger", fmt.Sprint(n), nil)
	}
	consumer, err := w.JS.Consumer(ctx, "broadcast-stream", "orders__microservice_broadcast-consumer")
	require.NoError(t, err)
	for range 2 {
		msg, err := consumer.Next()
		require.NoError(t, err)
		require.NoError(t, msg.DoubleAck(ctx))
	}

	var events, prices, entries e2e.Recorder[int]
	config := "provisioning: {management: manual, strict: true}\ndlq: {}\n"
	if w.Minor() < 12 { // which cannot change max_consumers
		config += "broadcast: {stream: {max_consumers: 200}}\nordered: {stream: {max_consumers: 100}}"
	}
	m := w.Module(config)
	jetstream.Event[int]("placed").Handle(m, events.Handle)
	exportedPrice.Handle(m, prices.Handle)
	jetstream.Ordered[int]("ledger").Handle(m, entries.Handle)
	var today bytes.Buffer
	require.NoError(t, natsconf.Export(&today, iac.WithReplicas(connectionOf(t, m), len(w.Nodes))))
	createOrUpdate(w, today.Bytes())

	w.Start(m)
	events.Await(t, 6)
	prices.Await(t, 4)
	entries.Await(t, 6)
	assert.ElementsMatch(t, upTo(6), events.Data())
	assert.ElementsMatch(t, []int{2, 3, 4, 5}, prices.Data())
	assert.Equal(t, upTo(6), entries.Data())
}

// createOrUpdate applies the nats export, and changes in place what exists.
func createOrUpdate(w *e2e.World, export []byte) {
	var all struct {
		Streams   []natsjs.StreamConfig
		Consumers []natsjs.ConsumerInfo
	}
	require.NoError(w.T, json.Unmarshal(export, &all))
	for _, config := range all.Streams {
		_, err := w.JS.CreateOrUpdateStream(w.T.Context(), config)
		require.NoError(w.T, err, config.Name)
	}
	for _, info := range all.Consumers {
		_, err := w.JS.CreateOrUpdateConsumer(w.T.Context(), info.Stream, info.Config)
		require.NoError(w.T, err, info.Config.Durable)
	}
}
