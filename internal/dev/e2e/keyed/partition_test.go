//go:build unix

package keyed_test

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

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/status"
)

func announcer(w *e2e.World, yaml string, handle stepHandler, edits ...func(*jetstream.Config)) *jetstream.Module {
	m := w.Module(yaml, edits...)
	announced.Handle(m, handle, byKey)
	return m
}

func announce(w *e2e.World, steps string) { send(w, "broadcast.announced", steps) }

// awaitShares waits until the replicas work on so many partitions each, in any order.
func awaitShares(t *testing.T, replicas []*jetstream.Module, want ...int) {
	t.Helper()
	e2e.Eventually(t, fmt.Sprint("the shares are ", want), func() bool {
		var shares []int
		for _, m := range replicas {
			working := slices.DeleteFunc(loops(m), func(l jetstream.LoopHealth) bool { return l.Partition == 0 || l.State != jetstream.LoopConsuming })
			shares = append(shares, len(working))
		}
		slices.Sort(shares)
		return slices.Equal(shares, want)
	})
}

// refusal returns the one error for which a boot was refused.
func refusal(t *testing.T, m *jetstream.Module, code binder.Code) binder.Finding {
	t.Helper()
	var refused *binder.Error
	require.ErrorAs(t, m.Start(t.Context()), &refused)
	first := refused.Report.Findings[0]
	require.Equal(t, code, first.Code, refused)
	return first
}

func TestReplicasShareThePartitionsAsTheyComeAndGo(t *testing.T) {
	w := newWorld(t)
	var calls trail
	var replicas []*jetstream.Module
	round := 0
	play := func(shares ...int) {
		round++
		announce(w, strings.ReplaceAll("aN bN cN dN eN fN N", "N", fmt.Sprint(round)))
		awaitShares(t, replicas, shares...)
	}
	for _, shares := range [][]int{{4}, {2, 2}, {1, 1, 2}} {
		replicas = append(replicas, announcer(w, "broadcast: {partitions: 4}", calls.then(nil)))
		w.Start(replicas[len(replicas)-1])
		play(shares...)
	}

	holders := map[string]bool{}
	e2e.Eventually(t, "status names the three holders", func() bool {
		report, err := status.Read(t.Context(), w.Conn(), status.Options{Streams: []string{"broadcast-stream"}})
		require.NoError(t, err)
		clear(holders)
		for i, c := range report.Streams[0].Consumers {
			require.Equal(t, []int{i + 1, 4}, []int{c.Order.Partition, c.Order.Partitions})
			holders[c.Order.Holder] = true
		}
		return len(holders) == 3 && !holders[""]
	})
	for _, l := range loops(replicas[2]) {
		if l.State == jetstream.LoopStandingBy {
			assert.Contains(t, holders, strings.Fields(l.Reason)[1])
		}
	}

	require.NoError(t, replicas[0].Stop(t.Context()))
	replicas = replicas[1:]
	play(2, 2)
	w.WaitDrained(replicas[0])
	assert.Len(t, calls.All(), 4*7)
	assert.Equal(t, "c1#1 c2#1 c3#1 c4#1", calls.of("c"))
}

func TestPartitionsShareTheConcurrency(t *testing.T) {
	w := newWorld(t)
	var running, most atomic.Int32
	m := announcer(w, "broadcast: {partitions: 4, concurrency: 2}", func(context.Context, *jetstream.Message[step]) error {
		most.Store(max(most.Load(), running.Add(1)))
		time.Sleep(10 * time.Millisecond)
		running.Add(-1)
		return nil
	})
	w.Start(m)
	announce(w, "a1 b1 c1 d1 e1 f1 g1 h1 i1 j1 k1 l1")
	w.WaitDrained(m)
	assert.LessOrEqual(t, most.Load(), int32(2))
}

func TestAnotherNumberOfPartitionsIsRefusedWithTheWayToDoIt(t *testing.T) {
	w := newWorld(t)
	var calls trail
	old := announcer(w, "", calls.then(nil))
	w.Start(old)
	announce(w, "a1 b1")
	w.WaitDrained(old)
	assert.Contains(t, refusal(t, announcer(w, "broadcast: {partitions: 2}", calls.then(nil)), binder.CodeRepartition).Fix, "stop them all")

	require.NoError(t, old.Stop(t.Context()))
	announce(w, "a2 b2")
	fix := refusal(t, announcer(w, "broadcast: {partitions: 2}", calls.then(nil)), binder.CodeRepartition).Fix
	start, isAsExpected := strings.CutPrefix(fix, "set broadcast.consumer to ")
	require.True(t, isAsExpected, fix)
	tooLate := strings.Replace(start, "3", "4", 1)
	refusal(t, announcer(w, "broadcast: {partitions: 2, consumer: "+tooLate+"}", calls.then(nil)), binder.CodeRepartition)

	m := announcer(w, "broadcast: {partitions: 2, consumer: "+start+"}", calls.then(nil))
	w.Start(m)
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a2#1 b1#1 b2#1", calls.of("a")+" "+calls.of("b"))
	assert.Equal(t, binder.CodeFormerPartitions, m.Health().Connections[0].Findings[0].Code)
	refusal(t, announcer(w, "", calls.then(nil)), binder.CodeRepartition)
}

func TestOrderCanBeTurnedOnAndOffUnderABacklog(t *testing.T) {
	w := newWorld(t)
	var calls trail
	unordered := func(handle stepHandler) *jetstream.Module {
		m := w.Module("")
		stepped.Handle(m, handle)
		w.Start(m)
		return m
	}
	old := unordered(calls.then(func(context.Context, *jetstream.Message[step]) error {
		return jetstream.RetryAfter(time.Second, errNotYet)
	}))
	sendEvents(w, "a1")
	calls.await(t, "a1#1")
	before := w.Consumer(eventStream, eventConsumer).Config
	require.NoError(t, old.Stop(t.Context()))

	sendEvents(w, "a2")
	var inOrder trail
	m := serve(w, "", inOrder.then(nil))
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a2#1", inOrder.of("a"), "the second waits for the retry that the first was given")

	next := unordered(calls.then(nil))
	require.NoError(t, m.Stop(t.Context()))
	sendEvents(w, "b1")
	w.WaitDrained(next)
	unordered(calls.then(nil))
	after := w.Consumer(eventStream, eventConsumer).Config
	before.Metadata, after.Metadata = nil, nil
	assert.Equal(t, before, after)
}

func TestOrderWorksOnExportedInfrastructureAndPermissions(t *testing.T) {
	t.Parallel()
	const yaml = "name: orders\nservers: [nats://127.0.0.1:1]\nprovisioning: {management: manual, ignore_warnings: [never-trimmed]}\nbroadcast: {partitions: 2}"
	cfg, err := jetstream.ParseConfig([]byte(yaml))
	require.NoError(t, err)
	offline, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	var calls trail
	announced.Handle(offline, calls.then(nil), byKey)
	planned, err := offline.Plan()
	require.NoError(t, err)
	grants := natsconf.PermissionsFor(planned, planned.Connections[0], natsconf.Options{})
	permissions := fmt.Sprintf(`publish: ["%s"], subscribe: ["%s"]`, strings.Join(grants.Publish, `", "`), strings.Join(grants.Subscribe, `", "`))
	w := e2e.NewWorld(t, e2e.LoginLimitedTo(permissions))
	w.Needs(11)
	w.ApplyExport(planned.Connections[0])

	var denials e2e.Journal[error]
	var replicas []*jetstream.Module
	for range 2 {
		m := announcer(w, strings.Replace(yaml, "servers: [nats://127.0.0.1:1]", "", 1), calls.then(nil), e2e.AsLimitedUser)
		m.Observe(jetstream.Hooks{OnError: func(_ string, err error) { denials.Add(err) }})
		w.Start(m)
		replicas = append(replicas, m)
	}
	awaitShares(t, replicas, 1, 1)
	announce(w, "a1 d1 a2 d2")
	w.WaitDrained(replicas[0])
	require.NoError(t, replicas[0].Stop(t.Context()))
	awaitShares(t, replicas[1:], 2)
	assert.Equal(t, "a1#1 a2#1 d1#1 d2#1", calls.of("a")+" "+calls.of("d"))
	assert.Empty(t, denials.All())
}

func TestReplicasThatCannotHearEachOtherStillKeepOrder(t *testing.T) {
	w := newWorld(t, e2e.LoginLimitedTo(`publish: {deny: ["_JETBIND.>", "$JS.API.CONSUMER.UNPIN.>"]}, subscribe: {deny: ["_JETBIND.>"]}`))
	var calls trail
	var replicas []*jetstream.Module
	for range 2 {
		m := w.Module("", e2e.AsLimitedUser)
		stepped.Handle(m, calls.then(nil), byKey)
		w.Start(m)
		replicas = append(replicas, m)
		sendEvents(w, fmt.Sprint("a", len(replicas)))
		w.WaitDrained(m)
	}
	awaitShares(t, replicas, 0, 1)
	assert.Contains(t, loops(replicas[1])[0].Warning, "_JETBIND.roster.")
	require.NoError(t, replicas[0].Stop(t.Context()))
	sendEvents(w, "a3")
	w.WaitDrained(replicas[1])
	assert.Equal(t, "a1#1 a2#1 a3#1", calls.of("a"))
}

func TestABoundConsumerThatCannotGiveTheOrderIsRefused(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	module := func(yaml string) *jetstream.Module {
		m := w.Module(yaml)
		stepped.Handle(m, new(trail).then(nil), byKey)
		return m
	}
	if w.Minor() < 11 {
		assert.Contains(t, refusal(t, module(""), binder.CodeServerTooOld).Problem, "OrderBy needs nats-server 2.11")
		return
	}
	require.NoError(t, serve(w, "", new(trail).then(nil)).Stop(t.Context()))
	fitting := w.Consumer(eventStream, eventConsumer).Config
	for problem, spoil := range map[string]func(*natsjs.ConsumerConfig){
		"several replicas at once": func(c *natsjs.ConsumerConfig) {
			c.PriorityPolicy, c.PriorityGroups, c.PinnedTTL = natsjs.PriorityPolicyNone, nil, 0
		},
		"would give up on a message": func(c *natsjs.ConsumerConfig) { c.MaxDeliver = 5 },
		"with a backoff":             func(c *natsjs.ConsumerConfig) { c.BackOff = []time.Duration{time.Minute} },
	} {
		config := fitting
		spoil(&config)
		_, err := w.JS.UpdateConsumer(t.Context(), eventStream, config)
		require.NoError(t, err)
		assert.Contains(t, refusal(t, module("provisioning: {management: manual}"), binder.CodeOrderUnsafe).Problem, problem)
	}
}
