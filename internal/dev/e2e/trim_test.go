package e2e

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
	eventually(t, "health warns of "+cause, func() bool {
		h = m.Health()
		return slices.ContainsFunc(h.Connections[0].Warnings, func(w jetstream.Warning) bool { return w.Cause == cause })
	})
	assert.True(t, h.Ready && h.Degraded)
	return h.Connections[0].Loops[0].Warning
}

// The test is not parallel: it is about how promptly the trimming gets its turn.
func TestConsumersThatKeepUpNeverCauseARefusal(t *testing.T) {
	w := newWorld(t)
	const limit, total = 2000, 6 * 2000
	var handled [2]atomic.Int64
	var m *jetstream.Module
	for replica := range 4 {
		service := replica % 2
		m = w.listenToPrices(fmt.Sprintf("{name: s%d, broadcast: {stream: {max_msgs: %d}}}", service, limit),
			func(context.Context, *jetstream.Message[int]) error {
				handled[service].Add(1)
				return nil
			})
	}
	_, err := w.js.CreateConsumer(t.Context(), trimmedBroadcasts, natsjs.ConsumerConfig{Durable: "idle", FilterSubject: "broadcast.never"})
	require.NoError(t, err)
	began := time.Now()
	for price := range total {
		w.broadcastPrices(m, price)
	}
	t.Logf("%.0f broadcasts a second", total/time.Since(began).Seconds())
	eventually(t, "both services have handled them all", func() bool { return handled[0].Load() == total && handled[1].Load() == total })
	assert.Greater(t, w.stream(trimmedBroadcasts).State.Msgs, uint64(limit/3), "what fits stays for keep")
}

func TestAFullLogRefusesAndNamesWhoHoldsItBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var returning recorder[int]
	const small = "broadcast: {stream: {max_msgs: 20}}"
	m := w.listenToPrices(small, new(recorder[int]).handle)
	away := w.listenToPrices("name: away\n"+small, returning.handle)
	require.NoError(t, away.Stop(t.Context()))
	w.broadcastPrices(m, idsUpTo(20)...)

	warning := awaitWarning(t, m, "nearly-full")
	assert.Contains(t, warning, "nats consumer rm broadcast-stream away__microservice_broadcast-consumer")
	_, err := priceBroadcast.Publish(t.Context(), m.Target("orders"), 21)
	require.ErrorIs(t, err, jetstream.ErrStreamFull)

	w.Start(away)
	returning.await(t, 20)
	assert.ElementsMatch(t, idsUpTo(20), returning.data())
	eventually(t, "there is room again", func() bool { return w.stream(trimmedBroadcasts).State.Msgs <= 15 })
	w.broadcastPrices(m, 21)
}

func TestHandledBroadcastsGoAfterKeep(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.listenToPrices("broadcast: {keep: 1s, stream: {max_msgs: 100}}", new(recorder[int]).handle)
	began := time.Now()
	w.broadcastPrices(m, 1, 2, 3)
	eventually(t, "they are trimmed", func() bool { return w.stream(trimmedBroadcasts).State.Msgs == 0 })
	assert.Greater(t, time.Since(began), time.Second)
}

func TestALogThatMayNotBePurgedSaysSo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, loginLimitedTo(`publish: {deny: "$JS.API.STREAM.PURGE.*"}`))
	m := w.module("broadcast: {stream: {max_msgs: 10}}", asLimitedUser)
	priceBroadcast.Handle(m, new(recorder[int]).handle)
	w.Start(m)
	w.broadcastPrices(m, idsUpTo(8)...)
	assert.Contains(t, awaitWarning(t, m, "untrimmed"), "$JS.API.STREAM.PURGE.broadcast-stream")
}

func TestAnOfflineConsumerStopsTheTrimming(t *testing.T) {
	t.Parallel()
	w := newCluster(t)
	m := w.listenToPrices("broadcast: {stream: {max_msgs: 10, num_replicas: 3}}", new(recorder[int]).handle)
	single, err := w.js.CreateConsumer(t.Context(), trimmedBroadcasts, natsjs.ConsumerConfig{Durable: "single", Replicas: 1})
	require.NoError(t, err)
	w.broadcastPrices(m, idsUpTo(9)...)
	for _, node := range w.nodes {
		if node.Name == single.CachedInfo().Cluster.Leader {
			node.Stop()
		}
	}
	eventually(t, "health names the consumer that does not answer", func() bool {
		return slices.ContainsFunc(m.Health().Connections[0].Warnings, func(w jetstream.Warning) bool {
			return w.Cause == "untrimmed" && strings.Contains(w.Text, "single")
		})
	})
	assert.EqualValues(t, 9, w.stream(trimmedBroadcasts).State.Msgs)

	eventually(t, "status shows it beside the one that answers", func() bool {
		report, err := status.Read(t.Context(), w.Conn(), status.Options{Streams: []string{trimmedBroadcasts}})
		if err != nil || len(report.Streams[0].Consumers) != 2 {
			return false
		}
		consumers := report.Streams[0].Consumers
		return consumers[0].State == status.OK && consumers[1] == status.Consumer{Name: "single", State: status.Unavailable}
	})
}

func TestAnOrderedLogKeepsWhatAPausedReplicaHasNotHandled(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const limit = 1500
	config := fmt.Sprintf("ordered: {stream: {max_msgs: %d}, consumer: {deliver_policy: last, inactive_threshold: 2s}}", limit)
	var valve jetstream.Valve
	var quick, slow recorder[string]
	m, paused := w.module(config), w.module(config)
	ledger.Handle(m, quick.handle)
	ledger.Handle(paused, slow.handle, jetstream.WithValve(&valve))
	w.Start(m)
	w.Start(paused)
	var sent []string
	send := func(n int) {
		for range n {
			sent = append(sent, fmt.Sprint(len(sent)))
			_, err := ledger.Publish(t.Context(), m.Target("orders"), sent[len(sent)-1])
			require.NoError(t, err)
		}
	}

	valve.Pause()
	send(limit)
	holdsFor(t, 4*time.Second, "the paused replica's consumer outlives its threshold, and holds the log", func() bool {
		state := w.stream(trimmedLedger).State
		return state.Consumers == 2 && state.Msgs == limit
	})
	valve.Resume()
	eventually(t, "it is trimmed", func() bool { return w.stream(trimmedLedger).State.Msgs < limit })
	send(1)
	slow.await(t, len(sent))
	assert.Equal(t, sent, slow.data())
}
