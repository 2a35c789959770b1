package delivery_test

import (
	"context"
	"encoding/json"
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

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func TestMostSpecificPatternGetsTheMessage(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("")
	var routes e2e.Journal[string]
	for _, pattern := range []string{">", "order.>", "*.eu.paid", "order.*.paid", "order.eu.*", "order.*.item.>", "order.eu.paid"} {
		jetstream.Event[e2e.Order](pattern).Handle(m, func(_ context.Context, msg *jetstream.Message[e2e.Order]) error {
			routes.Add(fmt.Sprint(strings.TrimPrefix(msg.Subject, e2e.EventPrefix), " to ", pattern, " ", msg.Wildcards()))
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
		w.PublishRaw(e2e.EventPrefix+strings.Fields(route)[0], "{}", nil)
	}
	w.WaitDrained(m)
	assert.ElementsMatch(t, want, routes.All())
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
			w := e2e.NewWorld(t)
			m := w.Module("events: {timeout: 1h, retry: [1h], consumer: {max_deliver: 2}}")
			e2e.OrderCreated.Handle(m, func(ctx context.Context, _ *jetstream.Message[e2e.Order]) error { return tc.result(ctx) },
				jetstream.WithTimeout(20*time.Millisecond), jetstream.WithRetry(time.Millisecond))
			var outcomes e2e.Journal[jetstream.Outcome]
			m.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { outcomes.Add(r.Outcome) }})
			w.Start(m)

			w.Publish(m, 1)
			w.AwaitQueueLength(0)
			assert.Equal(t, tc.outcomes, outcomes.All())
			if tc.reason == "" {
				assert.Empty(t, w.DeadLetters(m))
				return
			}
			letter := w.AwaitLetters(m, 1)[0]
			assert.Contains(t, letter.Reason, tc.reason)
			assert.Equal(t, len(tc.outcomes), letter.Attempts)
		})
	}
}

func TestHandlerThatEndsItsGoroutineIsRetried(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var handled e2e.Recorder[e2e.Order]
	m := w.ServeOrders("events: {concurrency: 1}", func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
		if msg.Attempt == 1 {
			runtime.Goexit()
		}
		return handled.Handle(ctx, msg)
	})
	w.Publish(m, 1, 2)
	assert.Equal(t, e2e.IDsUpTo(2), e2e.SortedIDs(handled.Await(t, 2)))
}

func TestRetriesFollowTheCurve(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		backOff   []time.Duration
		secondNak time.Duration
	}{
		"plain consumer": {nil, 1500 * time.Millisecond},
		// The server adds the growth of its own backoff, one second, to what is asked for.
		"consumer with backoff": {[]time.Duration{5 * time.Second, 6 * time.Second}, 500 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.PlatformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxDeliver: 5, BackOff: c.backOff})
			acks, err := w.Conn().SubscribeSync("$JS.ACK.>")
			require.NoError(t, err)
			require.NoError(t, w.Conn().Flush())
			runs := make(chan time.Time, 5)
			m := w.ServeOrders(e2e.BoundOrders+"events: {retry: [300ms, 1500ms]}", func(_ context.Context, msg *jetstream.Message[e2e.Order]) error {
				runs <- time.Now()
				if msg.Attempt < 3 {
					return errors.New("not yet")
				}
				return nil
			})
			w.Publish(m, 1)
			first, second, third := e2e.Receive(t, runs), e2e.Receive(t, runs), e2e.Receive(t, runs)
			assert.GreaterOrEqual(t, second.Sub(first), 300*time.Millisecond)
			assert.GreaterOrEqual(t, third.Sub(second), 1500*time.Millisecond)
			assert.Equal(t, 300*time.Millisecond, nextNakDelay(t, acks))
			assert.Equal(t, c.secondNak, nextNakDelay(t, acks))
			w.AwaitQueueLength(0)
			assert.Empty(t, runs)
		})
	}
}

// nextNakDelay returns the delay that the next nak on the wire asks for.
func nextNakDelay(t *testing.T, acks *nats.Subscription) time.Duration {
	t.Helper()
	for {
		ack, err := acks.NextMsg(e2e.Patience)
		require.NoError(t, err)
		body, isNak := strings.CutPrefix(string(ack.Data), "-NAK")
		if isNak {
			var nak struct{ Delay time.Duration }
			require.NoError(t, json.Unmarshal([]byte(body), &nak))
			return nak.Delay
		}
	}
}

func TestMiddlewareWrapsInOrder(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("")
	var steps e2e.Journal[string]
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
					steps.Add(name + " " + string(msg.Data))
					defer steps.Add(name + " done")
					msg.Data = []byte(`{"id":2}`)
					return next(ctx, msg)
				}
			},
		})
	}
	e2e.OrderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
		steps.Add(fmt.Sprint("handler ", msg.Data.ID, msg.Header.Values("via")))
		return e2e.RejectOrder(ctx, msg)
	})
	w.Start(m)

	w.Publish(m, 1)
	assert.JSONEq(t, `{"id":1}`, string(w.AwaitLetters(m, 1)[0].Data), "the letter has the original")
	assert.Equal(t, []string{`outer {"id":1}`, `inner {"id":2}`, "handler 2 [outer inner]", "inner done", "outer done"}, steps.All())
}

func TestHooksAreToldAndMayPanic(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("")
	e2e.OrderCreated.Handle(m, e2e.AcceptOrder)
	var states e2e.Journal[jetstream.State]
	var loops e2e.Journal[jetstream.LoopState]
	results := make(chan jetstream.Result, 1)
	m.Observe(jetstream.Hooks{OnResult: func(jetstream.Result) { panic("broken hook") }})
	m.Observe(jetstream.Hooks{
		OnState:  states.Add,
		OnLoop:   func(h jetstream.LoopHealth) { loops.Add(h.State) },
		OnResult: func(r jetstream.Result) { results <- r },
	})
	w.Start(m)

	w.Publish(m, 1)
	result := e2e.Receive(t, results)
	assert.Equal(t, jetstream.Result{
		Connection: "default", Subscription: "event", Kind: "event", Stream: e2e.EventStream, Pattern: "order.created", Subject: e2e.CreatedSubject,
		Attempt: 1, Outcome: jetstream.Acked, Duration: result.Duration, Header: result.Header,
	}, result)
	assert.Equal(t, e2e.CreatedSubject, result.Header.Get("x-subject"))
	w.AwaitQueueLength(0)
	require.NoError(t, m.Stop(t.Context()))
	assert.Equal(t, []jetstream.State{jetstream.Starting, jetstream.Running, jetstream.Stopping, jetstream.Stopped}, states.All())
	assert.Equal(t, []jetstream.LoopState{jetstream.LoopConsuming}, loops.All())
}

func TestBusyReplicaLeavesTheBacklogToAnother(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	w.EnqueueOrders(e2e.IDsUpTo(100)...)
	busy := e2e.NewTurnstile()
	m := w.ServeOrders("events: {concurrency: 4}", busy.Hold)
	busy.Await(t, 4)

	var free e2e.Recorder[e2e.Order]
	w.ServeOrders("", free.Handle)
	free.Await(t, 96)
	assert.Len(t, busy.All(), 4, "no more handlers run than the concurrency")
	busy.Open()
	w.WaitDrained(m)
	e2e.RequireEachRanOnce(t, append(busy.All(), free.All()...), 100)
}

func TestSingleAttemptIsNeverFetchedAhead(t *testing.T) {
	t.Parallel()
	for _, retention := range []string{"workqueue", "limits"} {
		t.Run(retention, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			yaml := "events: {concurrency: 2, consumer: {max_deliver: 1}, stream: {retention: " + retention + "}}"
			w.ProvisionOrders(yaml)
			w.EnqueueOrders(e2e.IDsUpTo(400)...)
			slow := e2e.NewTurnstile()
			defer slow.Open()
			w.ServeOrders(yaml, func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
				if msg.Data.ID <= 200 { // a pace at which it would fetch ahead
					return nil
				}
				return slow.Hold(ctx, msg)
			})
			slow.Await(t, 2)
			e2e.HoldsFor(t, 200*time.Millisecond, "only running messages are fetched", func() bool {
				return w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer == 202
			})
		})
	}
}

func TestSlowHandlerIsKeptAlive(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	slow := e2e.NewTurnstile()
	m := w.ServeOrders("events: {consumer: {ack_wait: 1s, max_ack_pending: 1}}", slow.Hold)
	w.Publish(m, 1, 2)
	slow.Await(t, 1)
	e2e.HoldsFor(t, 3*time.Second, "the loop is healthy and nothing is delivered again", func() bool {
		return m.Health().Ready && w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer == 1
	})
	slow.Open()
	w.WaitDrained(m)
	e2e.RequireEachRanOnce(t, slow.All(), 2)
}

func TestKeepAliveEndsAtItsLongestDuration(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	stuck := e2e.NewTurnstile()
	defer stuck.Open()
	m := w.ServeOrders("events: {ack_extension: {max_duration: 200ms}, consumer: {ack_wait: 500ms, max_deliver: 2}}", stuck.Hold)
	w.Publish(m, 1)
	assert.Equal(t, 2, stuck.Await(t, 2)[1].Attempt)
	assert.Contains(t, w.AwaitLetters(m, 1)[0].Reason, "never settled")
	w.AwaitQueueLength(0)
}

func TestBurstIsHandledOnce(t *testing.T) {
	t.Parallel()
	const burst = 25_000
	w := e2e.NewWorld(t)
	m := w.Module("events: {stream: {storage: memory}}")
	var handled e2e.Recorder[e2e.Order]
	var failures e2e.Journal[error]
	e2e.OrderCreated.Handle(m, handled.Handle)
	m.Observe(jetstream.Hooks{OnError: func(_ string, err error) { failures.Add(err) }})
	w.Start(m)

	w.EnqueueOrders(e2e.IDsUpTo(burst)...)
	w.WaitDrained(m)
	e2e.RequireEachRanOnce(t, handled.All(), burst)
	assert.Empty(t, failures.All(), "a slow consumer would be reported")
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
			w := e2e.NewWorld(t)
			if config.PriorityGroups != nil {
				w.Needs(11)
			}
			w.PlatformQueue(natsjs.WorkQueuePolicy, config)
			m := w.Module(e2e.BoundOrders)
			var handled e2e.Recorder[e2e.Order]
			var loops e2e.Journal[jetstream.LoopHealth]
			e2e.OrderCreated.Handle(m, handled.Handle)
			m.Observe(jetstream.Hooks{OnLoop: loops.Add})
			w.EnqueueOrders(e2e.IDsUpTo(200)...)
			w.PublishRaw(e2e.CreatedSubject, `{"id":201}`+strings.Repeat(" ", 5000), nats.Header{"Nats-Pin-Id": {"forged"}})
			w.Start(m)

			handled.Await(t, 201)
			// Long enough for every pull to expire and be sent again.
			e2e.HoldsFor(t, 1500*time.Millisecond, "the idle loop is healthy", func() bool { return m.Health().Ready })
			w.Publish(m, 202)
			e2e.RequireEachRanOnce(t, handled.Await(t, 202), 202)
			assert.Len(t, loops.All(), 1, "the loop never left its first state")
		})
	}
}

// While one replica's pull waits, the server refuses the other's. The refused
// replica must keep asking, or it would starve while its neighbour is busy.
func TestReplicasShareAConsumerThatTakesOneWaitingPull(t *testing.T) {
	t.Parallel()
	const total, concurrency = 500, 4
	w := e2e.NewWorld(t)
	w.PlatformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxWaiting: 1})
	config := fmt.Sprintf("%sevents: {concurrency: %d}", e2e.BoundOrders, concurrency)
	first, second := e2e.NewTurnstile(), e2e.NewTurnstile()
	defer first.Open()
	defer second.Open()
	w.ServeOrders(config, first.Hold)
	e2e.Eventually(t, "the first replica's pull waits", func() bool {
		return w.Consumer(e2e.EventStream, e2e.EventConsumer).NumWaiting == 1
	})
	m := w.ServeOrders(config, second.Hold)

	w.EnqueueOrders(e2e.IDsUpTo(total)...)
	first.Await(t, concurrency)
	second.Await(t, concurrency)
	second.Open()
	second.Await(t, total-concurrency)
	first.Open()
	w.WaitDrained(m)
	e2e.RequireEachRanOnce(t, append(first.All(), second.All()...), total)
}

func TestServiceCountsAttemptsWhereTheServerDoesNot(t *testing.T) {
	t.Parallel()
	for retention, left := range map[natsjs.RetentionPolicy]uint64{natsjs.WorkQueuePolicy: 0, natsjs.InterestPolicy: 0, natsjs.LimitsPolicy: 1} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.PlatformQueue(retention, natsjs.ConsumerConfig{MaxDeliver: -1})
			var runs e2e.Recorder[e2e.Order]
			m := w.ServeOrders(e2e.BoundOrders+"events: {consumer: {max_deliver: 3}}", func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
				return errors.Join(runs.Handle(ctx, msg), errors.New("no stock"))
			})
			w.Publish(m, 1)
			assert.Equal(t, 3, w.AwaitLetters(m, 1)[0].Attempts)
			w.WaitDrained(m)
			w.AwaitQueueLength(left)
			assert.Len(t, runs.All(), 3)
		})
	}
}

func TestAttemptsAreUnlimitedOnlyIfBothSidesSaySo(t *testing.T) {
	t.Parallel()
	succeedLate := func(_ context.Context, msg *jetstream.Message[e2e.Order]) error {
		if msg.Attempt < 12 {
			return errors.New("not yet")
		}
		return nil
	}
	for serverLimit, letters := range map[int]int{-1: 0, 7: 1} {
		t.Run(fmt.Sprint("server limit ", serverLimit), func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.PlatformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxDeliver: serverLimit})
			m := w.ServeOrders(e2e.BoundOrders+"events: {consumer: {max_deliver: -1}}", succeedLate)
			w.Publish(m, 1)
			w.AwaitQueueLength(0)
			for _, letter := range w.AwaitLetters(m, letters) {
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
		"let in by a wildcard":                 {[]string{e2e.EventPrefix + ">"}, jetstream.Skipped, 0},
		"under a wildcard for a newer replica": {[]string{e2e.CreatedSubject, e2e.EventPrefix + "*.paid"}, jetstream.DeadLettered, 1},
		"named by a filter":                    {[]string{e2e.CreatedSubject, e2e.EventPrefix + "order.paid"}, jetstream.DeadLettered, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.PlatformQueue(natsjs.LimitsPolicy, natsjs.ConsumerConfig{FilterSubjects: tc.filters, MaxDeliver: 1})
			m := w.Module(e2e.BoundOrders)
			e2e.OrderCreated.Handle(m, e2e.AcceptOrder)
			outcomes := make(chan jetstream.Outcome, 1)
			m.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { outcomes <- r.Outcome }})
			w.Start(m)

			w.PublishRaw(e2e.EventPrefix+"order.paid", "{}", nil)
			assert.Equal(t, tc.outcome, e2e.Receive(t, outcomes))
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
		handle       func(m *jetstream.Module, pattern string, fn e2e.OrderHandler)
	}{
		"broadcast": {"broadcast: {retry: [10ms], consumer: {max_deliver: 1000}}", "broadcast.", handleAsBroadcast},
		"limits":    {"events: {retry: [10ms], consumer: {max_deliver: 1000}, stream: {retention: limits}}", e2e.EventPrefix, handleAsEvent},
		"interest":  {"events: {retry: [10ms], consumer: {max_deliver: 1000}, stream: {retention: interest}}", e2e.EventPrefix, handleAsEvent},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			old, current := w.Module(tc.yaml, e2e.Quietly), w.Module(tc.yaml)
			var handled e2e.Recorder[e2e.Order]
			tc.handle(old, "order.created", e2e.AcceptOrder)
			tc.handle(current, "order.created", e2e.AcceptOrder)
			tc.handle(current, "price.*", handled.Handle)
			var outcomes e2e.Journal[jetstream.Outcome]
			old.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { outcomes.Add(r.Outcome) }})
			w.Start(current)
			w.Start(old)

			for _, id := range e2e.IDsUpTo(count) {
				w.PublishRaw(tc.prefix+"price.changed", fmt.Sprintf(`{"id":%d}`, id), nil)
			}
			assert.Equal(t, e2e.IDsUpTo(count), e2e.SortedIDs(handled.Await(t, count)))
			assert.Contains(t, outcomes.All(), jetstream.Retried)
			assert.NotContains(t, outcomes.All(), jetstream.Skipped)
		})
	}
}

func handleAsEvent(m *jetstream.Module, pattern string, fn e2e.OrderHandler) {
	jetstream.Event[e2e.Order](pattern).Handle(m, fn)
}

func handleAsBroadcast(m *jetstream.Module, pattern string, fn e2e.OrderHandler) {
	jetstream.Broadcast[e2e.Order](pattern).Handle(m, fn)
}
