package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

func TestEventIsHandledOrDeadLettered(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.module("")
	var handled recorder[order]
	orderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[order]) error {
		if msg.Data.ID == 2 {
			return errors.New("out of stock")
		}
		return handled.handle(ctx, msg)
	})
	w.Start(m)
	require.True(t, m.Health().Ready)
	assert.Empty(t, m.Health().Connections[0].Findings)

	w.publish(m, 1, 2, 3)
	w.WaitDrained(m)

	assert.ElementsMatch(t, []order{{1}, {3}}, handled.data())
	letters := w.DeadLetters(m)
	require.Len(t, letters, 1)
	assert.Equal(t, eventPrefix+"order.created", letters[0].Subject)
	assert.JSONEq(t, `{"id":2}`, string(letters[0].Data))
	assert.Equal(t, "out of stock", letters[0].Reason)
	assert.Equal(t, 5, letters[0].Attempts)
	eventually(t, "the queue is empty", func() bool { return w.stream(eventStream).State.Msgs == 0 })
}
