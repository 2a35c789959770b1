package topics_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

func TestRetriesReachOnlyTheirSubscriptionsThroughTheLossOfTheQueuesLeader(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	w.Needs(11)
	var valve jetstream.Valve
	var charged, posted firstFails
	var shipped e2e.Recorder[int]
	bySubject := jetstream.OrderBy(func(msg *jetstream.Message[int]) string { return msg.Subject })
	var m *jetstream.Module
	for range 2 {
		m = w.Module("")
		m.Publishes(placed)
		placed.Subscribe(m, "charge", charged.handle, jetstream.WithValve(&valve))
		placed.Subscribe(m, "post", posted.handle, jetstream.WithValve(&valve), bySubject)
		placed.Subscribe(m, "ship", shipped.Handle)
		w.Start(m)
	}
	publish(t, m, placed, 1, 2, 3)
	desk := w.Desk(dlq.Config{})
	w.AwaitCases(desk, 6)
	valve.Pause()
	require.Equal(t, dlq.Tally{Selected: 6, Done: 6}, w.Act(desk.Retry, openCases))

	queue := w.Stream(retryQueue)
	require.Equal(t, 3, queue.Config.Replicas)
	w.Nodes[slices.IndexFunc(w.Nodes, func(n *testbed.Node) bool { return n.Name == queue.Cluster.Leader })].Stop()
	valve.Resume()

	for _, f := range []*firstFails{&charged, &posted} {
		e2e.Eventually(t, "each retry has run", func() bool {
			return slices.Equal(slices.Compact(slices.Sorted(slices.Values(f.retries.Data()))), []int{1, 2, 3})
		})
	}
	assert.ElementsMatch(t, []int{1, 2, 3}, shipped.Data())
}
