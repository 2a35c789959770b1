package diff_test

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func TestReplicasFollowTheAccountsTiers(t *testing.T) {
	t.Parallel()
	tier := func(storage int64) natsjs.Tier { return natsjs.Tier{Limits: natsjs.AccountLimits{MaxStore: storage}} }
	needs := plan.Connection{Streams: []plan.Stream{
		plan.NewBucket(plan.KindInbox, "a", time.Hour, 100),
		plan.NewBucket(plan.KindInbox, "b", time.Hour, 100),
	}}
	for name, c := range map[string]struct {
		tiers map[string]natsjs.Tier
		want  []int
	}{
		"only R1":            {map[string]natsjs.Tier{"R1": tier(-1)}, []int{1, 1}},
		"only R3":            {map[string]natsjs.Tier{"R3": tier(200)}, []int{3, 3}},
		"room for one in R3": {map[string]natsjs.Tier{"R1": tier(100), "R3": tier(199)}, []int{3, 1}},
	} {
		changes := diff.Changes(needs, plan.Snapshot{Topology: plan.Cluster, Account: &natsjs.AccountInfo{Tiers: c.tiers}})
		for i, change := range changes {
			assert.Equal(t, c.want[i], change.Stream.Replicas, name)
			assert.Equal(t, c.want[i] < 3, change.Shortfall != "", name)
			assert.Empty(t, change.Exceeds, name)
		}
	}
}

func TestReplicasFollowWhatTheConfigStatesElsewhere(t *testing.T) {
	t.Parallel()
	replicas := func(s plan.Stream, subscriptions ...plan.Subscription) int {
		s.Management = plan.Auto
		needs := plan.Connection{Streams: []plan.Stream{s}, Subscriptions: subscriptions}
		return diff.Changes(needs, plan.Snapshot{Topology: plan.Cluster})[0].Stream.Replicas
	}
	lone := plan.Subscription{Consumer: &plan.Consumer{Config: natsjs.ConsumerConfig{Replicas: 1}}}
	assert.Equal(t, 1, replicas(plan.Stream{Config: natsjs.StreamConfig{PersistMode: natsjs.AsyncPersistMode}}))
	assert.Equal(t, 1, replicas(plan.Stream{Config: natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy}}, lone))
	assert.Equal(t, 3, replicas(plan.Stream{}, lone), "a log's consumer may have fewer")
	assert.Equal(t, 3, replicas(plan.Stream{Config: natsjs.StreamConfig{Replicas: 1}}), "as in a plan file of the first release")
	assert.Equal(t, 1, replicas(plan.Stream{Config: natsjs.StreamConfig{Replicas: 1}, Stated: []string{"num_replicas"}}))
}
