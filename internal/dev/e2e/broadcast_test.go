package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

const priceBroadcast jetstream.Broadcast[int] = "price.changed"

func (w *world) listenToPrices(yaml string, handle func(context.Context, *jetstream.Message[int]) error) *jetstream.Module {
	w.t.Helper()
	m := w.module(yaml)
	priceBroadcast.Handle(m, handle)
	w.Start(m)
	return m
}

func (w *world) broadcastPrices(m *jetstream.Module, prices ...int) {
	w.t.Helper()
	for _, price := range prices {
		_, err := priceBroadcast.Publish(w.t.Context(), m.Target("orders"), price)
		require.NoError(w.t, err)
	}
}

func TestEachServiceGetsABroadcastOnceWithItsOwnFailures(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var healthy, failing recorder[int]
	orders := w.listenToPrices("", healthy.handle)
	w.listenToPrices("", healthy.handle)
	billing := w.listenToPrices("{name: billing, broadcast: {retry: [1ms], consumer: {max_deliver: 3}}}",
		func(ctx context.Context, msg *jetstream.Message[int]) error {
			if _ = failing.handle(ctx, msg); msg.Data == 2 {
				return errors.New("no such currency")
			}
			return nil
		})
	_, err := jetstream.Broadcast[int]("unheard").Publish(t.Context(), orders.Target("orders"), 0)
	require.NoError(t, err)
	w.broadcastPrices(orders, 1, 2, 3)
	healthy.await(t, 3)
	failing.await(t, 5)
	w.WaitDrained(orders)
	w.WaitDrained(billing)

	assert.ElementsMatch(t, []int{1, 2, 3}, healthy.data())
	assert.ElementsMatch(t, []int{1, 2, 2, 2, 3}, failing.data())
	assert.Empty(t, w.DeadLetters(orders))
	letters := w.DeadLetters(billing)
	require.Len(t, letters, 1)
	assert.Equal(t, []any{"broadcast.price.changed", "2", 3}, []any{letters[0].Subject, string(letters[0].Data), letters[0].Attempts})
	assert.EqualValues(t, 4, w.stream("broadcast-stream").State.Msgs, "a dead letter takes nothing from the others")
}

func TestBroadcastsWaitForAServiceThatIsDownOrNew(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var returning, newcomer, forward recorder[int]
	sender := w.module("name: pricing")
	w.Start(sender)
	m := w.listenToPrices("", returning.handle)
	w.broadcastPrices(sender, 1)
	returning.await(t, 1)
	require.NoError(t, m.Stop(t.Context()))
	w.broadcastPrices(sender, 2)

	w.Start(m)
	w.listenToPrices("name: newcomer", newcomer.handle)
	w.listenToPrices("{name: forward, broadcast: {consumer: {deliver_policy: new}}}", forward.handle)
	w.broadcastPrices(sender, 3)
	for got, want := range map[*recorder[int]][]int{&returning: {1, 2, 3}, &newcomer: {1, 2, 3}, &forward: {3}} {
		got.await(t, len(want))
		assert.ElementsMatch(t, want, got.data())
	}
}

func TestServicesThatDisagreeSettleOnOneBroadcastStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var modules []*jetstream.Module
	for i, stream := range []string{"max_age: 3h, max_msgs: 10", "max_age: 10m, max_msgs: 900000", "compression: s2", "storage: memory"} {
		m := w.module(fmt.Sprintf("{name: s%d, broadcast: {stream: {%s}}}", i, stream))
		priceBroadcast.Handle(m, new(recorder[int]).handle)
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
	settled := w.stream("broadcast-stream").Config
	assert.Equal(t, 3*time.Hour, settled.MaxAge)
	assert.EqualValues(t, 900000, settled.MaxMsgs)
	for _, m := range modules {
		restart(m)
		assert.Equal(t, settled, w.stream("broadcast-stream").Config)
	}
}
