package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

const (
	sharedLog   = "broadcast-stream"
	ownLog      = "orders__microservice_ordered-stream"
	storedCalls = "rpc: {mode: jetstream}\n"
)

// needsOfEveryKind plans a service with a handler of each kind that the server has.
func (w *world) needsOfEveryKind(yaml string) provisioning.Connection {
	w.t.Helper()
	m := w.module(yaml)
	accept := func(context.Context, *jetstream.Message[int]) error { return nil }
	jetstream.Event[int]("order.created").Handle(m, accept, jetstream.WithMeta("meta"))
	jetstream.Broadcast[int]("price").Handle(m, accept)
	jetstream.Ordered[int]("entry").Handle(m, accept)
	jetstream.Command[int, int]("quote").Handle(m, func(context.Context, *jetstream.Message[int]) (int, error) { return 0, nil })
	if w.minor() >= 14 {
		jetstream.Recurring[int]("tick").Handle(m, accept)
	}
	plan, err := m.Plan()
	require.NoError(w.t, err)
	return plan.Connections[0]
}

// provide does a boot's provisioning, and starts no handler that would take the messages.
func (w *world) provide(needs provisioning.Connection) []provisioning.Change {
	w.t.Helper()
	changes, err := provisioning.Apply(w.t.Context(), w.Conn(), needs)
	require.NoError(w.t, err)
	return changes
}

// createAsFirstRelease creates, from a plan that it wrote, what the first release
// did for a service with every kind of handler and for a desk.
func (w *world) createAsFirstRelease() {
	w.t.Helper()
	file, err := os.Open("testdata/first-release-plan.json")
	require.NoError(w.t, err)
	defer file.Close()
	plan, err := provisioning.ReadPlan(file)
	require.NoError(w.t, err)
	for _, s := range plan.Connections[0].Streams {
		if s.Scheduling && w.minor() < 14 {
			continue
		}
		_, err := w.js.CreateStream(w.t.Context(), s.Config)
		require.NoError(w.t, err)
		if s.Consumer != nil {
			_, err = w.js.CreateConsumer(w.t.Context(), s.Name(), s.Consumer.Config)
			require.NoError(w.t, err)
		}
	}
}

func TestFirstReleasesStreamsMoveToThePresentDefaults(t *testing.T) {
	t.Parallel()
	for replicas, start := range map[int]func(*testing.T, ...string) *world{1: newWorld, 3: newCluster} {
		t.Run(fmt.Sprint(replicas, " servers"), func(t *testing.T) {
			t.Parallel()
			w := start(t)
			w.createAsFirstRelease()
			held := map[string]string{
				eventStream: eventPrefix + "order.created", sharedLog: "broadcast.price", ownLog: "orders__microservice.ordered.entry",
				dlqStream: dlqStream, "orders__microservice_cmd-stream": "orders__microservice.cmd.quote", "JETBIND_DLQ_CASES": "JETBIND_DLQ_CASES.a",
			}
			for _, subject := range held {
				w.publishRaw(subject, "1", nil)
			}
			needs := w.needsOfEveryKind(storedCalls)
			desk, err := dlq.Config{Capture: dlq.StreamConfig{Management: provisioning.Auto}}.Plan()
			require.NoError(t, err)
			needs.Streams = append(needs.Streams, desk.Connections[0].Streams...)
			w.provide(needs)

			for _, s := range needs.Streams {
				var live *natsjs.StreamInfo
				eventually(t, s.Name()+" answers with its messages", func() bool {
					stream, err := w.js.Stream(t.Context(), s.Name())
					if err != nil {
						return false
					}
					live = stream.CachedInfo()
					return held[s.Name()] == "" || live.State.Msgs == 1
				})
				assert.Equal(t, replicas, live.Config.Replicas, s.Name())
				for _, name := range []string{"discard", "discard_new_per_subject", "max_age", "max_bytes", "max_msgs_per_subject"} {
					assert.Equal(t, natsconfig.Format(name, natsconfig.Get(s.Config, name)), natsconfig.Format(name, natsconfig.Get(live.Config, name)), "%s of %s", name, s.Name())
				}
				assert.Equal(t, map[string]string{sharedLog: "1h0m0s"}[s.Name()], live.Config.Metadata[wire.Keep], s.Name())
			}
			assert.Zero(t, w.stream(dlqStream).Config.MaxAge)
			assert.Equal(t, 20*time.Second, w.consumer("orders__microservice_cmd-stream", "orders__microservice_cmd-consumer").Config.AckWait)

			writes := w.watchWrites()
			w.provide(needs)
			assert.Empty(t, writes(), "the second boot")
		})
	}
}

func TestTunedOrStatedStreamsStayAsTheyAre(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.createAsFirstRelease()
	w.retuneStream(dlqStream, func(c *natsjs.StreamConfig) { c.MaxBytes = 1 << 20 })
	needs := w.needsOfEveryKind(`
rpc: {mode: jetstream, stream: {max_age: 3m}, consumer: {ack_wait: 5m}}
broadcast: {stream: {max_age: 1h}}
ordered: {stream: {max_bytes: 1GiB}, consumer: {deliver_policy: new}}`)
	writes := w.watchWrites()
	w.provide(needs)
	assert.Empty(t, writes())

	mending := w.needsOfEveryKind(storedCalls)
	for i, s := range mending.Streams {
		mending.Streams[i] = s.Essentials()
	}
	w.provide(mending)
	assert.Empty(t, writes(), "healing moves nothing")

	w.provide(w.needsOfEveryKind("broadcast: {keep: 2h, stream: {discard: new, max_age: 0s, max_msgs_per_subject: -1}}"))
	live := w.stream(sharedLog).Config
	assert.Equal(t, []any{natsjs.DiscardNew, time.Duration(0), "2h0m0s"}, []any{live.Discard, live.MaxAge, live.Metadata[wire.Keep]})
}

func TestTheLongestKeepWinsOnTheSharedStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for _, step := range []struct{ yaml, want string }{
		{"broadcast: {keep: 10m}", "10m0s"},
		{"", "1h0m0s"},
		{"broadcast: {stream: {max_age: 5h}}", "5h0m0s"},
		{"broadcast: {keep: 1m}", "5h0m0s"},
	} {
		w.provide(w.needsOfEveryKind(step.yaml))
		assert.Equal(t, step.want, w.stream(sharedLog).Config.Metadata[wire.Keep], step.yaml)
	}
}

func TestAnOrderedStreamIsMarkedOnlyWhileNobodyReplaysIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const fromNow = "ordered: {consumer: {deliver_policy: new}}"
	for _, step := range []struct{ yaml, want string }{
		{"", ""},
		{fromNow, "24h0m0s"},
		{"ordered: {keep: 1m, consumer: {deliver_policy: last}}", "1m0s"},
		{"ordered: {consumer: {deliver_policy: last_per_subject}}", ""},
	} {
		w.provide(w.needsOfEveryKind(step.yaml))
		assert.Equal(t, step.want, w.stream(ownLog).Config.Metadata[wire.Keep], step.yaml)
	}
	older := w.needsOfEveryKind(fromNow)
	for i, s := range older.Streams {
		older.Streams[i] = s.Essentials()
	}
	w.provide(older)
	assert.NotContains(t, w.stream(ownLog).Config.Metadata, wire.Keep, "an older replica that heals")
}

func TestAServiceThatOnlyPublishesShapesTheSharedStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	require.NoError(t, w.bootOnce("broadcast: {keep: 3h, stream: {max_bytes: 1GiB}}"))
	live := w.stream(sharedLog)
	assert.Equal(t, []any{int64(1 << 30), "3h0m0s", 0}, []any{live.Config.MaxBytes, live.Config.Metadata[wire.Keep], live.State.Consumers})
	assert.Equal(t, 1, w.streamCount(), "it needs no DLQ")
}

func TestThe201stSubscriberBoots(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(12) // older servers cannot change max_consumers
	w.createAsFirstRelease()
	w.retuneStream(sharedLog, func(c *natsjs.StreamConfig) { c.MaxMsgs++ }) // so that it is not moved
	for i := range 199 {
		_, err := w.js.CreateConsumer(t.Context(), sharedLog, natsjs.ConsumerConfig{Durable: fmt.Sprint("other", i), MemoryStorage: true})
		require.NoError(t, err)
	}
	m := w.module("name: latecomer")
	jetstream.Broadcast[int]("price").Handle(m, new(recorder[int]).handle)
	w.Start(m)
	assert.Equal(t, 201, w.stream(sharedLog).State.Consumers)
}

func TestEveryRetryDelayGetsItsAttempt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	require.NoError(t, w.bootOnce("", orderCreated))
	m := w.module("events: {retry: [1ms, 1ms, 1ms, 1ms, 1ms, 1ms, 1ms, 1ms, 1ms, 1ms]}")
	var attempts recorder[order]
	orderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[order]) error {
		return errors.Join(attempts.handle(ctx, msg), errors.New("no"))
	})
	w.Start(m)
	w.publish(m, 1)
	eventually(t, "it is a dead letter", func() bool { return w.stream(dlqStream).State.Msgs == 1 })
	assert.Len(t, attempts.all(), 11)
}

func TestReplicasThatBootAtOnceSpreadABacklogAndHandleAllOfIt(t *testing.T) {
	t.Parallel()
	w := newCluster(t)
	w.createAsFirstRelease()
	const backlog = 2000
	for id := range backlog {
		_, err := w.js.PublishAsync(eventPrefix+"order.created", fmt.Appendf(nil, `{"id":%d}`, id))
		require.NoError(t, err)
	}
	receive(t, w.js.PublishAsyncComplete())

	var handled recorder[order]
	replicas := make([]*jetstream.Module, 3)
	for i := range replicas {
		replicas[i] = w.module("")
		orderCreated.Handle(replicas[i], handled.handle)
	}
	require.NoError(t, errors.Join(w.bootTogether(replicas...)...))
	eventually(t, "every order is handled", func() bool { return len(slices.Compact(sortedIDs(handled.all()))) == backlog })
	assert.Equal(t, 3, w.stream(eventStream).Config.Replicas)
	assert.Zero(t, w.stream(dlqStream).State.Msgs)
}
