package topics_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/metrics"
)

func TestEachSubscriptionHandlesAMessageOnceWithItsOwnFailures(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	orders := startPublisher(w, "")
	publish(t, orders, placed, 1) // It is stored before any subscription exists.

	var charged, audited e2e.Recorder[int]
	var payments *jetstream.Module
	for range 2 {
		payments = w.Module("{name: payments, subscriptions: {charge: {retry: [1ms], consumer: {max_deliver: 3}}}}")
		placed.Subscribe(payments, "charge", func(ctx context.Context, msg *jetstream.Message[int]) error {
			_ = charged.Handle(ctx, msg)
			if msg.Data == 2 {
				return errors.New("card declined")
			}
			return nil
		})
		anyOrder.Subscribe(payments, "audit", audited.Handle)
		w.Start(payments)
	}
	publish(t, orders, placed, 2)
	publish(t, orders, paid, 3)
	letters := w.AwaitLetters(payments, 1)
	w.WaitDrained(payments)

	assert.ElementsMatch(t, []int{1, 2, 2, 2}, charged.Data())
	assert.ElementsMatch(t, []int{1, 2, 3}, audited.Data())
	assert.Equal(t, []string{"orders", "payments_charge", "orders.placed"}, []string{letters[0].Stream, letters[0].Consumer, letters[0].Subject})
	first := charged.All()[0]
	assert.Equal(t, []string{"topic", "charge", "orders.placed"}, []string{string(first.Kind), first.Subscription, first.Pattern})
	assert.Equal(t, []string{"orders.>"}, w.Stream("orders").Config.Subjects)
	assert.Equal(t, "168h0m0s", w.Stream("orders").Config.Metadata["jetbind-keep"])
}

func TestTopicsOfOneStreamShareASubscription(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("")
	var single e2e.Recorder[int]
	var batched atomic.Int64
	m.Publishes(placed, paid)
	placed.Subscribe(m, "ledger", single.Handle)
	paid.SubscribeBatch(m, "ledger", jetstream.BatchLimits{Size: 2}, func(_ context.Context, b *jetstream.Batch[int]) error {
		batched.Add(int64(len(b.Messages)))
		return nil
	})
	w.Start(m)

	var bulk jetstream.Bulk
	placed.Add(&bulk, 1)
	paid.Add(&bulk, 2)
	paid.Add(&bulk, 3)
	_, err := bulk.Publish(t.Context(), m.Self())
	require.NoError(t, err)
	w.WaitDrained(m)

	assert.Equal(t, []int{1}, single.Data())
	assert.EqualValues(t, 2, batched.Load())
	assert.Equal(t, 1, w.Stream("orders").State.Consumers)
	assert.ElementsMatch(t, []string{"orders.paid", "orders.placed"}, w.Consumer("orders", "orders_ledger").Config.FilterSubjects)
}

func TestValveAndOutageOfOneSubscriptionLeaveTheOthersAlone(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	registry := prometheus.NewPedanticRegistry()
	m := w.Module("", e2e.Quietly)
	require.NoError(t, metrics.Install(m, metrics.Config{Registerer: registry}))
	var valve jetstream.Valve
	var held, free e2e.Recorder[int]
	valve.Pause()
	m.Publishes(placed)
	placed.Subscribe(m, "held", held.Handle, jetstream.WithValve(&valve))
	placed.Subscribe(m, "down", func(context.Context, *jetstream.Message[int]) error { return errors.New("no database") })
	placed.Subscribe(m, "free", free.Handle)
	w.Start(m)
	publish(t, m, placed, e2e.IDsUpTo(10)...)

	free.Await(t, 10)
	e2e.Eventually(t, "the breaker opens", func() bool { return loopOf(t, m, "down").State == jetstream.LoopProbing })
	assert.Equal(t, jetstream.LoopPaused, loopOf(t, m, "held").State)
	assert.Equal(t, jetstream.LoopConsuming, loopOf(t, m, "free").State)
	assert.Empty(t, held.Data())
	assert.True(t, m.Health().Ready)

	families, err := registry.Gather()
	require.NoError(t, err)
	received := map[string]bool{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if family.GetName() == "jetstream_messages_received_total" && label.GetName() == "subscription" {
					received[label.GetValue()] = true
				}
			}
		}
	}
	assert.Equal(t, map[string]bool{"down": true, "free": true}, received)
}

func TestSubscriptionsThatShareAnInboxEachHandleAMessage(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	box, err := inbox.OpenKV(t.Context(), w.Conn(), inbox.KVConfig{Scope: "orders"})
	require.NoError(t, err)
	m := w.Module("")
	var mailed, texted e2e.Recorder[int]
	byValue := inbox.PayloadField(func(value int) int { return value })
	m.Publishes(placed)
	placed.Subscribe(m, "mail", inbox.KVHandler(box, byValue, mailed.Handle))
	placed.Subscribe(m, "text", inbox.KVHandler(box, byValue, texted.Handle))
	w.Start(m)
	for range 2 {
		publish(t, m, placed, 7)
		w.WaitDrained(m)
	}
	assert.Equal(t, []int{7}, mailed.Data())
	assert.Equal(t, []int{7}, texted.Data())
}

func TestWithFillsWildcardsAndKeepsTheShape(t *testing.T) {
	t.Parallel()
	const regional jetstream.Topic[int] = "orders.*.placed"
	w := e2e.NewWorld(t)
	m := w.Module("")
	var all, european e2e.Recorder[int]
	m.Publishes(regional)
	regional.Subscribe(m, "all", all.Handle)
	regional.With("eu").Subscribe(m, "europe", european.Handle)
	w.Start(m)
	publish(t, m, regional.With("us"), 1)
	publish(t, m, regional.With("eu"), 2)
	for _, values := range [][]string{{"eu.west"}, {""}, {"*"}, {">"}, {"e u"}, {}, {"eu", "us"}} {
		_, err := regional.With(values...).Publish(t.Context(), m.Self(), 0)
		assert.ErrorIs(t, err, jetstream.ErrInvalidSubject, values)
	}
	_, err := jetstream.Topic[int]("*.API.STREAM.PURGE.orders").With("$JS").Publish(t.Context(), m.Self(), 0)
	assert.ErrorIs(t, err, jetstream.ErrInvalidSubject)
	w.WaitDrained(m)

	assert.ElementsMatch(t, []int{1, 2}, all.Data())
	assert.Equal(t, []int{2}, european.Data())
	assert.Len(t, all.All()[0].Wildcards(), 1)

	refused := w.Module("")
	regional.With("eu.west").Subscribe(refused, "west", all.Handle)
	assert.ErrorContains(t, refused.Start(t.Context()), `"eu.west" cannot stand for the * of orders.*.placed: it has a dot`)
}

func TestDelayedMessageReachesAWildcardSubscriptionOnlyWhenDue(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	orders := startPublisher(w, "topics: {orders: {stream: {allow_msg_schedules: true}}}")
	audit, got := startSubscriber(w, "name: audit", anyOrder)
	_, err := placed.Publish(t.Context(), orders.Self(), 1, jetstream.After(time.Hour), jetstream.WithKey("k"))
	require.NoError(t, err)
	require.NoError(t, placed.Cancel(t.Context(), orders.Self(), "k"))
	_, err = placed.Publish(t.Context(), orders.Self(), 2, jetstream.After(100*time.Millisecond))
	require.NoError(t, err)

	got.Await(t, 1)
	w.WaitDrained(audit)
	assert.Equal(t, []int{2}, got.Data())
	assert.Equal(t, "orders.placed", got.All()[0].Subject)
}

func TestPublisherTrimsOnlyWhatEverySubscriptionHasHandled(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	orders := startPublisher(w, "topics: {orders: {keep: 0s, stream: {max_msgs: 1000}}}")
	away, _ := startSubscriber(w, "name: away", placed)
	_, present := startSubscriber(w, "name: present", placed)
	publish(t, orders, placed, 1, 2)
	w.WaitDrained(away)
	require.NoError(t, away.Stop(t.Context()))
	publish(t, orders, placed, 3, 4)
	present.Await(t, 4)

	e2e.Eventually(t, "the handled messages are trimmed", func() bool { return w.Stream("orders").State.FirstSeq >= 3 })
	_, back := startSubscriber(w, "name: away", placed)
	back.Await(t, 2)
	assert.ElementsMatch(t, []int{3, 4}, back.Data())
}

func TestTopicsWorkOnEachConnection(t *testing.T) {
	t.Parallel()
	hub, edge := e2e.NewWorld(t), e2e.NewWorld(t)
	m := hub.Module(fmt.Sprintf(`
subscriptions: {charge: {concurrency: 3, consumer: {max_ack_pending: 7}}}
connections:
  default: {servers: [%q]}
  edge: {servers: [%q], subscriptions: {charge: {consumer: {ack_wait: 1m}}}}
`, hub.URL(), edge.URL()))
	var got e2e.Recorder[int]
	m.PublishesOn("edge", placed)
	placed.Subscribe(m, "charge", got.Handle, jetstream.OnConnection("edge"))
	hub.Start(m)
	_, err := placed.Publish(t.Context(), m.Self().Via("edge"), 1)
	require.NoError(t, err)

	assert.Equal(t, "edge", got.Await(t, 1)[0].Connection)
	assert.Zero(t, hub.StreamCount())
	consumer := edge.Consumer("orders", "orders_charge").Config
	assert.Equal(t, time.Minute, consumer.AckWait)
	assert.Equal(t, 7, consumer.MaxAckPending, "a connection inherits a subscription's settings key by key")
}
