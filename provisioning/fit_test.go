package provisioning_test

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/provisioning"
)

func TestReplicasFollowTheAccountsTiers(t *testing.T) {
	t.Parallel()
	tier := func(storage int64) natsjs.Tier { return natsjs.Tier{Limits: natsjs.AccountLimits{MaxStore: storage}} }
	needs := provisioning.Connection{Streams: []provisioning.Stream{
		provisioning.Bucket(provisioning.KindInbox, "a", time.Hour, 100),
		provisioning.Bucket(provisioning.KindInbox, "b", time.Hour, 100),
	}}
	for name, c := range map[string]struct {
		tiers map[string]natsjs.Tier
		want  []int
	}{
		"only R1":            {map[string]natsjs.Tier{"R1": tier(-1)}, []int{1, 1}},
		"only R3":            {map[string]natsjs.Tier{"R3": tier(200)}, []int{3, 3}},
		"room for one in R3": {map[string]natsjs.Tier{"R1": tier(100), "R3": tier(199)}, []int{3, 1}},
	} {
		changes := provisioning.Diff(needs, provisioning.Snapshot{Topology: provisioning.Cluster, Account: &natsjs.AccountInfo{Tiers: c.tiers}})
		for i, change := range changes {
			assert.Equal(t, c.want[i], change.Stream.Replicas, name)
			assert.Equal(t, c.want[i] < 3, change.Shortfall != "", name)
			assert.Empty(t, change.Exceeds, name)
		}
	}
}

func TestReplicasFollowWhatTheConfigStatesElsewhere(t *testing.T) {
	t.Parallel()
	replicas := func(s provisioning.Stream) int {
		s.Management = provisioning.Auto
		needs := provisioning.Connection{Streams: []provisioning.Stream{s}}
		return provisioning.Diff(needs, provisioning.Snapshot{Topology: provisioning.Cluster})[0].Stream.Replicas
	}
	lone := &provisioning.Consumer{Config: natsjs.ConsumerConfig{Replicas: 1}}
	assert.Equal(t, 1, replicas(provisioning.Stream{Config: natsjs.StreamConfig{PersistMode: natsjs.AsyncPersistMode}}))
	assert.Equal(t, 1, replicas(provisioning.Stream{Config: natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy}, Consumer: lone}))
	assert.Equal(t, 3, replicas(provisioning.Stream{Consumer: lone}), "a log's consumer may have fewer")
	assert.Equal(t, 3, replicas(provisioning.Stream{Config: natsjs.StreamConfig{Replicas: 1}}), "as in a plan file of the first release")
	assert.Equal(t, 1, replicas(provisioning.Stream{Config: natsjs.StreamConfig{Replicas: 1}, Stated: []string{"num_replicas"}}))
}
