package plantest

import (
	"fmt"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// lookalikes are names that become one when they are lower-cased, cleaned or joined.
var lookalikes = rapid.SampledFrom([]string{"a", "A", "b", "a-b", "a_b", "a--b", "a-", "-b", "b_2", "b-2", "7", "_7", "ä", "ö"})

// services generates what several services need. Each has a consumer on some stream,
// and all use one bucket.
func services(t *rapid.T) []plan.Connection {
	pairs := rapid.SliceOfNDistinct(rapid.Custom(func(t *rapid.T) [2]string {
		return [2]string{lookalikes.Draw(t, "stream"), lookalikes.Draw(t, "consumer")}
	}), 2, 6, rapid.ID).Draw(t, "names")
	var all []plan.Connection
	for _, pair := range pairs {
		stream := plan.Stream{Role: plan.Log, Config: natsjs.StreamConfig{Name: pair[0], Subjects: []string{pair[0] + ".>"}}}
		consumer := &plan.Consumer{Config: natsjs.ConsumerConfig{Durable: pair[1]}}
		all = append(all, plan.Connection{
			Streams:       []plan.Stream{stream, plan.NewBucket(plan.KindRegistry, "registry", time.Minute, -1)},
			Subscriptions: []plan.Subscription{{Stream: pair[0], Consumer: consumer}},
		})
	}
	return all
}

// StableNames tests a format, given a function that exports to it and returns the text
// of each resource by its type and name. Adding or reordering services must leave every
// resource as it is, and no two entities may get one name.
func StableNames(t *testing.T, resources func(plan.Connection) map[string]string) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) {
		all := services(t)
		var together plan.Connection
		entities := map[string]bool{}
		for _, c := range rapid.Permutation(all).Draw(t, "order") {
			together.Streams = append(together.Streams, c.Streams...)
			together.Subscriptions = append(together.Subscriptions, c.Subscriptions...)
			entities[c.Streams[0].Name()] = true
			entities[fmt.Sprint(c.Streams[0].Name(), "/", c.Subscriptions[0].Consumer.Name())] = true
		}
		whole := resources(together)
		require.Len(t, whole, len(entities)+1, "one resource for each entity, and the bucket")
		require.Subset(t, whole, resources(rapid.SampledFrom(all).Draw(t, "alone")))
	})
}
