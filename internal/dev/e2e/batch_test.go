package e2e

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

	"github.com/jetbind/jetbind/jetstream"
)

type orderBatch = jetstream.Batch[order]

// sink records the batches that its judge lets through, and counts all its calls.
type sink struct {
	journal[[]*jetstream.Message[order]]
	calls atomic.Int64
}

func (s *sink) written() []*jetstream.Message[order] { return slices.Concat(s.all()...) }

func (s *sink) sizes() (sizes []int) {
	for _, batch := range s.all() {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

func (w *world) serveBatches(yaml string, limits jetstream.BatchLimits, judge func(context.Context, *orderBatch) error) (*jetstream.Module, *sink) {
	w.t.Helper()
	m, s := w.module(yaml, retrySoon, quietly), &sink{}
	orderCreated.HandleBatch(m, limits, func(ctx context.Context, b *orderBatch) error {
		if s.calls.Add(1); judge != nil {
			if err := judge(ctx, b); err != nil {
				return err
			}
		}
		s.add(slices.DeleteFunc(b.Messages, func(msg *jetstream.Message[order]) bool { return b.Err(msg) != nil }))
		return nil
	})
	w.Start(m)
	return m, s
}

func holds(b *orderBatch, id int) bool { return slices.Contains(sortedIDs(b.Messages), id) }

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
			w := newWorld(t)
			_, s := w.serveBatches("events: {concurrency: 2}", c.limits, nil)
			w.enqueueOrders(idsUpTo(c.messages)...)
			w.awaitQueueLength(0)
			assert.Equal(t, c.want, s.sizes())
			requireEachRanOnce(t, s.written(), c.messages)
		})
	}
}

func TestHeldMessagesAreKeptAliveAndUnackedUntilStopFlushesThem(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m, s := w.serveBatches("events: {timeout: 1s, consumer: {ack_wait: 1s}}", jetstream.BatchLimits{Wait: time.Hour},
		func(ctx context.Context, _ *orderBatch) error { return ctx.Err() })
	w.enqueueOrders(idsUpTo(7)...)
	holdsFor(t, 2500*time.Millisecond, "nothing is acked or delivered again", func() bool {
		return w.stream(eventStream).State.Msgs == 7 && w.consumer(eventStream, eventConsumer).Delivered.Consumer <= 7
	})
	require.NoError(t, m.Stop(t.Context()))
	requireEachRanOnce(t, s.written(), 7)
	w.awaitQueueLength(0)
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
				w := newWorld(t)
				m, s := w.serveBatches(fmt.Sprintf("events: {consumer: {max_deliver: %d}}", attempts), jetstream.BatchLimits{Size: 64, Wait: 100 * time.Millisecond},
					func(_ context.Context, b *orderBatch) error {
						if holds(b, 1) || holds(b, 64) { // one in each half
							return fail()
						}
						return nil
					})
				w.enqueueOrders(idsUpTo(64)...)
				w.awaitQueueLength(0)
				w.awaitLetters(m, 2)
				assert.Equal(t, idsUpTo(63)[1:], sortedIDs(s.written()))
			})
		}
	}
}

func TestADropOfAWholeBatchDropsOnlyWhatIsDroppedAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	_, s := w.serveBatches("", jetstream.BatchLimits{Size: 8, Wait: time.Hour}, func(_ context.Context, b *orderBatch) error {
		if holds(b, 8) {
			return jetstream.Drop("a test order")
		}
		return nil
	})
	w.enqueueOrders(idsUpTo(8)...)
	w.awaitQueueLength(0)
	requireEachRanOnce(t, s.written(), 7)
}

func TestAnOutageCostsABatchThreeCallsAndAnAttempt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	_, s := w.serveBatches("events: {outage_limit: 0}", jetstream.BatchLimits{Size: 50, Wait: time.Hour}, func(_ context.Context, b *orderBatch) error {
		if b.Messages[0].Attempt == 1 {
			return errors.New("db is down")
		}
		return nil
	})
	w.enqueueOrders(idsUpTo(50)...)
	w.awaitQueueLength(0)
	assert.Equal(t, []int{50}, s.sizes())
	assert.EqualValues(t, 4, s.calls.Load())
}

func TestAnOutageThatFailsEachMessageAlsoCostsThreeCalls(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	_, s := w.serveBatches("events: {outage_limit: 0}", jetstream.BatchLimits{Size: 50, Wait: time.Hour}, func(_ context.Context, b *orderBatch) error {
		if b.Messages[0].Attempt > 1 {
			return nil
		}
		down := errors.New("db is down")
		for _, msg := range b.Messages {
			b.Fail(msg, down)
		}
		return down
	})
	w.enqueueOrders(idsUpTo(50)...)
	w.awaitQueueLength(0)
	assert.Equal(t, []int{50}, s.sizes())
	assert.EqualValues(t, 4, s.calls.Load())
}

func TestSingleMessagesOfABatchFailByThemselves(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m, s := w.serveBatches("", jetstream.BatchLimits{Wait: 50 * time.Millisecond}, func(_ context.Context, b *orderBatch) error {
		for _, msg := range b.Messages {
			if msg.Data.ID == 4 {
				b.Fail(msg, jetstream.DeadLetter(errors.New("no such customer")))
			} else if msg.Data.ID == 3 && msg.Attempt == 1 {
				b.Fail(msg, errors.New("locked"))
			}
		}
		return nil
	})
	w.publishRaw(createdSubject, "not JSON", nil)
	w.enqueueOrders(1, 2, 3, 4)
	w.awaitQueueLength(0)
	w.awaitLetters(m, 2)
	assert.Equal(t, []int{1, 2, 3}, sortedIDs(s.written()))
}

func TestABatchCountsAsOneTowardTheConcurrency(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var running atomic.Int32
	_, s := w.serveBatches("events: {concurrency: 1}", jetstream.BatchLimits{Size: 10, Wait: time.Millisecond}, func(ctx context.Context, _ *orderBatch) error {
		defer running.Add(-1)
		assert.EqualValues(t, 1, running.Add(1))
		_, err := w.js.AccountInfo(ctx) // gives another batch time to begin
		return err
	})
	w.enqueueOrders(idsUpTo(2000)...)
	w.awaitQueueLength(0)
	requireEachRanOnce(t, s.written(), 2000)
}

func TestAStuckBatchIsHandedBackAtTheDeadlineOfStop(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m, stuck := w.serveBatches("events: {concurrency: 1}\nshutdown_timeout: 200ms", jetstream.BatchLimits{Size: 5}, func(ctx context.Context, _ *orderBatch) error {
		<-ctx.Done()
		return jetstream.Drop("cancelled")
	})
	w.enqueueOrders(idsUpTo(20)...)
	eventually(t, "a batch runs", func() bool { return stuck.calls.Load() > 0 })
	require.ErrorIs(t, m.Stop(t.Context()), context.DeadlineExceeded)

	_, s := w.serveBatches("", jetstream.BatchLimits{Wait: 10 * time.Millisecond}, nil)
	w.awaitQueueLength(0)
	assert.Equal(t, idsUpTo(20), sortedIDs(s.written()))
}

func TestTheOtherOfTwoMessagesDoesNotInheritAVerdict(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	_, s := w.serveBatches("", jetstream.BatchLimits{Size: 2, Wait: time.Hour}, func(_ context.Context, b *orderBatch) error {
		for _, msg := range b.Messages {
			if msg.Data.ID == 2 {
				b.Fail(msg, jetstream.Drop("a test order"))
				return b.Err(msg)
			}
		}
		return nil
	})
	w.enqueueOrders(1, 2)
	w.awaitQueueLength(0)
	requireEachRanOnce(t, s.written(), 1)
}

func TestALongSearchForPoisonRepeatsNoOtherMessage(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const yaml = "events: {timeout: 700ms, ack_extension: {max_duration: 1s}, consumer: {ack_wait: 1s, max_deliver: 1}}"
	m, s := w.module(yaml, quietly), &sink{}
	m.Use(jetstream.Middleware{Handle: func(next jetstream.HandlerFunc) jetstream.HandlerFunc {
		return func(ctx context.Context, msg *jetstream.Message[[]byte]) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second) // the first message's must not end the batch's
			defer cancel()
			return next(ctx, msg)
		}
	}})
	orderCreated.HandleBatch(m, jetstream.BatchLimits{Size: 32}, func(ctx context.Context, b *orderBatch) error {
		if holds(b, 32) {
			<-ctx.Done()
		}
		if ctx.Err() == nil {
			s.add(b.Messages)
		}
		return ctx.Err()
	})
	w.Start(m)
	w.enqueueOrders(idsUpTo(32)...)
	w.awaitQueueLength(0)
	w.awaitLetters(m, 1)
	requireEachRanOnce(t, s.written(), 31)
}
