package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
	"github.com/jetbind/jetbind/jetstream/outbox"
	"github.com/jetbind/jetbind/schedule"
)

func TestOnlyACommittedMessageIsPublished(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := s.running("")

	rolledBack, to := r.begin()
	r.publish(to, 1)
	require.NoError(t, rolledBack.Rollback())

	tx, to := r.begin()
	receipt := r.publish(to, 2)
	_, err := tx.Exec("SAVEPOINT attempt")
	require.NoError(t, err)
	r.publish(to, 3)
	_, err = tx.Exec("ROLLBACK TO attempt")
	require.NoError(t, err)
	assert.Zero(t, s.count("jetbind_outbox"), "it writes only through the transaction")
	require.NoError(t, tx.Commit())

	s.awaitRows(0)
	require.Equal(t, []int{2}, s.numbers("orders"))
	assert.Equal(t, jetstream.Receipt{ID: s.stored("orders")[0].Headers().Get("Nats-Msg-Id")}, receipt)
}

func TestEveryKindArrivesAsADirectPublishWould(t *testing.T) {
	t.Parallel()
	const (
		event     jetstream.Event[note]     = "noted"
		broadcast jetstream.Broadcast[note] = "noted"
		ordered   jetstream.Ordered[note]   = "noted"
	)
	type traceKey struct{}
	s := newShop(t)
	r := s.replica("", func(cfg *jetstream.Config) { cfg.Codec = msgpack.Codec{} })
	var wrapped atomic.Int64
	r.Use(jetstream.Middleware{Send: func(next jetstream.SendFunc) jetstream.SendFunc {
		return func(ctx context.Context, out *jetstream.Outgoing) (jetstream.Receipt, error) {
			wrapped.Add(1)
			out.Header.Set("traceparent", ctx.Value(traceKey{}).(string))
			return next(ctx, out)
		}
	}})
	var got e2e.Recorder[note]
	placed.Subscribe(r.Module, "audit", got.Handle)
	event.Handle(r.Module, got.Handle)
	broadcast.Handle(r.Module, got.Handle)
	ordered.Handle(r.Module, got.Handle)

	ctx := context.WithValue(t.Context(), traceKey{}, "trace-7")
	opts := []jetstream.SendOption{jetstream.WithHeader("tag", "a: \xff\x00b"), jetstream.WithHeader("tag", "")}
	sendAll := func(to jetstream.Target) {
		var bulk jetstream.Bulk
		event.Add(&bulk, note{N: 1}, opts...)
		broadcast.Add(&bulk, note{N: 1}, opts...)
		_, err := bulk.Publish(ctx, to)
		require.NoError(t, err)
		_, err = ordered.Publish(ctx, to, note{N: 1}, opts...)
		require.NoError(t, err)
		_, err = placed.Publish(ctx, to, note{N: 1}, opts...)
		require.NoError(t, err)
	}
	tx, to := r.begin()
	sendAll(to) // The Module is not running yet.
	require.NoError(t, tx.Commit())
	s.Start(r.Module)
	got.Await(t, 4)
	sendAll(r.Self())

	all := got.Await(t, 8)
	assert.EqualValues(t, 8, wrapped.Load(), "the relay must not run the middleware again")
	direct := map[string]jetstream.Header{}
	for _, msg := range all {
		assert.Equal(t, note{N: 1}, msg.Data)
		assert.Equal(t, "trace-7", msg.Header.Get("traceparent"))
		msg.Header.Del("Nats-Msg-Id")
	}
	for _, msg := range all[4:] {
		direct[msg.Subject] = msg.Header
	}
	for _, msg := range all[:4] {
		assert.Equal(t, direct[msg.Subject], msg.Header, msg.Subject)
	}
}

func TestWhatIsKnownToBeWrongFailsBeforeTheCommit(t *testing.T) {
	t.Parallel()
	s := newShop(t, "max_payload: 200000")
	r := s.replica("topics: {orders: {stream: {max_msg_size: 1000}}}")
	r.Use(jetstream.Middleware{Send: func(next jetstream.SendFunc) jetstream.SendFunc {
		return func(ctx context.Context, out *jetstream.Outgoing) (jetstream.Receipt, error) {
			switch out.Pattern {
			case "orders.line":
				out.Header.Set("late", "a\r\nb: c")
			case "orders.space":
				out.Subject += " x"
			case "orders.anonymous":
				out.Header.Del("Nats-Msg-Id")
			}
			return next(ctx, out)
		}
	}})
	s.Start(r.Module)
	ctx := t.Context()
	tx, to := r.begin()
	try := func(topic jetstream.Topic[note], size int, opts ...jetstream.SendOption) error {
		_, err := topic.Publish(ctx, to, note{Padding: strings.Repeat("x", size)}, opts...)
		return err
	}

	assert.ErrorIs(t, try("orders.*", 0), jetstream.ErrInvalidSubject)
	assert.ErrorIs(t, try("orders.space", 0), jetstream.ErrInvalidSubject)
	assert.ErrorIs(t, try(placed, 0, jetstream.WithHeader("a b", "c")), jetstream.ErrInvalidMessage)
	assert.ErrorIs(t, try("orders.line", 0), jetstream.ErrInvalidMessage)
	assert.ErrorIs(t, try("orders.anonymous", 0), jetstream.ErrInvalidMessage)
	assert.ErrorIs(t, try(placed, 950), jetstream.ErrTooLarge, "with its headers it is above the stream's limit")
	assert.ErrorIs(t, try(charged, 200_000), jetstream.ErrTooLarge, "the server's limit")
	assert.ErrorIs(t, try(charged, 0, jetstream.WithHeader("h", strings.Repeat("x", 1<<16))), jetstream.ErrTooLarge)
	_, err := jetstream.Event[func()]("code").Publish(ctx, to, func() {})
	assert.ErrorIs(t, err, jetstream.ErrInvalidMessage)
	_, err = jetstream.Command[int, int]("double").Call(ctx, to, 1)
	assert.ErrorContains(t, err, "a command waits for its reply")
	tick := jetstream.Recurring[int]("tick")
	assert.ErrorContains(t, tick.Set(ctx, to, "id", schedule.Spec{When: "@every 1m"}, 1), "a recurring schedule")
	assert.ErrorContains(t, tick.Cancel(ctx, to, "id"), "a recurring schedule")
	_, err = placed.Publish(ctx, r.box.In(tx, s.Module("name: other").Self()), note{})
	assert.ErrorContains(t, err, "a Module other than its own")
	_, err = placed.Publish(ctx, r.box.In(nil, r.Self()), note{})
	assert.ErrorContains(t, err, "the transaction is nil")
	_, err = placed.Publish(ctx, new(outbox.SQL).In(tx, r.Self()), note{})
	assert.ErrorIs(t, err, jetstream.ErrInvalidSubject)

	require.NoError(t, try(placed, 800), "the transaction is still good")
	require.NoError(t, tx.Commit())
	assert.ErrorIs(t, try(placed, 0), sql.ErrTxDone)
	s.awaitRows(0)
	assert.Len(t, s.stored("orders"), 1)
	assert.Empty(t, s.stored("payments"))
	assert.Zero(t, s.count("jetbind_outbox"))
}

func TestABulkWritesItsGoodMessagesAndAnAtomicOneAllOrNone(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := s.running("")
	var mixed, good jetstream.Bulk
	placed.Add(&mixed, note{N: 1})
	placed.Add(&mixed, note{N: 9, Padding: strings.Repeat("x", 2<<20)})
	placed.Add(&mixed, note{N: 2})
	placed.Add(&good, note{N: 3}, jetstream.WithID("three"))
	placed.Add(&good, note{N: 4}, jetstream.WithID("four"))

	tx, to := r.begin()
	_, err := mixed.PublishAtomic(t.Context(), to)
	assert.ErrorIs(t, err, jetstream.ErrTooLarge)
	outcomes, err := mixed.Publish(t.Context(), to)
	assert.ErrorIs(t, err, jetstream.ErrTooLarge)
	assert.NoError(t, errors.Join(outcomes[0].Err, outcomes[2].Err))
	receipts, err := good.PublishAtomic(t.Context(), to)
	require.NoError(t, err)
	assert.Equal(t, []jetstream.Receipt{{ID: "three"}, {ID: "four"}}, receipts)
	require.NoError(t, tx.Commit())

	s.awaitRows(0)
	assert.Equal(t, upTo(4), s.numbers("orders"))
}

const schedulesYAML = "topics: {orders: {stream: {allow_msg_schedules: true}}}"

func TestDelayedMessagesAreScheduledReplacedAndCancelled(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.Needs(12)
	r := s.replica(schedulesYAML)
	var got e2e.Recorder[note]
	placed.Subscribe(r.Module, "audit", got.Handle)
	inAnHour := time.Now().Add(time.Hour).Truncate(time.Second)

	tx, to := r.begin()
	r.publish(to, 1, jetstream.After(time.Hour), jetstream.WithKey("replaced"))
	r.publish(to, 2, jetstream.At(inAnHour), jetstream.WithKey("replaced"))
	r.publish(to, 3, jetstream.After(time.Hour), jetstream.WithKey("cancelled \x00"))
	require.NoError(t, placed.Cancel(t.Context(), to, "cancelled \x00"))
	due := r.publish(to, 4, jetstream.After(time.Hour))
	r.publish(to, 5, jetstream.At(time.Date(-5, time.May, 1, 0, 0, 0, 0, time.UTC)))
	require.NoError(t, tx.Commit())
	assert.Equal(t, 3, s.count("jetbind_outbox WHERE due_at - created_at BETWEEN '59:59'::interval minute to second AND '1:00:01' AND data NOT LIKE '%2%'"))
	// A delay counts from the write, however long the row then waits.
	s.exec("UPDATE jetbind_outbox SET due_at = due_at - interval '1 hour' WHERE data LIKE '%4%'")
	s.Start(r.Module)

	ids := map[int]string{}
	for _, msg := range got.Await(t, 2) {
		ids[msg.Data.N] = msg.ID()
	}
	assert.Equal(t, due.ID, ids[4])
	assert.Contains(t, ids, 5)
	s.awaitRows(0)
	e2e.Eventually(t, "only the replacement is still held", func() bool { return len(s.held()) == 1 })
	assert.Equal(t, map[string]string{`{"N":2}`: "@at " + inAnHour.UTC().Format("2006-01-02T15:04:05.000Z")}, s.held())
}

// held returns the payloads of the delayed messages that are not yet due, with their times.
func (s *shop) held() map[string]string {
	stream, err := s.JS.Stream(s.T.Context(), "orders")
	require.NoError(s.T, err)
	held := map[string]string{}
	for sequence := range stream.CachedInfo().State.LastSeq {
		msg, err := stream.GetMsg(s.T.Context(), sequence+1)
		if err == nil && msg.Header.Get("Nats-Schedule") != "" {
			held[string(msg.Data)] = msg.Header.Get("Nats-Schedule")
		}
	}
	return held
}
