package delivery_test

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
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

// database is what a handler depends on. It refuses negative IDs as poison.
type database struct {
	e2e.Recorder[e2e.Order]
	away  atomic.Bool
	calls atomic.Int64
}

func newAbsentDatabase() *database {
	db := &database{}
	db.away.Store(true)
	return db
}

func (db *database) save(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
	db.calls.Add(1)
	if db.away.Load() {
		return errors.New("connection refused")
	}
	if msg.Data.ID < 0 {
		return errors.New("the ID violates a constraint")
	}
	return db.Handle(ctx, msg)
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
		var o e2e.Order
		require.NoError(t, json.Unmarshal(letter.Data, &o))
		ids = append(ids, o.ID)
	}
	return ids
}

// outlastRetries returns after several times the span of five attempts at 50 ms.
func outlastRetries(w *e2e.World, m *jetstream.Module) {
	w.T.Helper()
	e2e.HoldsFor(w.T, 1500*time.Millisecond, "nothing is dead-lettered", func() bool { return len(w.DeadLetters(m)) == 0 })
}

const patientEvents = "events: {retry: [50ms], outage_limit: 1m, consumer: {ack_wait: 1s}}"

func TestOutageDeadLettersOnlyThePoison(t *testing.T) {
	t.Parallel()
	const sound, poison = 2000, 20
	w := e2e.NewWorld(t)
	w.ProvisionOrders(patientEvents)
	ids := e2e.IDsUpTo(sound)
	for i := range poison {
		ids = slices.Insert(ids, i*90, -1-i)
	}
	w.EnqueueOrders(ids...)
	db := newAbsentDatabase()
	m := w.ServeOrders(patientEvents, db.save, e2e.Quietly)

	h := e2e.AwaitLoopState(t, m, jetstream.LoopProbing)
	assert.True(t, h.Ready && h.Degraded)
	assert.Contains(t, h.Connections[0].Reason, "connection refused")
	outlastRetries(w, m)
	assert.Greater(t, w.Consumer(e2e.EventStream, e2e.EventConsumer).NumPending, uint64(sound/2), "it has stopped pulling")

	db.away.Store(false)
	w.AwaitQueueLength(0)
	assert.Equal(t, e2e.IDsUpTo(sound), e2e.SortedIDs(db.All()))
	assert.ElementsMatch(t, negated(e2e.IDsUpTo(poison)), letterIDs(t, w.DeadLetters(m)))
	e2e.AwaitLoopState(t, m, jetstream.LoopConsuming)
}

func TestRunOfPoisonDoesNotBlockTheGoodMessagesBehindIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders(patientEvents)
	w.EnqueueOrders(slices.Concat(negated(e2e.IDsUpTo(120)), e2e.IDsUpTo(300))...)
	var db database
	m := w.ServeOrders(patientEvents, db.save, e2e.Quietly)
	w.AwaitQueueLength(0)
	assert.Equal(t, e2e.IDsUpTo(300), e2e.SortedIDs(db.All()))
	assert.ElementsMatch(t, negated(e2e.IDsUpTo(120)), letterIDs(t, w.DeadLetters(m)))
}

func TestOutageOfOneHandlerIsNotHiddenByTheSuccessOfAnother(t *testing.T) {
	t.Parallel()
	const orderViewed jetstream.Event[e2e.Order] = "order.viewed"
	w := e2e.NewWorld(t)
	m := w.Module(patientEvents, e2e.Quietly)
	db := newAbsentDatabase()
	var viewed e2e.Recorder[e2e.Order]
	e2e.OrderCreated.Handle(m, db.save)
	orderViewed.Handle(m, viewed.Handle)
	w.Start(m)

	var bulk jetstream.Bulk
	for _, id := range e2e.IDsUpTo(50) {
		e2e.OrderCreated.Add(&bulk, e2e.Order{ID: id})
		orderViewed.Add(&bulk, e2e.Order{ID: id})
	}
	_, err := bulk.Publish(t.Context(), m.Target("orders"))
	require.NoError(t, err)
	viewed.Await(t, 50)
	outlastRetries(w, m)
	db.away.Store(false)
	assert.Equal(t, e2e.IDsUpTo(50), e2e.SortedIDs(db.Await(t, 50)))
}

func TestOutageIsWaitedOutByABatchHandler(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders(patientEvents)
	w.EnqueueOrders(e2e.IDsUpTo(300)...)
	m := w.Module(patientEvents, e2e.Quietly)
	db := newAbsentDatabase()
	e2e.OrderCreated.HandleBatch(m, jetstream.BatchLimits{Size: 50, Wait: 20 * time.Millisecond}, func(ctx context.Context, b *jetstream.Batch[e2e.Order]) error {
		for _, msg := range b.Messages {
			b.Fail(msg, db.save(ctx, msg))
		}
		return nil
	})
	w.Start(m)
	outlastRetries(w, m)
	db.away.Store(false)
	w.AwaitQueueLength(0)
	assert.Equal(t, e2e.IDsUpTo(300), e2e.SortedIDs(db.All()))
}

func TestOutageThatOutlastsItsLimitEndsInTheDLQ(t *testing.T) {
	t.Parallel()
	for name, yaml := range map[string]string{"default": "events: {retry: [5ms]}", "stated": "events: {retry: [5ms], outage_limit: 0}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			db := newAbsentDatabase()
			m := w.ServeOrders(yaml, db.save, e2e.Quietly)
			w.EnqueueOrders(e2e.IDsUpTo(30)...)
			for _, letter := range w.AwaitLetters(m, 30) {
				assert.Equal(t, 5, letter.Attempts)
			}
			assert.Equal(t, name == "stated", db.calls.Load() == 5*30, "only a breaker makes calls that are no attempts")
			e2e.AwaitLoopState(t, m, jetstream.LoopConsuming)
		})
	}
}

func TestStopDuringAHandlersOutageIsPromptAndLosesNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	db := newAbsentDatabase()
	m := w.ServeOrders(patientEvents, db.save, e2e.Quietly)
	w.EnqueueOrders(e2e.IDsUpTo(100)...)
	e2e.AwaitLoopState(t, m, jetstream.LoopProbing)
	require.NoError(t, m.Stop(t.Context()))

	db.away.Store(false)
	w.ServeOrders(patientEvents, db.save)
	assert.Equal(t, e2e.IDsUpTo(100), e2e.SortedIDs(db.Await(t, 100)))
}

func TestOrderedWaitsOutAnOutageAfterItsFirstDeadLetter(t *testing.T) {
	t.Parallel()
	const booked jetstream.Ordered[e2e.Order] = "booked"
	w := e2e.NewWorld(t)
	m := w.Module("ordered: {retry: [5ms], outage_limit: 1m}", e2e.Quietly)
	db := newAbsentDatabase()
	booked.Handle(m, db.save)
	w.Start(m)
	for _, id := range e2e.IDsUpTo(5) {
		_, err := booked.Publish(t.Context(), m.Target("orders"), e2e.Order{ID: id})
		require.NoError(t, err)
	}
	e2e.AwaitLoopState(t, m, jetstream.LoopProbing)
	calls := db.calls.Load()
	e2e.Eventually(t, "it has been probed often enough to run out of attempts", func() bool { return db.calls.Load() > calls+4 })

	db.away.Store(false)
	db.Await(t, 4)
	assert.Equal(t, []e2e.Order{{ID: 2}, {ID: 3}, {ID: 4}, {ID: 5}}, db.Data())
	assert.Equal(t, []int{1}, letterIDs(t, w.DeadLetters(m)))
}
