package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

const priceBroadcast jetstream.Broadcast[int] = "price.changed"

func listenToPrices(w *e2e.World, yaml string, handle func(context.Context, *jetstream.Message[int]) error) *jetstream.Module {
	w.T.Helper()
	m := w.Module(yaml)
	priceBroadcast.Handle(m, handle)
	w.Start(m)
	return m
}

func broadcastPrices(w *e2e.World, m *jetstream.Module, prices ...int) {
	w.T.Helper()
	for _, price := range prices {
		_, err := priceBroadcast.Publish(w.T.Context(), m.Target("orders"), price)
		require.NoError(w.T, err)
	}
}

func TestEachServiceGetsABroadcastOnceWithItsOwnFailures(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var healthy, failing e2e.Recorder[int]
	orders := listenToPrices(w, "", healthy.Handle)
	listenToPrices(w, "", healthy.Handle)
	billing := listenToPrices(w, "{name: billing, broadcast: {retry: [1ms], consumer: {max_deliver: 3}}}",
		func(ctx context.Context, msg *jetstream.Message[int]) error {
			_ = failing.Handle(ctx, msg)
			if msg.Data == 2 {
				return errors.New("no such currency")
			}
			return nil
		})
	_, err := jetstream.Broadcast[int]("unheard").Publish(t.Context(), orders.Target("orders"), 0)
	require.NoError(t, err)
	broadcastPrices(w, orders, 1, 2, 3)
	healthy.Await(t, 3)
	failing.Await(t, 5)
	w.WaitDrained(orders)
	w.WaitDrained(billing)

	assert.ElementsMatch(t, []int{1, 2, 3}, healthy.Data())
	assert.ElementsMatch(t, []int{1, 2, 2, 2, 3}, failing.Data())
	assert.Empty(t, w.DeadLetters(orders))
	letters := w.DeadLetters(billing)
	require.Len(t, letters, 1)
	assert.Equal(t, []any{"broadcast.price.changed", "2", 3}, []any{letters[0].Subject, string(letters[0].Data), letters[0].Attempts})
	assert.EqualValues(t, 4, w.Stream("broadcast-stream").State.Msgs, "a dead letter takes nothing from the others")
}

func TestBroadcastsWaitForAServiceThatIsDownOrNew(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var returning, newcomer, forward e2e.Recorder[int]
	sender := w.Module("name: pricing")
	w.Start(sender)
	m := listenToPrices(w, "", returning.Handle)
	broadcastPrices(w, sender, 1)
	returning.Await(t, 1)
	require.NoError(t, m.Stop(t.Context()))
	broadcastPrices(w, sender, 2)

	w.Start(m)
	listenToPrices(w, "name: newcomer", newcomer.Handle)
	listenToPrices(w, "{name: forward, broadcast: {consumer: {deliver_policy: new}}}", forward.Handle)
	broadcastPrices(w, sender, 3)
	for got, want := range map[*e2e.Recorder[int]][]int{&returning: {1, 2, 3}, &newcomer: {1, 2, 3}, &forward: {3}} {
		got.Await(t, len(want))
		assert.ElementsMatch(t, want, got.Data())
	}
}

func TestServicesThatDisagreeSettleOnOneBroadcastStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var modules []*jetstream.Module
	// Each states an age. One that did not, and came first, would leave the stream without any.
	for i, stream := range []string{
		"max_age: 3h, max_msgs: 10", "max_age: 10m, max_msgs: 900000", "max_age: 1h, compression: s2", "max_age: 1h, storage: memory",
	} {
		m := w.Module(fmt.Sprintf("{name: s%d, broadcast: {stream: {%s}}}", i, stream))
		priceBroadcast.Handle(m, new(e2e.Recorder[int]).Handle)
		modules = append(modules, m)
	}
	restart := func(m *jetstream.Module) {
		assert.NoError(t, m.Start(t.Context()))
		assert.NoError(t, m.Stop(t.Context()))
	}
	var together sync.WaitGroup
	for _, m := range modules {
		together.Go(func() { restart(m) })
	}
	together.Wait()
	for _, m := range modules {
		restart(m)
	}
	settled := w.Stream("broadcast-stream").Config
	assert.Equal(t, 3*time.Hour, settled.MaxAge)
	assert.EqualValues(t, 900000, settled.MaxMsgs)
	for _, m := range modules {
		restart(m)
		assert.Equal(t, settled, w.Stream("broadcast-stream").Config)
	}
}
