package sending_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

// The memory of a stored message is used for later ones. These tests hold that nobody can tell.

func TestAMessageInheritsNothingFromEarlierOnes(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var handled e2e.Recorder[e2e.Order]
	w.ServeOrders("", handled.Handle)
	to := startSender(w).Target("orders")
	const rounds = 10
	for range rounds {
		_, err := e2e.OrderCreated.Publish(t.Context(), to, e2e.Order{}, jetstream.WithID("X"), jetstream.WithHeader("tenant", "eu"))
		require.NoError(t, err)
		_, err = bulkOfOrders(2).Publish(t.Context(), to)
		require.NoError(t, err)
	}
	for _, msg := range handled.Await(t, 1+2*rounds) {
		assert.Equal(t, msg.ID() == "X", msg.Header.Get("tenant") == "eu", msg.Header)
	}
}

func TestMiddlewareAndAStoreMayKeepAHeader(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var kept jetstream.Header
	keeping := onSend(func(ctx context.Context, out *jetstream.Outgoing, next jetstream.SendFunc) (jetstream.Receipt, error) {
		kept = out.Header
		return next(ctx, out)
	})
	m := w.Module("name: shop")
	diverted := m.Divert(m.Target("orders"), func(_ context.Context, messages []jetstream.Prepared) error {
		kept = messages[0].Header
		return nil
	})
	for _, to := range []jetstream.Target{e2e.BulkSender(w, "", keeping), diverted} {
		receipt, err := e2e.OrderCreated.Publish(t.Context(), to, e2e.Order{})
		require.NoError(t, err)
		assert.Equal(t, receipt.ID, kept.Get("Nats-Msg-Id"))

		outcomes, err := bulkOfOrders(1).Publish(t.Context(), to)
		require.NoError(t, err)
		assert.Equal(t, outcomes[0].ID, kept.Get("Nats-Msg-Id"))
	}
}
