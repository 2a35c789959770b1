package jetstreamtest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
	"github.com/jetbind/jetbind/jetstream/msgpack"
	"github.com/jetbind/jetbind/schedule"
)

const (
	OrderPlaced jetstream.Topic[Order] = "orders.placed"
	SendReceipt jetstream.Event[Order] = "receipt.send"
)

func moduleOf(t *testing.T, cfg jetstream.Config) *jetstream.Module {
	t.Helper()
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	return m
}

func TestAPlacedOrderAsksForAReceipt(t *testing.T) {
	t.Parallel()
	server := jetstreamtest.NewServer(t)
	m := moduleOf(t, server.Config("orders"))
	m.Publishes(OrderPlaced)
	OrderPlaced.Subscribe(m, "receipt", func(ctx context.Context, msg *jetstream.Message[Order]) error {
		_, err := SendReceipt.Publish(ctx, m.Target("mailer"), msg.Data)
		return err
	})
	server.StandIn(server.Config("mailer"))
	recorder := server.Record(m)
	server.Start(m)

	_, err := OrderPlaced.Publish(t.Context(), m.Self(), Order{Cents: 1250})
	require.NoError(t, err)
	server.WaitDrained(m)

	assert.Equal(t, []Order{{Cents: 1250}}, jetstreamtest.Published(recorder, SendReceipt))
}

func TestEveryKindIsReadBackInItsCodec(t *testing.T) {
	t.Parallel()
	server := jetstreamtest.NewServer(t)
	cfg := server.Config("orders")
	cfg.Targets = map[string]jetstream.TargetConfig{"mailer": {Codec: msgpack.Codec{}, Events: jetstream.TargetKindConfig{SubjectPrefix: "mail"}}}
	m := moduleOf(t, cfg)
	m.Publishes(OrderPlaced)
	recorder := server.Record(m)
	server.Start(m)
	ctx, mailer := t.Context(), m.Target("mailer")
	must := func(_ jetstream.Receipt, err error) { require.NoError(t, err) }

	_, err := SendReceipt.Publish(ctx, mailer, Order{Cents: -1})
	require.ErrorIs(t, err, jetstream.ErrNoStream)
	require.ErrorContains(t, err, "StandIn")
	server.StandIn(jetstream.Config{Name: "mailer", Events: jetstream.KindConfig{SubjectPrefix: "mail"}})

	// One pattern under every kind shows that the kinds are told apart.
	const pattern = "orders.placed"
	must(OrderPlaced.Publish(ctx, m.Self(), Order{1}, jetstream.WithID("once")))
	must(OrderPlaced.Publish(ctx, m.Self(), Order{-1}, jetstream.WithID("once")))
	must(jetstream.Broadcast[Order](pattern).Publish(ctx, m.Self(), Order{2}))
	must(jetstream.Ordered[Order](pattern).Publish(ctx, mailer, Order{3}))
	require.NoError(t, jetstream.Recurring[Order](pattern).Set(ctx, mailer, "id", schedule.Spec{When: "@every 1h"}, Order{4}))
	must(jetstream.Event[Order](pattern).Publish(ctx, mailer, Order{5}, jetstream.After(time.Hour), jetstream.WithID("later")))

	assert.Equal(t, []Order{{1}}, jetstreamtest.Published(recorder, jetstream.Topic[Order]("orders.>")))
	assert.Equal(t, []Order{{2}}, jetstreamtest.Published(recorder, jetstream.Broadcast[Order](pattern)))
	assert.Equal(t, []Order{{3}}, jetstreamtest.Published(recorder, jetstream.Ordered[Order](pattern)))
	assert.Equal(t, []Order{{4}}, jetstreamtest.Published(recorder, jetstream.Recurring[Order](pattern)))
	assert.Empty(t, jetstreamtest.Published(recorder, SendReceipt))
	sent := jetstreamtest.Sent(recorder, jetstream.Event[Order](pattern))
	require.Len(t, sent, 1)
	assert.Equal(t, jetstreamtest.Message[Order]{
		Data: Order{5}, ID: "later", Target: "mailer", Subject: "mail.orders.placed", Header: sent[0].Header, After: time.Hour,
	}, sent[0])
}

func TestABulkIsReadBackInItsOrder(t *testing.T) {
	t.Parallel()
	server := jetstreamtest.NewServer(t)
	m := moduleOf(t, server.Config("orders"))
	m.Publishes(OrderPlaced)
	recorder := server.Record(m)
	server.Start(m)
	var bulk jetstream.Bulk
	var want []Order
	for cents := range 100 {
		want = append(want, Order{cents})
		OrderPlaced.Add(&bulk, Order{cents})
	}

	_, err := bulk.Publish(t.Context(), m.Self())

	require.NoError(t, err)
	assert.Equal(t, want, jetstreamtest.Published(recorder, OrderPlaced))
}
