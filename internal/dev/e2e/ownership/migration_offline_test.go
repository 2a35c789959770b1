package ownership_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/provisioning"
)

// A migration recreates the consumers that it has listed, so one that it cannot see would be lost.
func TestMigrationDoesNotGoOnWithoutAConsumerThatIsOffline(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	w.Needs(11) // An older server fails the migration too, but with an error that names no consumer.
	e := newEstate(w, t, "orders")
	e.apply(e.yaml(false, "retention: limits", ""))
	e.fill(1, 3)
	e.addConsumer(natsjs.ConsumerConfig{Durable: "frail", Replicas: 1})
	created, host := e.Stream(e.name).Created, e.Consumer(e.name, "frail").Cluster.Leader
	e.Nodes[slices.IndexFunc(e.Nodes, func(n *testbed.Node) bool { return n.Name == host })].Stop()

	needs := e.plan(e.yaml(true, "retention: limits, storage: memory", ""))
	// The migration would wait for a minute, so it is cut short. How soon it gets as far as
	// the consumer depends on the elections and on the machine, so each try has more time.
	for patience := 3 * time.Second; ; patience *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		_, err := provisioning.Apply(ctx, e.Conn(), needs)
		cancel()
		require.Error(t, err)
		if strings.Contains(err.Error(), "offline or not answering: frail") {
			break
		}
		require.Less(t, patience, e2e.Patience, "the migration does not say what it waits for: %v", err)
	}
	assert.WithinDuration(t, created, e.Stream(e.name).Created, time.Millisecond)
	assert.EqualValues(t, 3, e.Stream(e.name).State.Msgs)
}
