package sending_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func bulkOfOrders(n int) *jetstream.Bulk {
	var b jetstream.Bulk
	for id := range n {
		e2e.OrderCreated.Add(&b, e2e.Order{ID: id})
	}
	return &b
}

// onSend makes middleware of a function that is given the rest of the chain.
func onSend(f func(context.Context, *jetstream.Outgoing, jetstream.SendFunc) (jetstream.Receipt, error)) jetstream.Middleware {
	return jetstream.Middleware{Send: func(next jetstream.SendFunc) jetstream.SendFunc {
		return func(ctx context.Context, out *jetstream.Outgoing) (jetstream.Receipt, error) {
			return f(ctx, out, next)
		}
	}}
}

func TestBulkKeepsItsOrderPastTheWindow(t *testing.T) {
	t.Parallel()
	var confirmed atomic.Int64
	counting := onSend(func(ctx context.Context, out *jetstream.Outgoing, next jetstream.SendFunc) (jetstream.Receipt, error) {
		receipt, err := next(ctx, out)
		confirmed.Add(min(int64(receipt.Sequence), 1))
		return receipt, err
	})
	const n = 5000
	for _, middleware := range [][]jetstream.Middleware{nil, {counting}} {
		w := e2e.NewWorld(t)
		outcomes, err := bulkOfOrders(n).Publish(t.Context(), e2e.BulkSender(w, "", middleware...))
		require.NoError(t, err)
		require.Len(t, outcomes, n)
		for i, outcome := range outcomes {
			require.EqualValues(t, i+1, outcome.Sequence)
		}
	}
	assert.EqualValues(t, n, confirmed.Load())
}

func TestBulkGivesEachMessageItsOwnOutcome(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	to := e2e.BulkSender(w, "events: {stream: {max_msgs: 2, max_msg_size: 1KiB}}")
	var b jetstream.Bulk
	e2e.OrderCreated.Add(&b, e2e.Order{ID: 1}, jetstream.WithID("one"))
	e2e.OrderCreated.Add(&b, e2e.Order{ID: 1}, jetstream.WithID("one"))
	jetstream.Event[e2e.Order]("order.*").Add(&b, e2e.Order{ID: 2})
	jetstream.Event[[]byte]("blob").Add(&b, make([]byte, 2048))
	jetstream.Event[[]byte]("blob").Add(&b, make([]byte, 2<<20))
	jetstream.Ordered[e2e.Order]("unheard").Add(&b, e2e.Order{ID: 3})
	jetstream.Ordered[e2e.Order]("unheard").Add(&b, e2e.Order{ID: 4})
	e2e.OrderCreated.Add(&b, e2e.Order{ID: 5})
	e2e.OrderCreated.Add(&b, e2e.Order{ID: 6})

	outcomes, err := b.Publish(t.Context(), to)

	require.ErrorIs(t, err, jetstream.ErrInvalidSubject)
	assert.ErrorContains(t, err, "6 of 9 messages failed; message 2")
	for i, want := range []error{
		nil, nil, jetstream.ErrInvalidSubject, jetstream.ErrTooLarge, jetstream.ErrTooLarge,
		jetstream.ErrNoStream, jetstream.ErrNoStream, nil, jetstream.ErrStreamFull,
	} {
		assert.ErrorIs(t, outcomes[i].Err, want, "message %d", i)
	}
	assert.Equal(t, jetstream.Receipt{ID: "one", Stream: e2e.EventStream, Sequence: 1, Duplicate: true}, outcomes[1].Receipt)
}

// interruption is a payload whose encoding does something to the world.
type interruption struct{ act func() }

func (i interruption) MarshalJSON() ([]byte, error) {
	i.act()
	return []byte("{}"), nil
}

func TestBulkStoresEachMessageOnceThroughARestart(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	to := e2e.BulkSender(w, "")
	b := bulkOfOrders(3000)
	jetstream.Event[interruption]("order.created").Add(b, interruption{func() {
		w.Nodes[0].Stop()
		require.NoError(t, w.Nodes[0].Start())
	}})
	for id := range 3000 {
		e2e.OrderCreated.Add(b, e2e.Order{ID: id})
	}

	outcomes, err := b.Publish(t.Context(), to)

	require.NoError(t, err)
	sequences := map[uint64]bool{}
	for _, outcome := range outcomes {
		sequences[outcome.Sequence] = true
	}
	assert.Len(t, sequences, b.Len())
	e2e.Eventually(t, "the test's client is back", w.Conn().IsConnected)
	assert.EqualValues(t, b.Len(), w.Stream(e2e.EventStream).State.Msgs)
}

func TestBulkFailsAllTheRestAtTheDeadline(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	to := e2e.BulkSender(w, "")
	w.Nodes[0].Stop()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()

	outcomes, err := bulkOfOrders(5000).Publish(ctx, to)

	assert.ErrorContains(t, err, "5000 of 5000")
	assert.ErrorIs(t, outcomes[4999].Err, context.DeadlineExceeded)
}

func TestAtomicBulkIsAllOrNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	errVetoed := errors.New("vetoed")
	to := e2e.BulkSender(w, "events: {stream: {allow_atomic: true, max_msgs: 10, max_msg_size: 1KiB}}",
		onSend(func(ctx context.Context, out *jetstream.Outgoing, next jetstream.SendFunc) (jetstream.Receipt, error) {
			if out.Pattern == "vetoed" {
				return jetstream.Receipt{}, errVetoed
			}
			return next(ctx, out)
		}))
	var b jetstream.Bulk
	for id := range 3 {
		e2e.OrderCreated.Add(&b, e2e.Order{ID: id}, jetstream.WithID(strconv.Itoa(id)))
	}
	receipts, err := b.PublishAtomic(t.Context(), to)
	require.NoError(t, err)
	for i, receipt := range receipts {
		assert.Equal(t, jetstream.Receipt{ID: strconv.Itoa(i), Stream: e2e.EventStream, Sequence: uint64(i + 1)}, receipt)
	}

	for i, spoiler := range []struct {
		add  func(*jetstream.Bulk)
		want error
	}{
		{func(b *jetstream.Bulk) { e2e.OrderCreated.Add(b, e2e.Order{}, jetstream.WithID("1")) }, jetstream.ErrDuplicateID},
		{func(b *jetstream.Bulk) { jetstream.Event[[]byte]("blob").Add(b, make([]byte, 2048)) }, jetstream.ErrTooLarge},
		{func(b *jetstream.Bulk) { jetstream.Ordered[int]("other").Add(b, 1) }, jetstream.ErrInvalidMessage},
		{func(b *jetstream.Bulk) { e2e.OrderCreated.Add(b, e2e.Order{}, jetstream.After(time.Hour)) }, jetstream.ErrInvalidMessage},
		{func(b *jetstream.Bulk) { jetstream.Event[int]("vetoed").Add(b, 1) }, errVetoed},
		{func(b *jetstream.Bulk) { *b = *bulkOfOrders(7) }, jetstream.ErrStreamFull},
		{func(b *jetstream.Bulk) { *b = *bulkOfOrders(1000) }, jetstream.ErrTooLarge},
	} {
		b := bulkOfOrders(2)
		spoiler.add(b)
		e2e.OrderCreated.Add(b, e2e.Order{})
		_, err := b.PublishAtomic(t.Context(), to)
		assert.ErrorIs(t, err, spoiler.want, fmt.Sprint("case ", i))
		assert.EqualValues(t, 3, w.Stream(e2e.EventStream).State.Msgs, fmt.Sprint("case ", i))
	}
}

func TestAtomicBulkIsRefusedWhereItWouldNotBeAtomic(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	_, err := bulkOfOrders(3).PublishAtomic(t.Context(), e2e.BulkSender(w, ""))
	assert.ErrorIs(t, err, jetstream.ErrNotAtomic)
	assert.Zero(t, w.Stream(e2e.EventStream).State.Msgs)
}
