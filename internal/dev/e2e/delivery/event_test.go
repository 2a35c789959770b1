package delivery_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func TestEventIsHandledOrDeadLettered(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("")
	var handled e2e.Recorder[e2e.Order]
	e2e.OrderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
		if msg.Data.ID == 2 {
			return errors.New("out of stock")
		}
		return handled.Handle(ctx, msg)
	})
	w.Start(m)
	require.True(t, m.Health().Ready)
	assert.Empty(t, m.Health().Connections[0].Findings)

	w.Publish(m, 1, 2, 3)
	w.WaitDrained(m)

	assert.ElementsMatch(t, []e2e.Order{{ID: 1}, {ID: 3}}, handled.Data())
	letters := w.DeadLetters(m)
	require.Len(t, letters, 1)
	assert.Equal(t, e2e.EventPrefix+"order.created", letters[0].Subject)
	assert.JSONEq(t, `{"id":2}`, string(letters[0].Data))
	assert.Equal(t, "out of stock", letters[0].Reason)
	assert.Equal(t, 5, letters[0].Attempts)
	e2e.Eventually(t, "the queue is empty", func() bool { return w.Stream(e2e.EventStream).State.Msgs == 0 })
}
