package jetstream_test

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

const OrderPlaced jetstream.Topic[Order] = "orders.placed"

// A service publishes a topic, has two subscriptions to it, and replays one of them.
func ExampleTopic() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{Name: "payments", Servers: []string{url}})
	exitOn(err)
	charge := func(_ context.Context, msg *jetstream.Message[Order]) error {
		fmt.Println("charged order", msg.Data.ID)
		return nil
	}
	audit := func(context.Context, *jetstream.Message[Order]) error { return nil }

	m.Publishes(OrderPlaced)
	OrderPlaced.Subscribe(m, "charge", charge)
	jetstream.Topic[Order]("orders.>").Subscribe(m, "audit", audit)
	exitOn(m.Start(ctx))
	defer func() { exitOn(m.Stop(ctx)) }()

	_, err = OrderPlaced.Publish(ctx, m.Self(), Order{ID: "42", Cents: 1250})
	exitOn(err)
	err = m.WaitCaughtUp(ctx, "charge")
	exitOn(err)

	nc, err := nats.Connect(url)
	exitOn(err)
	defer nc.Close()
	desk, err := dlq.Open(ctx, nc, dlq.Config{})
	exitOn(err)
	defer desk.Close()
	replay := dlq.Replay{Service: "payments", Subscription: "charge", Since: time.Now().Add(-2 * time.Hour)}
	replayed, err := desk.Replay(ctx, replay, dlq.Action{Actor: "deploy", Note: "rebuild the ledger"})
	exitOn(err)
	exitOn(m.WaitCaughtUp(ctx, "charge"))
	fmt.Println("replayed", replayed.Messages)
	// Output:
	// charged order 42
	// charged order 42
	// replayed 1
}

func ExampleTopic_With() {
	const RegionalOrder jetstream.Topic[Order] = "orders.*.placed"
	fmt.Println(RegionalOrder.With("eu")) // orders.eu.placed
	// Output: orders.eu.placed
}
