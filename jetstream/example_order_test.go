package jetstream_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jetbind/jetbind/jetstream"
)

// An order is posted before its payment is settled, on however many replicas.
func ExampleOrderBy() {
	type Order struct{ ID string }
	type Payment struct{ OrderID string }
	const (
		OrderPlaced jetstream.Topic[Order]   = "orders.placed"
		OrderPaid   jetstream.Topic[Payment] = "orders.paid"
	)
	post := func(_ context.Context, msg *jetstream.Message[Order]) error {
		fmt.Println("posted", msg.Data.ID)
		return nil
	}
	settle := func(_ context.Context, msg *jetstream.Message[Payment]) error {
		fmt.Println("settled", msg.Data.OrderID)
		return nil
	}
	m, err := jetstream.NewModule(jetstream.Config{
		Name: "accounting", Servers: []string{"nats://127.0.0.1:4222"},
		Subscriptions: map[string]jetstream.SubscriptionConfig{"ledger": {Partitions: 2}},
	})
	if err != nil {
		log.Fatal(err)
	}

	byOrder := jetstream.OrderBy(func(msg *jetstream.Message[Order]) string { return msg.Data.ID })
	OrderPlaced.Subscribe(m, "ledger", post, byOrder)
	OrderPaid.Subscribe(m, "ledger", settle, jetstream.OrderBy(func(msg *jetstream.Message[Payment]) string { return msg.Data.OrderID }))

	planned, err := m.Plan()
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range planned.Connections[0].Subscriptions {
		if s.Policy.Order != nil {
			fmt.Println(s.Consumer.Name())
		}
	}
	// Output:
	// accounting_ledger_1of2
	// accounting_ledger_2of2
}
