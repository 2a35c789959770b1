//go:build unix

package keyed_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	stepped   jetstream.Event[step]     = "stepped"
	announced jetstream.Broadcast[step] = "announced"

	eventStream   = "orders__microservice_ev-stream"
	eventConsumer = "orders__microservice_ev-consumer"
)

type stepHandler = func(context.Context, *jetstream.Message[step]) error

var errNotYet = errors.New("not yet")

func newWorld(t *testing.T, config ...string) *e2e.World {
	t.Parallel()
	w := e2e.NewWorld(t, config...)
	w.Needs(11)
	return w
}

// serve starts a replica whose events are kept in order.
func serve(w *e2e.World, yaml string, handle stepHandler, opts ...jetstream.HandleOption) *jetstream.Module {
	m := w.Module(yaml, e2e.RetrySoon)
	stepped.Handle(m, handle, append(opts, byKey)...)
	w.Start(m)
	return m
}

// send publishes steps that are written like "a1", which is the first of the key "a".
func send(w *e2e.World, subject, steps string) {
	for word := range strings.FieldsSeq(steps) {
		key := strings.TrimRight(word, "0123456789")
		w.PublishRaw(subject, fmt.Sprintf(`{"Key":%q,"N":%s}`, key, word[len(key):]), nil)
	}
}

func sendEvents(w *e2e.World, steps string) { send(w, e2e.EventPrefix+string(stepped), steps) }

// trail records each call of a handler, like "a1#2" for the second attempt at "a1".
type trail struct{ e2e.Journal[string] }

func (tr *trail) then(next stepHandler) stepHandler {
	return func(ctx context.Context, msg *jetstream.Message[step]) error {
		tr.Add(fmt.Sprint(msg.Data.Key, msg.Data.N, "#", msg.Attempt))
		if next == nil {
			return nil
		}
		return next(ctx, msg)
	}
}

func (tr *trail) of(key string) string {
	return strings.Join(slices.DeleteFunc(tr.All(), func(call string) bool { return !strings.HasPrefix(call, key) }), " ")
}

func (tr *trail) await(t *testing.T, call string) {
	t.Helper()
	e2e.Eventually(t, call+" runs", func() bool { return slices.Contains(tr.All(), call) })
}

func loops(m *jetstream.Module) []jetstream.LoopHealth { return m.Health().Connections[0].Loops }

func TestAFailingMessageHoldsUpOnlyItsKeyUntilItIsDeadLettered(t *testing.T) {
	w := newWorld(t)
	var calls trail
	othersDone := make(chan struct{})
	m := serve(w, "events: {consumer: {max_deliver: 3}}", calls.then(func(_ context.Context, msg *jetstream.Message[step]) error {
		switch msg.Data {
		case step{Key: "a", N: 1}:
			<-othersDone
			return errNotYet
		case step{Key: "a", N: 2}:
			return jetstream.Drop("not needed")
		case step{Key: "b", N: 2}:
			close(othersDone)
		}
		return nil
	}))
	sendEvents(w, "a1 a2 a3 b1 b2")
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a1#2 a1#3 a2#1 a3#1", calls.of("a"))
	letters := w.AwaitLetters(m, 1)
	assert.Equal(t, 3, letters[0].Attempts)
}

func TestEachAttemptGetsThePayloadAsItIsStoredOrAsMiddlewareMakesIt(t *testing.T) {
	w := newWorld(t)
	var calls trail
	spoil := calls.then(func(_ context.Context, msg *jetstream.Message[step]) error {
		msg.Data.N = 0
		if msg.Attempt == 1 {
			return errNotYet
		}
		return nil
	})
	plain := serve(w, "", spoil)
	sendEvents(w, "a1")
	w.WaitDrained(plain)
	require.NoError(t, plain.Stop(t.Context()))

	m := w.Module("", e2e.RetrySoon)
	m.Use(jetstream.Middleware{Handle: func(next jetstream.HandlerFunc) jetstream.HandlerFunc {
		return func(ctx context.Context, msg *jetstream.Message[[]byte]) error {
			msg.Data = []byte(`{"Key":"a","N":7}`)
			return next(ctx, msg)
		}
	}})
	stepped.Handle(m, spoil, byKey)
	w.Start(m)
	sendEvents(w, "a2")
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a1#2 a7#1 a7#2", calls.of("a"))
}

func TestHandlersShareKeysAndOthersAreNotOrdered(t *testing.T) {
	w := newWorld(t)
	type payment struct{ Order string }
	var calls trail
	release := make(chan struct{})
	hold := calls.then(func(context.Context, *jetstream.Message[step]) error { <-release; return nil })
	m := w.Module("")
	stepped.Handle(m, hold, byKey)
	jetstream.Event[step]("loose").Handle(m, hold)
	jetstream.Event[payment]("paid").Handle(m, func(_ context.Context, msg *jetstream.Message[payment]) error {
		calls.Add("paid " + msg.Data.Order)
		return nil
	}, jetstream.OrderBy(func(msg *jetstream.Message[payment]) string { return msg.Data.Order }))
	w.Start(m)

	sendEvents(w, "a1")
	w.PublishRaw(e2e.EventPrefix+"paid", `{"Order":"a"}`, nil)
	sendEvents(w, "1 2")
	send(w, e2e.EventPrefix+"loose", "a8 a9")
	for _, call := range []string{"a1#1", "1#1", "2#1", "a8#1", "a9#1"} {
		calls.await(t, call)
	}
	assert.Empty(t, calls.of("paid"))
	close(release)
	calls.await(t, "paid a")
}

func TestAMessageWhoseKeyCannotBeFoundNeverRuns(t *testing.T) {
	w := newWorld(t)
	var calls trail
	m := w.Module("broadcast: {partitions: 3}", e2e.Quietly)
	announced.Handle(m, calls.then(nil), jetstream.OrderBy(func(msg *jetstream.Message[step]) string { return msg.Data.Key[:1] }))
	w.Start(m)
	w.PublishRaw("broadcast.announced", "not JSON", nil)
	send(w, "broadcast.announced", "1 a1")
	w.WaitDrained(m)
	assert.Equal(t, []string{"a1#1"}, calls.All())
	letters := w.AwaitLetters(m, 2)
	reasons := letters[0].Reason + letters[1].Reason
	assert.Contains(t, reasons, "decode the payload")
	assert.Contains(t, reasons, "find the key")
}

func TestHealthNamesTheKeyThatFillsMaxAckPending(t *testing.T) {
	w := newWorld(t)
	var calls trail
	release := make(chan struct{})
	m := serve(w, "events: {concurrency: 2, consumer: {max_ack_pending: 10, ack_wait: 3s}}", calls.then(func(_ context.Context, msg *jetstream.Message[step]) error {
		if msg.Data.Key == "stuck" {
			<-release
		}
		return nil
	}))
	sendEvents(w, "stuck1 stuck2 stuck3 stuck4 stuck5 stuck6 stuck7 stuck8 stuck9 b1 b2 stuck10 b3")
	calls.await(t, "b2#1")
	e2e.Eventually(t, "health names the key", func() bool {
		return strings.Contains(loops(m)[0].Warning, `key "stuck" have filled max_ack_pending (10)`)
	})
	assert.True(t, m.Health().Ready)
	e2e.HoldsFor(t, 1500*time.Millisecond, "what waits is kept alive", func() bool { return w.Consumer(eventStream, eventConsumer).NumRedelivered == 0 })
	close(release)
	w.WaitDrained(m)
	assert.Len(t, calls.All(), 13)
	e2e.Eventually(t, "the warning ends", func() bool { return !m.Health().Degraded })
}

func TestAHandoverUsesUpNoAttemptAndForgetsNone(t *testing.T) {
	w := newWorld(t)
	var calls trail
	var mayPass atomic.Bool
	handle := calls.then(func(_ context.Context, msg *jetstream.Message[step]) error {
		if msg.Data.N == 1 && !mayPass.Load() {
			return jetstream.RetryAfter(time.Duration(msg.Attempt-1)*3*time.Second, errNotYet)
		}
		return nil
	})
	const yaml = "events: {consumer: {max_deliver: 3}}"
	m := serve(w, yaml, handle)
	sendEvents(w, "a1 a2")
	calls.await(t, "a1#2")
	mayPass.Store(true)
	for i := range 4 {
		next := serve(w, yaml, handle)
		e2e.AwaitLoopState(t, next, jetstream.LoopStandingBy)
		assert.True(t, next.Health().Ready)
		assert.False(t, next.Health().Degraded)
		pin := w.Consumer(eventStream, eventConsumer).PriorityGroups[0].PinnedClientID
		require.NoError(t, m.Stop(t.Context()))
		assert.NotEqual(t, pin, w.Consumer(eventStream, eventConsumer).PriorityGroups[0].PinnedClientID, "the pin is given up")
		sendEvents(w, fmt.Sprint("b", i+2))
		calls.await(t, fmt.Sprint("b", i+2, "#1"))
		m = next
	}
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a1#2 a1#3 a2#1", calls.of("a"))
}

func TestAReplicaThatIsCutOffCancelsItsHandlersBeforeAnotherStarts(t *testing.T) {
	w := newWorld(t)
	relay, err := testbed.NewRelay(w.Nodes[0].Address())
	require.NoError(t, err)
	t.Cleanup(relay.Close)
	var calls trail
	const yaml = "events: {consumer: {ack_wait: 4s}}"
	cutOff := w.Module(yaml+"\nshutdown_timeout: 100ms", func(cfg *jetstream.Config) { cfg.Servers = []string{"nats://" + relay.Address()} })
	stepped.Handle(cutOff, calls.then(func(ctx context.Context, _ *jetstream.Message[step]) error {
		<-ctx.Done()
		calls.Add("a:cancelled")
		return nil
	}), byKey)
	require.NoError(t, cutOff.Start(t.Context()))
	defer func() { _ = cutOff.Stop(t.Context()) }() // It cannot reach the server.
	sendEvents(w, "a1 a2")
	calls.await(t, "a1#1")

	m := serve(w, yaml, calls.then(nil))
	relay.Freeze()
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a:cancelled a1#1 a2#1", calls.of("a"))
}

func TestAttemptsGoOnCountingAfterTheirReplicaIsLost(t *testing.T) {
	w := newWorld(t)
	relay, err := testbed.NewRelay(w.Nodes[0].Address())
	require.NoError(t, err)
	t.Cleanup(relay.Close)
	var calls trail
	const yaml = "events: {consumer: {ack_wait: 2s}}\nshutdown_timeout: 100ms"
	lost := w.Module(yaml, func(cfg *jetstream.Config) { cfg.Servers = []string{"nats://" + relay.Address()} })
	stepped.Handle(lost, calls.then(func(ctx context.Context, msg *jetstream.Message[step]) error {
		if msg.Attempt == 3 {
			<-ctx.Done()
		}
		return jetstream.RetryAfter(0, errNotYet)
	}), byKey)
	require.NoError(t, lost.Start(t.Context()))
	defer func() { _ = lost.Stop(t.Context()) }() // It cannot reach the server.
	sendEvents(w, "a1")
	calls.await(t, "a1#3")

	m := serve(w, yaml, calls.then(nil))
	roster, err := w.Conn().SubscribeSync(wire.RosterSubject(eventStream, eventConsumer))
	require.NoError(t, err)
	e2e.Eventually(t, "the replica tells of the failures", func() bool {
		msg, _ := roster.NextMsg(time.Second)
		return msg != nil && strings.Contains(string(msg.Data), `"failures":2`)
	})
	relay.Freeze()
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a1#2 a1#3 a1#3", calls.of("a"))
}

// keepsALongHandlerAlive is run on one server and on a cluster, which confirm keep-alives
// in different ways, as do a workqueue and a log.
func keepsALongHandlerAlive(t *testing.T, w *e2e.World) {
	var calls trail
	long := calls.then(func(ctx context.Context, _ *jetstream.Message[step]) error {
		backoff.Sleep(ctx, 4*time.Second)
		return ctx.Err()
	})
	m := w.Module("events: {consumer: {ack_wait: 4s}}\nbroadcast: {consumer: {ack_wait: 4s}}")
	stepped.Handle(m, long, byKey)
	announced.Handle(m, long, byKey)
	w.Start(m)
	sendEvents(w, "a1")
	announce(w, "b1")
	w.WaitDrained(m)
	assert.ElementsMatch(t, []string{"a1#1", "b1#1"}, calls.All())
}

func TestALongHandlerIsKeptAlive(t *testing.T) { keepsALongHandlerAlive(t, newWorld(t)) }

func TestAHandlerThatOutlastsItsKeepAliveIsCancelledAndRunAgain(t *testing.T) {
	w := newWorld(t)
	var calls trail
	var hasHung atomic.Bool
	m := serve(w, "events: {ack_extension: {max_duration: 100ms}, consumer: {ack_wait: 3s}}", calls.then(func(ctx context.Context, _ *jetstream.Message[step]) error {
		if hasHung.CompareAndSwap(false, true) {
			<-ctx.Done()
		}
		return ctx.Err()
	}))
	sendEvents(w, "a1 a2")
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a1#1 a2#1", calls.of("a"))
}

func TestARateLimitHoldsBackStartsAndUsesUpNoAttempt(t *testing.T) {
	w := newWorld(t)
	var calls trail
	var valve jetstream.Valve
	valve.SetRate(0.001) // The first message has the one token.
	m := serve(w, "", calls.then(nil), jetstream.WithValve(&valve))
	sendEvents(w, "a1 b1 a2")
	calls.await(t, "a1#1")
	e2e.HoldsFor(t, 300*time.Millisecond, "no other starts", func() bool { return len(calls.All()) == 1 })
	valve.SetRate(20)
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a2#1 b1#1", calls.of("a")+" "+calls.of("b"))
}

func TestAStopAtItsDeadlineLeavesTheKeyToTheNextReplica(t *testing.T) {
	w := newWorld(t)
	var calls trail
	m := serve(w, "shutdown_timeout: 50ms", calls.then(func(ctx context.Context, _ *jetstream.Message[step]) error {
		<-ctx.Done()
		return ctx.Err()
	}))
	sendEvents(w, "a1 a2")
	calls.await(t, "a1#1")
	next := serve(w, "", calls.then(nil))
	require.ErrorIs(t, m.Stop(t.Context()), context.DeadlineExceeded)
	w.WaitDrained(next)
	assert.Equal(t, "a1#1 a1#1 a2#1", calls.of("a"))
}

func TestAnOutageUsesUpNoAttemptAndAPausedReplicaMakesWay(t *testing.T) {
	w := newWorld(t)
	var valve jetstream.Valve
	const yaml = "events: {retry: [1m], consumer: {max_deliver: 2}, outage_limit: 1h}"
	// The six keys fail together. One that failed twice before the others had failed
	// once would show no outage, and be a dead letter.
	var runs atomic.Int32
	allHaveBegun := make(chan struct{})
	broken := serve(w, strings.Replace(yaml, "1m", "200ms", 1), func(ctx context.Context, _ *jetstream.Message[step]) error {
		run := runs.Add(1)
		if run == 6 {
			close(allHaveBegun)
		}
		select {
		case <-allHaveBegun:
		case <-ctx.Done():
		}
		return errNotYet
	}, jetstream.WithValve(&valve))
	sendEvents(w, "a1 b1 c1 d1 e1 f1 a2 f2")
	e2e.AwaitLoopState(t, broken, jetstream.LoopProbing)

	var calls trail
	sound := serve(w, yaml, calls.then(nil))
	valve.Pause()
	w.WaitDrained(sound)
	assert.Len(t, calls.All(), 8)
	assert.Empty(t, w.DeadLetters(sound))
}

func TestAKeyedSubscriptionHealsWhenItsConsumerIsDeleted(t *testing.T) {
	w := newWorld(t)
	var calls trail
	var healed atomic.Bool
	m := serve(w, "", calls.then(func(ctx context.Context, _ *jetstream.Message[step]) error {
		if healed.CompareAndSwap(false, true) {
			<-ctx.Done()
		}
		return ctx.Err()
	}))
	sendEvents(w, "a1 a2")
	calls.await(t, "a1#1")
	require.NoError(t, w.JS.DeleteConsumer(t.Context(), eventStream, eventConsumer))
	w.AwaitQueueLength(0)
	assert.Equal(t, "a1#1 a1#1 a2#1", calls.of("a"))
	e2e.AwaitLoopState(t, m, jetstream.LoopConsuming)
}
