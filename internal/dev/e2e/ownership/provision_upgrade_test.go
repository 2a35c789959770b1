package ownership_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

const (
	ownLog      = "orders__microservice_ordered-stream"
	storedCalls = "rpc: {mode: jetstream}\n"
)

// createAsFirstRelease creates, from a plan that it wrote, what the first release
// did for a service with every kind of handler and for a desk.
func createAsFirstRelease(w *e2e.World) {
	w.T.Helper()
	file, err := os.Open("testdata/first-release-plan.json")
	require.NoError(w.T, err)
	defer func() { _ = file.Close() }()
	plan, err := provisioning.ReadPlan(file)
	require.NoError(w.T, err)
	needs := plan.Connections[0]
	for _, s := range needs.Streams {
		if s.Scheduling() && w.Minor() < 14 {
			continue
		}
		_, err := w.JS.CreateStream(w.T.Context(), s.Config)
		require.NoError(w.T, err)
		for _, subscription := range needs.SubscriptionsOn(s.Name()) {
			if subscription.Consumer != nil {
				_, err = w.JS.CreateConsumer(w.T.Context(), s.Name(), subscription.Consumer.Config)
				require.NoError(w.T, err)
			}
		}
	}
}

func TestFirstReleasesStreamsMoveToThePresentDefaults(t *testing.T) {
	t.Parallel()
	for replicas, start := range map[int]func(*testing.T, ...string) *e2e.World{1: e2e.NewWorld, 3: e2e.NewCluster} {
		t.Run(fmt.Sprint(replicas, " servers"), func(t *testing.T) {
			t.Parallel()
			w := start(t)
			createAsFirstRelease(w)
			held := map[string]string{
				e2e.EventStream: e2e.EventPrefix + "order.created", e2e.SharedLog: "broadcast.price", ownLog: "orders__microservice.ordered.entry",
				e2e.DLQStream: e2e.DLQStream, "orders__microservice_cmd-stream": "orders__microservice.cmd.quote", "JETBIND_DLQ_CASES": "JETBIND_DLQ_CASES.a",
			}
			for _, subject := range held {
				w.PublishRaw(subject, "1", nil)
			}
			needs := w.NeedsOfEveryKind(storedCalls)
			desk, err := dlq.Config{Capture: dlq.StreamConfig{Management: provisioning.Auto}}.Plan()
			require.NoError(t, err)
			needs.Streams = append(needs.Streams, desk.Connections[0].Streams...)
			w.Provide(needs)

			for _, s := range needs.Streams {
				var live *natsjs.StreamInfo
				e2e.Eventually(t, s.Name()+" answers with its messages", func() bool {
					stream, err := w.JS.Stream(t.Context(), s.Name())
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
				assert.Equal(t, map[string]string{e2e.SharedLog: "1h0m0s"}[s.Name()], live.Config.Metadata[wire.Keep], s.Name())
			}
			assert.Zero(t, w.Stream(e2e.DLQStream).Config.MaxAge)
			// A consumer that gains replicas answers nobody until it has elected a leader.
			e2e.Eventually(t, "the consumer of commands has the present ack_wait", func() bool {
				consumer, err := w.JS.Consumer(t.Context(), "orders__microservice_cmd-stream", "orders__microservice_cmd-consumer")
				return err == nil && consumer.CachedInfo().Config.AckWait == 20*time.Second
			})

			writes := watchWrites(w)
			w.Provide(needs)
			assert.Empty(t, writes(), "the second boot")
		})
	}
}

func TestAStreamThatGainedReplicasKeepsWhatItConfirmsAsItsFirstServerRestarts(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	if w.Minor() >= 15 {
		t.Skip("only nats-server before 2.15 restarts a stream as it was created")
	}
	createAsFirstRelease(w)
	leader := w.Stream(e2e.EventStream).Cluster.Leader
	first := w.Nodes[slices.IndexFunc(w.Nodes, func(n *testbed.Node) bool { return n.Name == leader })]
	w.Provide(w.NeedsOfEveryKind(storedCalls))
	for _, node := range w.Nodes {
		require.NoError(t, node.AwaitCurrent())
	}
	w.EnqueueOrders(0)
	// The moment is short, so the publisher waits at the door of that server alone.
	nc, err := nats.Connect(first.URL(), nats.IgnoreDiscoveredServers(), nats.ReconnectBufSize(-1),
		nats.MaxReconnects(-1), nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0))
	require.NoError(t, err)
	defer nc.Close()

	first.Stop()
	var sequences e2e.Journal[uint64]
	e2e.Eventually(t, "the other two confirm a message", func() bool {
		ack, err := w.JS.Publish(t.Context(), e2e.EventPrefix+"order.created", []byte("1"))
		if err == nil {
			sequences.Add(ack.Sequence)
		}
		return err == nil
	})
	replies, err := nc.Subscribe(nc.NewInbox(), func(reply *nats.Msg) {
		var ack natsjs.PubAck
		_ = json.Unmarshal(reply.Data, &ack) // A refusal has no sequence.
		if ack.Sequence > 0 {
			sequences.Add(ack.Sequence)
		}
	})
	require.NoError(t, err)
	var publisher sync.WaitGroup
	defer publisher.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	publisher.Go(func() {
		for backoff.Sleep(ctx, 200*time.Microsecond) {
			_ = nc.PublishRequest(e2e.EventPrefix+"order.created", replies.Subject, []byte("1"))
		}
	})
	require.NoError(t, first.Start())
	require.NoError(t, first.AwaitCurrent())
	before := len(sequences.All())
	e2e.Eventually(t, "the three confirm messages again", func() bool { return len(sequences.All()) > before+100 })

	confirmed := slices.Sorted(slices.Values(sequences.All()))
	assert.Len(t, slices.Compact(slices.Clone(confirmed)), len(confirmed), "a sequence was given out twice, so its first message is gone")
}

func TestTunedOrStatedStreamsStayAsTheyAre(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	createAsFirstRelease(w)
	w.RetuneStream(e2e.DLQStream, func(c *natsjs.StreamConfig) { c.MaxBytes = 1 << 20 })
	needs := w.NeedsOfEveryKind(`
retry_queue: false
rpc: {mode: jetstream, stream: {max_age: 3m}, consumer: {ack_wait: 5m}}
broadcast: {stream: {max_age: 1h}}
ordered: {stream: {max_bytes: 1GiB}, consumer: {deliver_policy: new}}`)
	writes := watchWrites(w)
	w.Provide(needs)
	assert.Empty(t, writes())

	w.Provide(w.NeedsOfEveryKind("retry_queue: false\n" + storedCalls).Essentials())
	assert.Empty(t, writes(), "healing moves nothing")

	w.Provide(w.NeedsOfEveryKind("broadcast: {keep: 2h, stream: {discard: new, max_age: 0s, max_msgs_per_subject: -1}}"))
	live := w.Stream(e2e.SharedLog).Config
	assert.Equal(t, []any{natsjs.DiscardNew, time.Duration(0), "2h0m0s"}, []any{live.Discard, live.MaxAge, live.Metadata[wire.Keep]})
}

func TestTheLongestKeepWinsOnTheSharedStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	for _, step := range []struct{ yaml, want string }{
		{"broadcast: {keep: 10m}", "10m0s"},
		{"", "1h0m0s"},
		{"broadcast: {stream: {max_age: 5h}}", "5h0m0s"},
		{"broadcast: {keep: 1m}", "5h0m0s"},
	} {
		w.Provide(w.NeedsOfEveryKind(step.yaml))
		assert.Equal(t, step.want, w.Stream(e2e.SharedLog).Config.Metadata[wire.Keep], step.yaml)
	}
}

func TestAnOrderedStreamIsMarkedOnlyWhileNobodyReplaysIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	const fromNow = "ordered: {consumer: {deliver_policy: new}}"
	for _, step := range []struct{ yaml, want string }{
		{"", ""},
		{fromNow, "24h0m0s"},
		{"ordered: {keep: 1m, consumer: {deliver_policy: last}}", "1m0s"},
		{"ordered: {consumer: {deliver_policy: last_per_subject}}", ""},
	} {
		w.Provide(w.NeedsOfEveryKind(step.yaml))
		assert.Equal(t, step.want, w.Stream(ownLog).Config.Metadata[wire.Keep], step.yaml)
	}
	w.Provide(w.NeedsOfEveryKind(fromNow).Essentials())
	assert.NotContains(t, w.Stream(ownLog).Config.Metadata, wire.Keep, "an older replica that heals")
}

func TestAServiceThatOnlyPublishesShapesTheSharedStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	require.NoError(t, w.BootOnce("broadcast: {keep: 3h, stream: {max_bytes: 1GiB}}"))
	live := w.Stream(e2e.SharedLog)
	assert.Equal(t, []any{int64(1 << 30), "3h0m0s", 0}, []any{live.Config.MaxBytes, live.Config.Metadata[wire.Keep], live.State.Consumers})
	assert.Equal(t, 1, w.StreamCount(), "it needs no DLQ")
}

func TestThe201stSubscriberBoots(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12) // older servers cannot change max_consumers
	createAsFirstRelease(w)
	w.RetuneStream(e2e.SharedLog, func(c *natsjs.StreamConfig) { c.MaxMsgs++ }) // so that it is not moved
	for i := range 199 {
		_, err := w.JS.CreateConsumer(t.Context(), e2e.SharedLog, natsjs.ConsumerConfig{Durable: fmt.Sprint("other", i), MemoryStorage: true})
		require.NoError(t, err)
	}
	m := w.Module("name: latecomer")
	jetstream.Broadcast[int]("price").Handle(m, new(e2e.Recorder[int]).Handle)
	w.Start(m)
	assert.Equal(t, 201, w.Stream(e2e.SharedLog).State.Consumers)
}

func TestEveryRetryDelayGetsItsAttempt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	require.NoError(t, w.BootOnce("", e2e.OrderCreated))
	m := w.Module("events: {retry: [1ms, 1ms, 1ms, 1ms, 1ms, 1ms, 1ms, 1ms, 1ms, 1ms]}")
	var attempts e2e.Recorder[e2e.Order]
	e2e.OrderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
		return errors.Join(attempts.Handle(ctx, msg), errors.New("no"))
	})
	w.Start(m)
	w.Publish(m, 1)
	e2e.Eventually(t, "it is a dead letter", func() bool { return w.Stream(e2e.DLQStream).State.Msgs == 1 })
	assert.Len(t, attempts.All(), 11)
}

func TestReplicasThatBootAtOnceSpreadABacklogAndHandleAllOfIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	createAsFirstRelease(w)
	const backlog = 2000
	for id := range backlog {
		_, err := w.JS.PublishAsync(e2e.EventPrefix+"order.created", fmt.Appendf(nil, `{"id":%d}`, id))
		require.NoError(t, err)
	}
	e2e.Receive(t, w.JS.PublishAsyncComplete())

	var handled e2e.Recorder[e2e.Order]
	replicas := make([]*jetstream.Module, 3)
	for i := range replicas {
		replicas[i] = w.Module("")
		e2e.OrderCreated.Handle(replicas[i], handled.Handle)
	}
	require.NoError(t, errors.Join(w.BootTogether(replicas...)...))
	e2e.Eventually(t, "every order is handled", func() bool { return len(slices.Compact(e2e.SortedIDs(handled.All()))) == backlog })
	assert.Equal(t, 3, w.Stream(e2e.EventStream).Config.Replicas)
	assert.Zero(t, w.Stream(e2e.DLQStream).State.Msgs)
}
