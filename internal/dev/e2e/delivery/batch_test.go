package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

type orderBatch = jetstream.Batch[e2e.Order]

// sink records the batches that its judge lets through, and counts all its calls.
type sink struct {
	e2e.Journal[[]*jetstream.Message[e2e.Order]]
	calls atomic.Int64
}

func (s *sink) written() []*jetstream.Message[e2e.Order] { return slices.Concat(s.All()...) }

func (s *sink) sizes() (sizes []int) {
	for _, batch := range s.All() {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

func serveBatches(w *e2e.World, yaml string, limits jetstream.BatchLimits, judge func(context.Context, *orderBatch) error) (*jetstream.Module, *sink) {
	w.T.Helper()
	m, s := w.Module(yaml, e2e.RetrySoon, e2e.Quietly), &sink{}
	e2e.OrderCreated.HandleBatch(m, limits, func(ctx context.Context, b *orderBatch) error {
		s.calls.Add(1)
		if judge != nil {
			err := judge(ctx, b)
			if err != nil {
				return err
			}
		}
		s.Add(slices.DeleteFunc(b.Messages, func(msg *jetstream.Message[e2e.Order]) bool { return b.Err(msg) != nil }))
		return nil
	})
	w.Start(m)
	return m, s
}

func holds(b *orderBatch, id int) bool { return slices.Contains(e2e.SortedIDs(b.Messages), id) }

func TestABatchIsCompleteBySizeBytesOrWait(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limits   jetstream.BatchLimits
		messages int
		want     []int
	}{
		"a size above the concurrency": {jetstream.BatchLimits{Size: 500, Wait: time.Hour}, 1000, []int{500, 500}},
		"bytes":                        {jetstream.BatchLimits{Bytes: 3 * len(`{"id":1}`), Wait: time.Hour}, 9, []int{3, 3, 3}},
		"a message above the bytes":    {jetstream.BatchLimits{Bytes: 1, Wait: time.Hour}, 2, []int{1, 1}},
		"wait":                         {jetstream.BatchLimits{Wait: 10 * time.Millisecond}, 1, []int{1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			_, s := serveBatches(w, "events: {concurrency: 2}", c.limits, nil)
			w.EnqueueOrders(e2e.IDsUpTo(c.messages)...)
			w.AwaitQueueLength(0)
			assert.Equal(t, c.want, s.sizes())
			e2e.RequireEachRanOnce(t, s.written(), c.messages)
		})
	}
}

func TestHeldMessagesAreKeptAliveAndUnackedUntilStopFlushesThem(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m, s := serveBatches(w, "events: {timeout: 1s, consumer: {ack_wait: 1s}}", jetstream.BatchLimits{Wait: time.Hour},
		func(ctx context.Context, _ *orderBatch) error { return ctx.Err() })
	w.EnqueueOrders(e2e.IDsUpTo(7)...)
	e2e.HoldsFor(t, 2500*time.Millisecond, "nothing is acked or delivered again", func() bool {
		return w.Stream(e2e.EventStream).State.Msgs == 7 && w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer <= 7
	})
	require.NoError(t, m.Stop(t.Context()))
	e2e.RequireEachRanOnce(t, s.written(), 7)
	w.AwaitQueueLength(0)
}

func TestOnePoisonMessageDoesNotTakeItsBatchToTheDLQ(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func() error{
		"an error":  func() error { return errors.New("constraint") },
		"a verdict": func() error { return jetstream.DeadLetter(errors.New("constraint")) },
		"a retry":   func() error { return jetstream.RetryAfter(time.Millisecond, nil) },
		"a panic":   func() error { panic("boom") },
	} {
		for _, attempts := range []int{1, 3} {
			t.Run(fmt.Sprint(name, " with attempts ", attempts), func(t *testing.T) {
				t.Parallel()
				w := e2e.NewWorld(t)
				m, s := serveBatches(w, fmt.Sprintf("events: {consumer: {max_deliver: %d}}", attempts), jetstream.BatchLimits{Size: 64, Wait: 100 * time.Millisecond},
					func(_ context.Context, b *orderBatch) error {
						if holds(b, 1) || holds(b, 64) { // one in each half
							return fail()
						}
						return nil
					})
				w.EnqueueOrders(e2e.IDsUpTo(64)...)
				w.AwaitQueueLength(0)
				w.AwaitLetters(m, 2)
				assert.Equal(t, e2e.IDsUpTo(63)[1:], e2e.SortedIDs(s.written()))
			})
		}
	}
}

func TestADropOfAWholeBatchDropsOnlyWhatIsDroppedAlone(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	_, s := serveBatches(w, "", jetstream.BatchLimits{Size: 8, Wait: time.Hour}, func(_ context.Context, b *orderBatch) error {
		if holds(b, 8) {
			return jetstream.Drop("a test order")
		}
		return nil
	})
	w.EnqueueOrders(e2e.IDsUpTo(8)...)
	w.AwaitQueueLength(0)
	e2e.RequireEachRanOnce(t, s.written(), 7)
}

func TestAnOutageCostsABatchThreeCallsAndAnAttempt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	_, s := serveBatches(w, "events: {outage_limit: 0}", jetstream.BatchLimits{Size: 50, Wait: time.Hour}, func(_ context.Context, b *orderBatch) error {
		if b.Messages[0].Attempt == 1 {
			return errors.New("db is down")
		}
		return nil
	})
	w.EnqueueOrders(e2e.IDsUpTo(50)...)
	w.AwaitQueueLength(0)
	assert.Equal(t, []int{50}, s.sizes())
	assert.EqualValues(t, 4, s.calls.Load())
}

func TestAnOutageThatFailsEachMessageAlsoCostsThreeCalls(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	_, s := serveBatches(w, "events: {outage_limit: 0}", jetstream.BatchLimits{Size: 50, Wait: time.Hour}, func(_ context.Context, b *orderBatch) error {
		if b.Messages[0].Attempt > 1 {
			return nil
		}
		down := errors.New("db is down")
		for _, msg := range b.Messages {
			b.Fail(msg, down)
		}
		return down
	})
	w.EnqueueOrders(e2e.IDsUpTo(50)...)
	w.AwaitQueueLength(0)
	assert.Equal(t, []int{50}, s.sizes())
	assert.EqualValues(t, 4, s.calls.Load())
}

func TestSingleMessagesOfABatchFailByThemselves(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m, s := serveBatches(w, "", jetstream.BatchLimits{Wait: 50 * time.Millisecond}, func(_ context.Context, b *orderBatch) error {
		for _, msg := range b.Messages {
			if msg.Data.ID == 4 {
				b.Fail(msg, jetstream.DeadLetter(errors.New("no such customer")))
			} else if msg.Data.ID == 3 && msg.Attempt == 1 {
				b.Fail(msg, errors.New("locked"))
			}
		}
		return nil
	})
	w.PublishRaw(e2e.CreatedSubject, "not JSON", nil)
	w.EnqueueOrders(1, 2, 3, 4)
	w.AwaitQueueLength(0)
	w.AwaitLetters(m, 2)
	assert.Equal(t, []int{1, 2, 3}, e2e.SortedIDs(s.written()))
}

func TestABatchCountsAsOneTowardTheConcurrency(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var running atomic.Int32
	_, s := serveBatches(w, "events: {concurrency: 1}", jetstream.BatchLimits{Size: 10, Wait: time.Millisecond}, func(ctx context.Context, _ *orderBatch) error {
		defer running.Add(-1)
		assert.EqualValues(t, 1, running.Add(1))
		_, err := w.JS.AccountInfo(ctx) // gives another batch time to begin
		return err
	})
	w.EnqueueOrders(e2e.IDsUpTo(500)...)
	w.AwaitQueueLength(0)
	e2e.RequireEachRanOnce(t, s.written(), 500)
}

func TestAStuckBatchIsHandedBackAtTheDeadlineOfStop(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m, stuck := serveBatches(w, "events: {concurrency: 1}\nshutdown_timeout: 200ms", jetstream.BatchLimits{Size: 5}, func(ctx context.Context, _ *orderBatch) error {
		<-ctx.Done()
		return jetstream.Drop("cancelled")
	})
	w.EnqueueOrders(e2e.IDsUpTo(20)...)
	e2e.Eventually(t, "a batch runs", func() bool { return stuck.calls.Load() > 0 })
	require.ErrorIs(t, m.Stop(t.Context()), context.DeadlineExceeded)

	_, s := serveBatches(w, "", jetstream.BatchLimits{Wait: 10 * time.Millisecond}, nil)
	w.AwaitQueueLength(0)
	assert.Equal(t, e2e.IDsUpTo(20), e2e.SortedIDs(s.written()))
}

func TestTheOtherOfTwoMessagesDoesNotInheritAVerdict(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	_, s := serveBatches(w, "", jetstream.BatchLimits{Size: 2, Wait: time.Hour}, func(_ context.Context, b *orderBatch) error {
		for _, msg := range b.Messages {
			if msg.Data.ID == 2 {
				b.Fail(msg, jetstream.Drop("a test order"))
				return b.Err(msg)
			}
		}
		return nil
	})
	w.EnqueueOrders(1, 2)
	w.AwaitQueueLength(0)
	e2e.RequireEachRanOnce(t, s.written(), 1)
}

func TestALongSearchForPoisonRepeatsNoOtherMessage(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	const yaml = "events: {timeout: 700ms, ack_extension: {max_duration: 1s}, consumer: {ack_wait: 1s, max_deliver: 1}}"
	m, s := w.Module(yaml, e2e.Quietly), &sink{}
	m.Use(jetstream.Middleware{Handle: func(next jetstream.HandlerFunc) jetstream.HandlerFunc {
		return func(ctx context.Context, msg *jetstream.Message[[]byte]) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second) // the first message's must not end the batch's
			defer cancel()
			return next(ctx, msg)
		}
	}})
	e2e.OrderCreated.HandleBatch(m, jetstream.BatchLimits{Size: 32}, func(ctx context.Context, b *orderBatch) error {
		if holds(b, 32) {
			<-ctx.Done()
		}
		if ctx.Err() == nil {
			s.Add(b.Messages)
		}
		return ctx.Err()
	})
	w.Start(m)
	w.EnqueueOrders(e2e.IDsUpTo(32)...)
	w.AwaitQueueLength(0)
	w.AwaitLetters(m, 1)
	e2e.RequireEachRanOnce(t, s.written(), 31)
}
