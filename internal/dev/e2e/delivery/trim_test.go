package delivery_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/status"
)

const (
	trimmedBroadcasts = "broadcast-stream"
	trimmedLedger     = "orders__microservice_ordered-stream"
)

// awaitWarning returns the first loop's Warning once the connection has one of that cause.
func awaitWarning(t *testing.T, m *jetstream.Module, cause string) string {
	t.Helper()
	var h jetstream.Health
	e2e.Eventually(t, "health warns of "+cause, func() bool {
		h = m.Health()
		return slices.ContainsFunc(h.Connections[0].Warnings, func(w jetstream.Warning) bool { return w.Cause == cause })
	})
	assert.True(t, h.Ready && h.Degraded)
	return h.Connections[0].Loops[0].Warning
}

// The test is not parallel: it is about how promptly the trimming gets its turn.
func TestConsumersThatKeepUpNeverCauseARefusal(t *testing.T) {
	w := e2e.NewWorld(t)
	const limit, total = 2000, 6 * 2000
	var handled [2]atomic.Int64
	var m *jetstream.Module
	for replica := range 4 {
		service := replica % 2
		m = listenToPrices(w, fmt.Sprintf("{name: s%d, broadcast: {stream: {max_msgs: %d}}}", service, limit),
			func(context.Context, *jetstream.Message[int]) error {
				handled[service].Add(1)
				return nil
			})
	}
	_, err := w.JS.CreateConsumer(t.Context(), trimmedBroadcasts, natsjs.ConsumerConfig{Durable: "idle", FilterSubject: "broadcast.never"})
	require.NoError(t, err)
	began := time.Now()
	for price := range total {
		broadcastPrices(w, m, price)
	}
	t.Logf("%.0f broadcasts a second", total/time.Since(began).Seconds())
	e2e.Eventually(t, "both services have handled them all", func() bool { return handled[0].Load() == total && handled[1].Load() == total })
	assert.Greater(t, w.Stream(trimmedBroadcasts).State.Msgs, uint64(limit/3), "what fits stays for keep")
}

func TestAFullLogRefusesAndNamesWhoHoldsItBack(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var returning e2e.Recorder[int]
	const small = "broadcast: {stream: {max_msgs: 20}}"
	m := listenToPrices(w, small, new(e2e.Recorder[int]).Handle)
	away := listenToPrices(w, "name: away\n"+small, returning.Handle)
	require.NoError(t, away.Stop(t.Context()))
	broadcastPrices(w, m, e2e.IDsUpTo(20)...)

	warning := awaitWarning(t, m, "nearly-full")
	assert.Contains(t, warning, "nats consumer rm broadcast-stream away__microservice_broadcast-consumer")
	_, err := priceBroadcast.Publish(t.Context(), m.Target("orders"), 21)
	require.ErrorIs(t, err, jetstream.ErrStreamFull)

	w.Start(away)
	returning.Await(t, 20)
	assert.ElementsMatch(t, e2e.IDsUpTo(20), returning.Data())
	e2e.Eventually(t, "there is room again", func() bool { return w.Stream(trimmedBroadcasts).State.Msgs <= 15 })
	broadcastPrices(w, m, 21)
}

func TestHandledBroadcastsGoAfterKeep(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := listenToPrices(w, "broadcast: {keep: 1s, stream: {max_msgs: 100}}", new(e2e.Recorder[int]).Handle)
	began := time.Now()
	broadcastPrices(w, m, 1, 2, 3)
	e2e.Eventually(t, "they are trimmed", func() bool { return w.Stream(trimmedBroadcasts).State.Msgs == 0 })
	assert.Greater(t, time.Since(began), time.Second)
}

func TestALogThatMayNotBePurgedSaysSo(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, e2e.LoginLimitedTo(`publish: {deny: "$JS.API.STREAM.PURGE.*"}`))
	m := w.Module("broadcast: {stream: {max_msgs: 10}}", e2e.AsLimitedUser)
	priceBroadcast.Handle(m, new(e2e.Recorder[int]).Handle)
	w.Start(m)
	broadcastPrices(w, m, e2e.IDsUpTo(8)...)
	assert.Contains(t, awaitWarning(t, m, "untrimmed"), "$JS.API.STREAM.PURGE.broadcast-stream")
}

func TestAnOfflineConsumerStopsTheTrimming(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	m := listenToPrices(w, "broadcast: {stream: {max_msgs: 10, num_replicas: 3}}", new(e2e.Recorder[int]).Handle)
	single, err := w.JS.CreateConsumer(t.Context(), trimmedBroadcasts, natsjs.ConsumerConfig{Durable: "single", Replicas: 1})
	require.NoError(t, err)
	broadcastPrices(w, m, e2e.IDsUpTo(9)...)
	for _, node := range w.Nodes {
		if node.Name == single.CachedInfo().Cluster.Leader {
			node.Stop()
		}
	}
	e2e.Eventually(t, "health names the consumer that does not answer", func() bool {
		return slices.ContainsFunc(m.Health().Connections[0].Warnings, func(w jetstream.Warning) bool {
			return w.Cause == "untrimmed" && strings.Contains(w.Text, "single")
		})
	})
	assert.EqualValues(t, 9, w.Stream(trimmedBroadcasts).State.Msgs)

	e2e.Eventually(t, "status shows it beside the one that answers", func() bool {
		report, err := status.Read(t.Context(), w.Conn(), status.Options{Streams: []string{trimmedBroadcasts}})
		if err != nil || len(report.Streams[0].Consumers) != 2 {
			return false
		}
		consumers := report.Streams[0].Consumers
		return consumers[0].State == status.OK && assert.ObjectsAreEqual(status.Consumer{Name: "single", State: status.Unavailable}, consumers[1])
	})
}

func TestAnOrderedLogKeepsWhatAPausedReplicaHasNotHandled(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	const limit = 1500
	config := fmt.Sprintf("ordered: {stream: {max_msgs: %d}, consumer: {deliver_policy: last, inactive_threshold: 2s}}", limit)
	var valve jetstream.Valve
	var quick, slow e2e.Recorder[string]
	m, paused := w.Module(config), w.Module(config)
	e2e.Ledger.Handle(m, quick.Handle)
	e2e.Ledger.Handle(paused, slow.Handle, jetstream.WithValve(&valve))
	w.Start(m)
	w.Start(paused)
	var sent []string
	send := func(n int) {
		for range n {
			sent = append(sent, fmt.Sprint(len(sent)))
			_, err := e2e.Ledger.Publish(t.Context(), m.Target("orders"), sent[len(sent)-1])
			require.NoError(t, err)
		}
	}

	valve.Pause()
	send(limit)
	e2e.HoldsFor(t, 4*time.Second, "the paused replica's consumer outlives its threshold, and holds the log", func() bool {
		state := w.Stream(trimmedLedger).State
		return state.Consumers == 2 && state.Msgs == limit
	})
	valve.Resume()
	e2e.Eventually(t, "it is trimmed", func() bool { return w.Stream(trimmedLedger).State.Msgs < limit })
	send(1)
	slow.Await(t, len(sent))
	assert.Equal(t, sent, slow.Data())
}
