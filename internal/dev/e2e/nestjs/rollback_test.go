package nestjs_test

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

// updateAsNest writes settings over the config that the server has, as the
// JavaScript client's updates do, and returns the server's refusal if any.
func updateAsNest(w *e2e.World, info, update string, settings map[string]any, wrap func(config any) any) *natsjs.APIError {
	w.T.Helper()
	var answer struct {
		Config map[string]any
		Error  *natsjs.APIError
	}
	ask := func(endpoint string, body []byte) {
		reply, err := w.Conn().Request("$JS.API."+endpoint, body, e2e.Patience)
		require.NoError(w.T, err)
		require.NoError(w.T, json.Unmarshal(reply.Data, &answer))
	}
	ask(info, nil)
	require.Nil(w.T, answer.Error)
	maps.Copy(answer.Config, settings)
	body, err := json.Marshal(wrap(answer.Config))
	require.NoError(w.T, err)
	ask(update, body)
	return answer.Error
}

// rewriteAsNest does to a stream what the boot of the Nest service does that made it.
func rewriteAsNest(w *e2e.World, recorded natsjs.StreamConfig) *natsjs.APIError {
	settings := map[string]any{
		"retention": recorded.Retention, "storage": recorded.Storage, "num_replicas": recorded.Replicas, "discard": recorded.Discard,
		"compression": recorded.Compression, "allow_rollup_hdrs": recorded.AllowRollup, "max_consumers": recorded.MaxConsumers,
		"max_msgs_per_subject": recorded.MaxMsgsPerSubject, "max_msgs": recorded.MaxMsgs, "max_bytes": recorded.MaxBytes,
		"max_age": recorded.MaxAge, "duplicate_window": recorded.Duplicates,
	}
	return updateAsNest(w, "STREAM.INFO."+recorded.Name, "STREAM.UPDATE."+recorded.Name, settings, func(config any) any { return config })
}

func TestNestBootsOnTheStreamsThatWeCreate(t *testing.T) {
	t.Parallel()
	whole := func(c *nestCase) bool { return c.isTopology() && c.Streams[0].Replicas > 0 }
	eachNestCase(t, whole, func(t *testing.T, w *e2e.World, c *nestCase) {
		w.Start(newNestService(w, c.Nest.Service).Module)
		for _, recorded := range c.Streams {
			assert.Nil(t, rewriteAsNest(w, recorded), recorded.Name)
		}
	})
}

// nestSharedStreams returns the broadcast stream as each version of Nest writes it.
func nestSharedStreams(t *testing.T) (released, recorded natsjs.StreamConfig) {
	streams := nestTopology(t, "orders").Streams
	recorded = streams[slices.IndexFunc(streams, func(s natsjs.StreamConfig) bool { return s.Name == e2e.SharedLog })]
	released = recorded
	released.MaxBytes, released.MaxMsgs, released.MaxMsgsPerSubject = 2<<30, 10_000_000, 1_000_000
	return released, recorded
}

func assertLimitsArePutBack(w *e2e.World, nest natsjs.StreamConfig) {
	w.T.Helper()
	live := w.Stream(e2e.SharedLog).Config
	assert.Equal(w.T, []any{natsjs.DiscardNew, time.Duration(0), int64(-1), "1h0m0s"},
		[]any{live.Discard, live.MaxAge, live.MaxMsgsPerSubject, live.Metadata[wire.Keep]})
	assert.Equal(w.T, []int64{nest.MaxBytes, nest.MaxMsgs}, []int64{live.MaxBytes, live.MaxMsgs}, "no limit is lowered")
}

func TestTheSharedStreamIsPutBackAtBootAfterNestRewritesIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Provide(w.NeedsOfEveryKind(""))
	released, recorded := nestSharedStreams(t)
	for _, yaml := range []string{"", "broadcast: {stream: {num_replicas: 1}}"} {
		for _, nest := range []natsjs.StreamConfig{released, recorded} {
			require.Nil(t, rewriteAsNest(w, nest))
			require.Equal(t, time.Hour, w.Stream(e2e.SharedLog).Config.MaxAge)
			w.Provide(w.NeedsOfEveryKind(yaml))
			assertLimitsArePutBack(w, nest)
		}
	}

	released.MaxAge = 2 * time.Hour
	require.Nil(t, rewriteAsNest(w, released))
	w.Provide(w.NeedsOfEveryKind(""))
	assert.Equal(t, released.MaxAge, w.Stream(e2e.SharedLog).Config.MaxAge, "limits that somebody has chosen stay")
}

func TestARunningServicePutsTheSharedStreamBack(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Start(newNestService(w, "orders").Module)
	released, _ := nestSharedStreams(t)
	require.Nil(t, rewriteAsNest(w, released))
	e2e.Eventually(t, "the max_age is gone", func() bool { return w.Stream(e2e.SharedLog).Config.MaxAge == 0 })
	assertLimitsArePutBack(w, released)
}

func TestAServiceThatMayNotPutTheSharedStreamBackWarns(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, e2e.LoginLimitedTo(`publish: {deny: ["$JS.API.STREAM.UPDATE.>"]}`))
	m := newNestService(w, "orders", e2e.AsLimitedUser).Module
	w.Start(m)
	released, _ := nestSharedStreams(t)
	require.Nil(t, rewriteAsNest(w, released))
	e2e.Eventually(t, "health has the warning", func() bool {
		return slices.ContainsFunc(m.Health().Connections[0].Warnings, func(w jetstream.Warning) bool { return w.Cause == "rewritten" })
	})
}

func TestNestBootsOnItsBroadcastConsumerAfterWeChangedTheFilters(t *testing.T) {
	t.Parallel()
	const name = e2e.SharedLog + ".orders__microservice_broadcast-consumer"
	for title, c := range map[string]struct {
		nest  map[string]any
		boots [][]jetstream.Broadcast[int]
	}{
		"several, then one":           {map[string]any{"filter_subjects": []string{"broadcast.a", "broadcast.b"}}, [][]jetstream.Broadcast[int]{{"a", "b"}, {"a"}}},
		"one, several, and one again": {map[string]any{"filter_subject": "broadcast.a"}, [][]jetstream.Broadcast[int]{{"a"}, {"a", "b"}, {"a"}}},
	} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			for _, patterns := range c.boots {
				m := w.Module("provisioning: {prune_filters: true}")
				for _, pattern := range patterns {
					pattern.Handle(m, new(e2e.Recorder[int]).Handle)
				}
				w.Start(m)
				require.NoError(t, m.Stop(t.Context()))
			}
			assert.Nil(t, updateAsNest(w, "CONSUMER.INFO."+name, "CONSUMER.CREATE."+name, c.nest, func(config any) any {
				return map[string]any{"stream_name": e2e.SharedLog, "config": config, "action": "update"}
			}))
		})
	}
}
