package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/jetstream"
)

// database is what a handler depends on. It refuses negative IDs as poison.
type database struct {
	recorder[order]
	away  atomic.Bool
	calls atomic.Int64
}

func newAbsentDatabase() *database {
	db := &database{}
	db.away.Store(true)
	return db
}

func (db *database) save(ctx context.Context, msg *jetstream.Message[order]) error {
	db.calls.Add(1)
	if db.away.Load() {
		return errors.New("connection refused")
	}
	if msg.Data.ID < 0 {
		return errors.New("the ID violates a constraint")
	}
	return db.handle(ctx, msg)
}

func negated(ids []int) []int {
	for i := range ids {
		ids[i] = -ids[i]
	}
	return ids
}

func letterIDs(t *testing.T, letters []dlq.Letter) []int {
	t.Helper()
	var ids []int
	for _, letter := range letters {
		var o order
		require.NoError(t, json.Unmarshal(letter.Data, &o))
		ids = append(ids, o.ID)
	}
	return ids
}

func awaitLoopState(t *testing.T, m *jetstream.Module, state jetstream.LoopState) (h jetstream.Health) {
	t.Helper()
	eventually(t, "the loop is "+string(state), func() bool {
		h = m.Health()
		return h.Connections[0].Loops[0].State == state
	})
	return h
}

// outlastRetries returns after several times the span of five attempts at 50 ms.
func (w *world) outlastRetries(m *jetstream.Module) {
	w.t.Helper()
	holdsFor(w.t, 1500*time.Millisecond, "nothing is dead-lettered", func() bool { return len(w.DeadLetters(m)) == 0 })
}

const patientEvents = "events: {retry: [50ms], outage_limit: 1m, consumer: {ack_wait: 1s}}"

func TestOutageDeadLettersOnlyThePoison(t *testing.T) {
	t.Parallel()
	const sound, poison = 2000, 20
	w := newWorld(t)
	w.provisionOrders(patientEvents)
	ids := idsUpTo(sound)
	for i := range poison {
		ids = slices.Insert(ids, i*90, -1-i)
	}
	w.enqueueOrders(ids...)
	db := newAbsentDatabase()
	m := w.serveOrders(patientEvents, db.save, quietly)

	h := awaitLoopState(t, m, jetstream.LoopProbing)
	assert.True(t, h.Ready && h.Degraded)
	assert.Contains(t, h.Connections[0].Reason, "connection refused")
	w.outlastRetries(m)
	assert.Greater(t, w.consumer(eventStream, eventConsumer).NumPending, uint64(sound/2), "it has stopped pulling")

	db.away.Store(false)
	w.awaitQueueLength(0)
	assert.Equal(t, idsUpTo(sound), sortedIDs(db.all()))
	assert.ElementsMatch(t, negated(idsUpTo(poison)), letterIDs(t, w.DeadLetters(m)))
	awaitLoopState(t, m, jetstream.LoopConsuming)
}

func TestRunOfPoisonDoesNotBlockTheGoodMessagesBehindIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provisionOrders(patientEvents)
	w.enqueueOrders(slices.Concat(negated(idsUpTo(120)), idsUpTo(300))...)
	var db database
	m := w.serveOrders(patientEvents, db.save, quietly)
	w.awaitQueueLength(0)
	assert.Equal(t, idsUpTo(300), sortedIDs(db.all()))
	assert.ElementsMatch(t, negated(idsUpTo(120)), letterIDs(t, w.DeadLetters(m)))
}

func TestOutageOfOneHandlerIsNotHiddenByTheSuccessOfAnother(t *testing.T) {
	t.Parallel()
	const orderViewed jetstream.Event[order] = "order.viewed"
	w := newWorld(t)
	m := w.module(patientEvents, quietly)
	db := newAbsentDatabase()
	var viewed recorder[order]
	orderCreated.Handle(m, db.save)
	orderViewed.Handle(m, viewed.handle)
	w.Start(m)

	var bulk jetstream.Bulk
	for _, id := range idsUpTo(50) {
		orderCreated.Add(&bulk, order{id})
		orderViewed.Add(&bulk, order{id})
	}
	_, err := bulk.Publish(t.Context(), m.Target("orders"))
	require.NoError(t, err)
	viewed.await(t, 50)
	w.outlastRetries(m)
	db.away.Store(false)
	assert.Equal(t, idsUpTo(50), sortedIDs(db.await(t, 50)))
}

func TestOutageIsWaitedOutByABatchHandler(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provisionOrders(patientEvents)
	w.enqueueOrders(idsUpTo(300)...)
	m := w.module(patientEvents, quietly)
	db := newAbsentDatabase()
	orderCreated.HandleBatch(m, jetstream.BatchLimits{Size: 50, Wait: 20 * time.Millisecond}, func(ctx context.Context, b *jetstream.Batch[order]) error {
		for _, msg := range b.Messages {
			b.Fail(msg, db.save(ctx, msg))
		}
		return nil
	})
	w.Start(m)
	w.outlastRetries(m)
	db.away.Store(false)
	w.awaitQueueLength(0)
	assert.Equal(t, idsUpTo(300), sortedIDs(db.all()))
}

func TestOutageThatOutlastsItsLimitEndsInTheDLQ(t *testing.T) {
	t.Parallel()
	for name, yaml := range map[string]string{"default": "events: {retry: [5ms]}", "stated": "events: {retry: [5ms], outage_limit: 0}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			db := newAbsentDatabase()
			m := w.serveOrders(yaml, db.save, quietly)
			w.enqueueOrders(idsUpTo(30)...)
			for _, letter := range w.awaitLetters(m, 30) {
				assert.Equal(t, 5, letter.Attempts)
			}
			assert.Equal(t, name == "stated", db.calls.Load() == 5*30, "only a breaker makes calls that are no attempts")
			awaitLoopState(t, m, jetstream.LoopConsuming)
		})
	}
}

func TestStopDuringAHandlersOutageIsPromptAndLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	db := newAbsentDatabase()
	m := w.serveOrders(patientEvents, db.save, quietly)
	w.enqueueOrders(idsUpTo(100)...)
	awaitLoopState(t, m, jetstream.LoopProbing)
	require.NoError(t, m.Stop(t.Context()))

	db.away.Store(false)
	w.serveOrders(patientEvents, db.save)
	assert.Equal(t, idsUpTo(100), sortedIDs(db.await(t, 100)))
}

func TestOrderedWaitsOutAnOutageAfterItsFirstDeadLetter(t *testing.T) {
	t.Parallel()
	const booked jetstream.Ordered[order] = "booked"
	w := newWorld(t)
	m := w.module("ordered: {retry: [5ms], outage_limit: 1m}", quietly)
	db := newAbsentDatabase()
	booked.Handle(m, db.save)
	w.Start(m)
	for _, id := range idsUpTo(5) {
		_, err := booked.Publish(t.Context(), m.Target("orders"), order{id})
		require.NoError(t, err)
	}
	awaitLoopState(t, m, jetstream.LoopProbing)
	calls := db.calls.Load()
	eventually(t, "it has been probed often enough to run out of attempts", func() bool { return db.calls.Load() > calls+4 })

	db.away.Store(false)
	db.await(t, 4)
	assert.Equal(t, []order{{2}, {3}, {4}, {5}}, db.data())
	assert.Equal(t, []int{1}, letterIDs(t, w.DeadLetters(m)))
}
