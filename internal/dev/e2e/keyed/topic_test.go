//go:build unix

package keyed_test

import (
	"context"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/metrics"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const walked jetstream.Topic[step] = "steps.walked"

const ledgerYAML = "name: accounting\nsubscriptions: {ledger: {partitions: 2, retry: [10ms]}}"

func ledger(w *e2e.World, handle stepHandler) *jetstream.Module {
	m := w.Module(ledgerYAML)
	walked.Subscribe(m, "ledger", handle, byKey)
	return m
}

func startWalker(w *e2e.World) {
	m := w.Module("")
	m.Publishes(walked)
	w.Start(m)
}

func catchUp(t *testing.T, m *jetstream.Module) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), e2e.Patience)
	defer cancel()
	require.NoError(t, m.WaitCaughtUp(ctx, "ledger"))
}

// The keys "a" and "d" are in different partitions of two.
func TestAPartitionedTopicIsAwaitedCaughtUpWithAndReplayed(t *testing.T) {
	w := newWorld(t)
	var calls trail
	m := ledger(w, calls.then(func(_ context.Context, msg *jetstream.Message[step]) error {
		if msg.Data.Key == "a" && msg.Attempt < 3 {
			return errNotYet
		}
		return nil
	}))
	w.Start(m)
	e2e.AwaitLoopState(t, m, jetstream.LoopAwaiting)
	startWalker(w)
	send(w, string(walked), "d1 d2 a1")
	catchUp(t, m)
	assert.Equal(t, "a1#1 a1#2 a1#3 d1#1 d2#1", calls.of("a")+" "+calls.of("d"))

	w.Needs(14)
	replayed, err := w.Desk(dlq.Config{}).Replay(t.Context(), dlq.Replay{Service: "accounting", Subscription: "ledger", Sequence: 2}, dlq.Action{Actor: "operator"})
	require.NoError(t, err)
	assert.Equal(t, dlq.Replayed{Stream: "steps", Consumer: "accounting_ledger", From: 2, Messages: 2}, replayed)
	catchUp(t, m)
	assert.Equal(t, "a1#1 a1#2 a1#3 a1#1 a1#2 a1#3 d1#1 d2#1 d2#1", calls.of("a")+" "+calls.of("d"))
}

func TestMetricsShowWhichPartitionsAReplicaHolds(t *testing.T) {
	w := newWorld(t)
	startWalker(w)
	first, second := ledger(w, new(trail).then(nil)), ledger(w, new(trail).then(nil))
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, metrics.Install(first, metrics.Config{Registerer: registry}))
	held := func() (values []float64) {
		families, err := registry.Gather()
		require.NoError(t, err)
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				if family.GetName() == "jetstream_partition_held" {
					values = append(values, metric.GetGauge().GetValue())
				}
			}
		}
		return values
	}
	w.Start(first)
	assert.Equal(t, []float64{1, 1}, held())
	w.Start(second)
	awaitShares(t, []*jetstream.Module{first, second}, 1, 1)
	assert.ElementsMatch(t, []float64{0, 1}, held())
}

func TestARetriedDeadLetterWaitsItsTurnInTheReplicaThatHasItsKey(t *testing.T) {
	w := newWorld(t)
	startWalker(w)
	desk := w.Desk(dlq.Config{Capture: dlq.StreamConfig{Management: plan.Auto}})
	var calls trail
	release := make(chan struct{})
	handle := calls.then(func(_ context.Context, msg *jetstream.Message[step]) error {
		isRetry := msg.Header.Get("x-redrive-count") != ""
		switch {
		case msg.Data.N == 2:
			<-release
		case !isRetry:
			return jetstream.DeadLetter(errNotYet)
		case msg.Attempt == 1:
			return errNotYet
		}
		return nil
	})
	replicas := []*jetstream.Module{ledger(w, handle), ledger(w, handle), ledger(w, handle)}
	for _, m := range replicas {
		w.Start(m)
	}
	awaitShares(t, replicas, 0, 1, 1)
	send(w, string(walked), "a1 d1 a2")
	calls.await(t, "a2#1")
	assert.Equal(t, "accounting_ledger", w.AwaitCases(desk, 2)[0].Consumer)

	_, err := desk.Retry(t.Context(), dlq.Filter{Stream: "steps"}, dlq.Action{Actor: "operator"})
	require.NoError(t, err)
	calls.await(t, "d1#2")
	e2e.HoldsFor(t, 500*time.Millisecond, "the retry waits for its key", func() bool { return calls.of("a") == "a1#1 a2#1" })
	close(release)
	calls.await(t, "a1#2")
	assert.Equal(t, "a1#1 a2#1 a1#1 a1#2", calls.of("a"))
	w.AwaitCases(desk, 2)
}
