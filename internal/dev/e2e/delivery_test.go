package e2e

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/jetstream"
)

func TestMostSpecificPatternGetsTheMessage(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.module("")
	var routes journal[string]
	for _, pattern := range []string{">", "order.>", "*.eu.paid", "order.*.paid", "order.eu.*", "order.*.item.>", "order.eu.paid"} {
		jetstream.Event[order](pattern).Handle(m, func(_ context.Context, msg *jetstream.Message[order]) error {
			routes.add(fmt.Sprint(strings.TrimPrefix(msg.Subject, eventPrefix), " to ", pattern, " ", msg.Wildcards()))
			return nil
		})
	}
	w.Start(m)

	want := []string{
		"order.eu.paid to order.eu.paid []",
		"order.eu.sent to order.eu.* [sent]",
		"order.us.paid to order.*.paid [us]",
		"order.us.sent to order.> [us.sent]",
		"order.eu.item.added.gift to order.*.item.> [eu added.gift]",
		"refund.eu.paid to *.eu.paid [refund]",
		"order to > [order]",
	}
	for _, route := range want {
		w.publishRaw(eventPrefix+strings.Fields(route)[0], "{}", nil)
	}
	w.WaitDrained(m)
	assert.ElementsMatch(t, want, routes.all())
}

type fragileError struct{ text string }

func (e *fragileError) Error() string { return e.text }

func TestHandlerResultChoosesTheOutcome(t *testing.T) {
	t.Parallel()
	failure := errors.New("no stock")
	exhausted := []jetstream.Outcome{jetstream.Retried, jetstream.DeadLettered}
	for name, tc := range map[string]struct {
		result   func(context.Context) error
		outcomes []jetstream.Outcome
		reason   string // of the dead letter, if there is one
	}{
		"nil":         {func(context.Context) error { return nil }, []jetstream.Outcome{jetstream.Acked}, ""},
		"error":       {func(context.Context) error { return failure }, exhausted, "no stock"},
		"retry after": {func(context.Context) error { return jetstream.RetryAfter(time.Millisecond, failure) }, exhausted, "no stock"},
		"drop":        {func(context.Context) error { return jetstream.Drop("spam\r\n+ACK") }, []jetstream.Outcome{jetstream.Dropped}, ""},
		"wrapped dead letter": {
			func(context.Context) error { return fmt.Errorf("save: %w", jetstream.DeadLetter(failure)) }, exhausted[1:], "save: no stock",
		},
		"dead letter without a cause": {func(context.Context) error { return jetstream.DeadLetter(nil) }, exhausted[1:], "handler's request"},
		"panic":                       {func(context.Context) error { panic("boom") }, exhausted, `panic: boom\ngoroutine`},
		"typed nil":                   {func(context.Context) error { return (*fragileError)(nil) }, exhausted, "<nil>"},
		"timeout":                     {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, exhausted, "deadline exceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			m := w.module("events: {timeout: 1h, retry: [1h], consumer: {max_deliver: 2}}")
			orderCreated.Handle(m, func(ctx context.Context, _ *jetstream.Message[order]) error { return tc.result(ctx) },
				jetstream.WithTimeout(20*time.Millisecond), jetstream.WithRetry(time.Millisecond))
			var outcomes journal[jetstream.Outcome]
			m.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { outcomes.add(r.Outcome) }})
			w.Start(m)

			w.publish(m, 1)
			w.awaitQueueLength(0)
			assert.Equal(t, tc.outcomes, outcomes.all())
			if tc.reason == "" {
				assert.Empty(t, w.DeadLetters(m))
				return
			}
			letter := w.awaitLetters(m, 1)[0]
			assert.Contains(t, letter.Reason, tc.reason)
			assert.Equal(t, len(tc.outcomes), letter.Attempts)
		})
	}
}

func TestHandlerThatEndsItsGoroutineIsRetried(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var handled recorder[order]
	m := w.serveOrders("events: {concurrency: 1}", func(ctx context.Context, msg *jetstream.Message[order]) error {
		if msg.Attempt == 1 {
			runtime.Goexit()
		}
		return handled.handle(ctx, msg)
	})
	w.publish(m, 1, 2)
	assert.Equal(t, idsUpTo(2), sortedIDs(handled.await(t, 2)))
}

func TestRetriesFollowTheCurve(t *testing.T) {
	t.Parallel()
	for name, steps := range map[string][]time.Duration{
		"plain consumer":        nil,
		"consumer with backoff": {5 * time.Second, 6 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.platformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxDeliver: 5, BackOff: steps})
			runs := make(chan time.Time, 5)
			m := w.serveOrders(boundOrders+"events: {retry: [300ms, 1500ms]}", func(_ context.Context, msg *jetstream.Message[order]) error {
				if runs <- time.Now(); msg.Attempt < 3 {
					return errors.New("not yet")
				}
				return nil
			})
			w.publish(m, 1)
			first, second, third := receive(t, runs), receive(t, runs), receive(t, runs)
			assert.WithinRange(t, second, first.Add(300*time.Millisecond), first.Add(1400*time.Millisecond))
			assert.WithinRange(t, third, second.Add(1500*time.Millisecond), second.Add(2450*time.Millisecond))
			w.awaitQueueLength(0)
			assert.Empty(t, runs)
		})
	}
}

func TestMiddlewareWrapsInOrder(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.module("")
	var steps journal[string]
	for _, name := range []string{"outer", "inner"} {
		m.Use(jetstream.Middleware{
			Send: func(next jetstream.SendFunc) jetstream.SendFunc {
				return func(ctx context.Context, out *jetstream.Outgoing) (jetstream.Receipt, error) {
					out.Header.Add("via", name)
					return next(ctx, out)
				}
			},
			Handle: func(next jetstream.HandlerFunc) jetstream.HandlerFunc {
				return func(ctx context.Context, msg *jetstream.Message[[]byte]) error {
					steps.add(name + " " + string(msg.Data))
					defer steps.add(name + " done")
					msg.Data = []byte(`{"id":2}`)
					return next(ctx, msg)
				}
			},
		})
	}
	orderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[order]) error {
		steps.add(fmt.Sprint("handler ", msg.Data.ID, msg.Header.Values("via")))
		return rejectOrder(ctx, msg)
	})
	w.Start(m)

	w.publish(m, 1)
	assert.JSONEq(t, `{"id":1}`, string(w.awaitLetters(m, 1)[0].Data), "the letter has the original")
	assert.Equal(t, []string{`outer {"id":1}`, `inner {"id":2}`, "handler 2 [outer inner]", "inner done", "outer done"}, steps.all())
}

func TestHooksAreToldAndMayPanic(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.module("")
	orderCreated.Handle(m, acceptOrder)
	var states journal[jetstream.State]
	var loops journal[jetstream.LoopState]
	results := make(chan jetstream.Result, 1)
	m.Observe(jetstream.Hooks{OnResult: func(jetstream.Result) { panic("broken hook") }})
	m.Observe(jetstream.Hooks{
		OnState:  states.add,
		OnLoop:   func(h jetstream.LoopHealth) { loops.add(h.State) },
		OnResult: func(r jetstream.Result) { results <- r },
	})
	w.Start(m)

	w.publish(m, 1)
	result := receive(t, results)
	assert.Equal(t, jetstream.Result{
		Connection: "default", Kind: "event", Stream: eventStream, Pattern: "order.created", Subject: createdSubject,
		Attempt: 1, Outcome: jetstream.Acked, Duration: result.Duration, Header: result.Header,
	}, result)
	assert.Equal(t, createdSubject, result.Header.Get("x-subject"))
	w.awaitQueueLength(0)
	require.NoError(t, m.Stop(t.Context()))
	assert.Equal(t, []jetstream.State{jetstream.Starting, jetstream.Running, jetstream.Stopping, jetstream.Stopped}, states.all())
	assert.Equal(t, []jetstream.LoopState{jetstream.LoopConsuming}, loops.all())
}

func TestBusyReplicaLeavesTheBacklogToAnother(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provisionOrders("")
	w.enqueueOrders(idsUpTo(100)...)
	busy := newTurnstile()
	m := w.serveOrders("events: {concurrency: 4}", busy.hold)
	busy.await(t, 4)

	var free recorder[order]
	w.serveOrders("", free.handle)
	free.await(t, 96)
	assert.Len(t, busy.all(), 4, "no more handlers run than the concurrency")
	busy.open()
	w.WaitDrained(m)
	requireEachRanOnce(t, append(busy.all(), free.all()...), 100)
}

func TestSingleAttemptIsNeverFetchedAhead(t *testing.T) {
	t.Parallel()
	for _, retention := range []string{"workqueue", "limits"} {
		t.Run(retention, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			yaml := "events: {concurrency: 2, consumer: {max_deliver: 1}, stream: {retention: " + retention + "}}"
			w.provisionOrders(yaml)
			w.enqueueOrders(idsUpTo(400)...)
			slow := newTurnstile()
			defer slow.open()
			w.serveOrders(yaml, func(ctx context.Context, msg *jetstream.Message[order]) error {
				if msg.Data.ID <= 200 { // a pace at which it would fetch ahead
					return nil
				}
				return slow.hold(ctx, msg)
			})
			slow.await(t, 2)
			holdsFor(t, 200*time.Millisecond, "only running messages are fetched", func() bool {
				return w.consumer(eventStream, eventConsumer).Delivered.Consumer == 202
			})
		})
	}
}

func TestSlowHandlerIsKeptAlive(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	slow := newTurnstile()
	m := w.serveOrders("events: {consumer: {ack_wait: 1s, max_ack_pending: 1}}", slow.hold)
	w.publish(m, 1, 2)
	slow.await(t, 1)
	holdsFor(t, 3*time.Second, "the loop is healthy and nothing is delivered again", func() bool {
		return m.Health().Ready && w.consumer(eventStream, eventConsumer).Delivered.Consumer == 1
	})
	slow.open()
	w.WaitDrained(m)
	requireEachRanOnce(t, slow.all(), 2)
}

func TestKeepAliveEndsAtItsLongestDuration(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	stuck := newTurnstile()
	defer stuck.open()
	m := w.serveOrders("events: {ack_extension: {max_duration: 200ms}, consumer: {ack_wait: 500ms, max_deliver: 2}}", stuck.hold)
	w.publish(m, 1)
	assert.Equal(t, 2, stuck.await(t, 2)[1].Attempt)
	assert.Contains(t, w.awaitLetters(m, 1)[0].Reason, "never settled")
	w.awaitQueueLength(0)
}

func TestBurstIsHandledOnce(t *testing.T) {
	t.Parallel()
	const burst = 25_000
	w := newWorld(t)
	m := w.module("events: {stream: {storage: memory}}")
	var handled recorder[order]
	var failures journal[error]
	orderCreated.Handle(m, handled.handle)
	m.Observe(jetstream.Hooks{OnError: func(_ string, err error) { failures.add(err) }})
	w.Start(m)

	w.enqueueOrders(idsUpTo(burst)...)
	w.WaitDrained(m)
	requireEachRanOnce(t, handled.all(), burst)
	assert.Empty(t, failures.all(), "a slow consumer would be reported")
}

func TestBoundConsumersPullLimitsAreRespected(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]natsjs.ConsumerConfig{
		"max_batch":   {MaxRequestBatch: 3},
		"max_expires": {MaxRequestExpires: 50 * time.Millisecond},
		"max_bytes":   {MaxRequestMaxBytes: 1000},
		"max_waiting": {MaxWaiting: 1},
		"pinned":      {PriorityPolicy: natsjs.PriorityPolicyPinned, PriorityGroups: []string{"workers"}, PinnedTTL: time.Minute},
		"overflow":    {PriorityPolicy: natsjs.PriorityPolicyOverflow, PriorityGroups: []string{"workers"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			if config.PriorityGroups != nil {
				w.needs(11)
			}
			w.platformQueue(natsjs.WorkQueuePolicy, config)
			m := w.module(boundOrders)
			var handled recorder[order]
			var loops journal[jetstream.LoopHealth]
			orderCreated.Handle(m, handled.handle)
			m.Observe(jetstream.Hooks{OnLoop: loops.add})
			w.enqueueOrders(idsUpTo(200)...)
			w.publishRaw(createdSubject, `{"id":201}`+strings.Repeat(" ", 5000), nats.Header{"Nats-Pin-Id": {"forged"}})
			w.Start(m)

			handled.await(t, 201)
			// Long enough for every pull to expire and be sent again.
			holdsFor(t, 1500*time.Millisecond, "the idle loop is healthy", func() bool { return m.Health().Ready })
			w.publish(m, 202)
			requireEachRanOnce(t, handled.await(t, 202), 202)
			assert.Len(t, loops.all(), 1, "the loop never left its first state")
		})
	}
}

func TestReplicasShareAConsumerThatTakesOneWaitingPull(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.platformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxWaiting: 1})
	var handled recorder[order]
	work := func(ctx context.Context, msg *jetstream.Message[order]) error {
		backoff.Sleep(ctx, time.Millisecond)
		return handled.handle(ctx, msg)
	}
	w.serveOrders(boundOrders, work)
	m := w.serveOrders(boundOrders, work)
	w.enqueueOrders(idsUpTo(500)...)
	w.WaitDrained(m)
	requireEachRanOnce(t, handled.all(), 500)
}

func TestServiceCountsAttemptsWhereTheServerDoesNot(t *testing.T) {
	t.Parallel()
	for retention, left := range map[natsjs.RetentionPolicy]uint64{natsjs.WorkQueuePolicy: 0, natsjs.InterestPolicy: 0, natsjs.LimitsPolicy: 1} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.platformQueue(retention, natsjs.ConsumerConfig{MaxDeliver: -1})
			var runs recorder[order]
			m := w.serveOrders(boundOrders+"events: {consumer: {max_deliver: 3}}", func(ctx context.Context, msg *jetstream.Message[order]) error {
				return errors.Join(runs.handle(ctx, msg), errors.New("no stock"))
			})
			w.publish(m, 1)
			assert.Equal(t, 3, w.awaitLetters(m, 1)[0].Attempts)
			w.WaitDrained(m)
			w.awaitQueueLength(left)
			assert.Len(t, runs.all(), 3)
		})
	}
}

func TestAttemptsAreUnlimitedOnlyIfBothSidesSaySo(t *testing.T) {
	t.Parallel()
	succeedLate := func(_ context.Context, msg *jetstream.Message[order]) error {
		if msg.Attempt < 12 {
			return errors.New("not yet")
		}
		return nil
	}
	for serverLimit, letters := range map[int]int{-1: 0, 7: 1} {
		t.Run(fmt.Sprint("server limit ", serverLimit), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.platformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxDeliver: serverLimit})
			m := w.serveOrders(boundOrders+"events: {consumer: {max_deliver: -1}}", succeedLate)
			w.publish(m, 1)
			w.awaitQueueLength(0)
			for _, letter := range w.awaitLetters(m, letters) {
				assert.Equal(t, serverLimit, letter.Attempts)
			}
		})
	}
}

func TestUnhandledSubjectOnASharedLog(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		filters []string
		outcome jetstream.Outcome
		letters int
	}{
		"let in by a wildcard":                 {[]string{eventPrefix + ">"}, jetstream.Skipped, 0},
		"under a wildcard for a newer replica": {[]string{createdSubject, eventPrefix + "*.paid"}, jetstream.DeadLettered, 1},
		"named by a filter":                    {[]string{createdSubject, eventPrefix + "order.paid"}, jetstream.DeadLettered, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.platformQueue(natsjs.LimitsPolicy, natsjs.ConsumerConfig{FilterSubjects: tc.filters, MaxDeliver: 1})
			m := w.module(boundOrders)
			orderCreated.Handle(m, acceptOrder)
			outcomes := make(chan jetstream.Outcome, 1)
			m.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { outcomes <- r.Outcome }})
			w.Start(m)

			w.publishRaw(eventPrefix+"order.paid", "{}", nil)
			assert.Equal(t, tc.outcome, receive(t, outcomes))
			w.WaitDrained(m)
			assert.Len(t, w.DeadLetters(m), tc.letters)
		})
	}
}

func TestOldReplicaLeavesANewHandlersMessagesToTheNewReplica(t *testing.T) {
	t.Parallel()
	const count = 40
	for name, tc := range map[string]struct {
		yaml, prefix string
		handle       func(m *jetstream.Module, pattern string, fn orderHandler)
	}{
		"broadcast": {"broadcast: {retry: [10ms], consumer: {max_deliver: 1000}}", "broadcast.", handleAsBroadcast},
		"limits":    {"events: {retry: [10ms], consumer: {max_deliver: 1000}, stream: {retention: limits}}", eventPrefix, handleAsEvent},
		"interest":  {"events: {retry: [10ms], consumer: {max_deliver: 1000}, stream: {retention: interest}}", eventPrefix, handleAsEvent},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			old, current := w.module(tc.yaml, quietly), w.module(tc.yaml)
			var handled recorder[order]
			tc.handle(old, "order.created", acceptOrder)
			tc.handle(current, "order.created", acceptOrder)
			tc.handle(current, "price.*", handled.handle)
			var outcomes journal[jetstream.Outcome]
			old.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { outcomes.add(r.Outcome) }})
			w.Start(current)
			w.Start(old)

			for _, id := range idsUpTo(count) {
				w.publishRaw(tc.prefix+"price.changed", fmt.Sprintf(`{"id":%d}`, id), nil)
			}
			assert.Equal(t, idsUpTo(count), sortedIDs(handled.await(t, count)))
			assert.Contains(t, outcomes.all(), jetstream.Retried)
			assert.NotContains(t, outcomes.all(), jetstream.Skipped)
		})
	}
}

func handleAsEvent(m *jetstream.Module, pattern string, fn orderHandler) {
	jetstream.Event[order](pattern).Handle(m, fn)
}

func handleAsBroadcast(m *jetstream.Module, pattern string, fn orderHandler) {
	jetstream.Broadcast[order](pattern).Handle(m, fn)
}
