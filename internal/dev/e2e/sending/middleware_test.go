package sending_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

// appending passes on a copy of each message, with a digit added to its payload.
func appending(digit string) jetstream.Middleware {
	return onSend(func(ctx context.Context, out *jetstream.Outgoing, next jetstream.SendFunc) (jetstream.Receipt, error) {
		changed := *out
		changed.Data = []byte(string(out.Data) + digit)
		return next(ctx, &changed)
	})
}

func TestEverySendTakesTheCopyThatMiddlewarePassesOn(t *testing.T) {
	t.Parallel()
	w, ctx := e2e.NewWorld(t), t.Context()
	w.Needs(12)
	const counted jetstream.Event[int] = "counted"
	handled := make(chan int, 4)
	m := w.Module("events: {stream: {allow_atomic: true, allow_msg_schedules: true}}")
	m.Use(appending("1"))
	m.Use(appending("2"))
	e2e.DoubleCommand.Handle(m, e2e.DoubleIt)
	counted.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) error {
		handled <- msg.Data
		return nil
	})
	to := m.Target("orders")
	_, err := counted.Publish(ctx, to, 3)
	require.ErrorIs(t, err, jetstream.ErrNotRunning)
	w.Start(m)

	_, err = counted.Publish(ctx, to, 3)
	require.NoError(t, err)
	_, err = counted.Publish(ctx, to, 3, jetstream.After(time.Millisecond))
	require.NoError(t, err)
	var b jetstream.Bulk
	counted.Add(&b, 3)
	_, err = b.Publish(ctx, to)
	require.NoError(t, err)
	_, err = b.PublishAtomic(ctx, to)
	require.NoError(t, err)
	for range cap(handled) {
		assert.Equal(t, 312, e2e.Receive(t, handled))
	}
	doubled, err := e2e.PatientCall(t, e2e.DoubleCommand, to, 3)
	require.NoError(t, err)
	assert.Equal(t, 2*312, doubled)
}

func TestMiddlewareDecidesTheOutcomeOfEachMessageOfABulk(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	to := e2e.BulkSender(w, "", onSend(func(ctx context.Context, out *jetstream.Outgoing, next jetstream.SendFunc) (jetstream.Receipt, error) {
		switch out.Pattern {
		case "withheld":
			return jetstream.Receipt{}, nil
		case "panics":
			panic("broken middleware")
		case "replaced":
			return next(ctx, &jetstream.Outgoing{Subject: out.Subject})
		case "twice":
			_, _ = next(ctx, out)
		}
		return next(ctx, out)
	}))
	var b jetstream.Bulk
	for pattern := range strings.FieldsSeq("withheld panics replaced twice plain") {
		jetstream.Event[int](pattern).Add(&b, 1, jetstream.WithID(pattern))
	}

	outcomes, err := b.Publish(t.Context(), to)

	require.ErrorContains(t, err, "2 of 5 messages failed; message 1")
	assert.Zero(t, outcomes[0])
	assert.ErrorContains(t, outcomes[1].Err, "broken middleware")
	assert.ErrorIs(t, outcomes[2].Err, jetstream.ErrInvalidMessage)
	assert.Equal(t, jetstream.Receipt{ID: "twice", Stream: e2e.EventStream, Sequence: 1, Duplicate: true}, outcomes[3].Receipt)
	assert.Equal(t, jetstream.Receipt{ID: "plain", Stream: e2e.EventStream, Sequence: 2}, outcomes[4].Receipt)
}

func TestMiddlewareThatLetsOneMessageThroughAtATimeHangsNoBulk(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var turn sync.Mutex
	to := e2e.BulkSender(w, "", onSend(func(ctx context.Context, out *jetstream.Outgoing, next jetstream.SendFunc) (jetstream.Receipt, error) {
		turn.Lock()
		defer turn.Unlock()
		return next(ctx, out)
	}))
	var b jetstream.Bulk
	for id := range 3 {
		e2e.OrderCreated.Add(&b, e2e.Order{ID: id})
	}

	outcomes, err := b.Publish(t.Context(), to)
	require.NoError(t, err)
	assert.EqualValues(t, 3, outcomes[2].Sequence)

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = b.PublishAtomic(ctx, to)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "its middleware still waits")
	assert.EqualValues(t, 3, w.Stream(e2e.EventStream).State.LastSeq)
}
