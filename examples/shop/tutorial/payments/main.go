// Payments charges for each order.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/jetbind/jetbind/examples/shop/tutorial/contracts"
	"github.com/jetbind/jetbind/examples/shop/tutorial/service"
	"github.com/jetbind/jetbind/jetstream"
)

var limit = flag.Int("limit", 10_000, "the most cents that the bank accepts")

func main() {
	flag.Parse()
	m := service.New("payments/config.yaml")
	register(m)
	fileInvoices(m)
	service.Run(m)
}

func register(m *jetstream.Module) {
	m.Publishes(contracts.PaymentReceived)
	contracts.OrderPlaced.Subscribe(m, "charge", func(ctx context.Context, msg *jetstream.Message[contracts.Order]) error {
		order := msg.Data
		if order.Cents > *limit {
			return fmt.Errorf("the bank refused %d cents", order.Cents)
		}
		log.Println("charged", order.ID)
		_, err := contracts.PaymentReceived.Publish(ctx, m.Self(), order, jetstream.WithID(order.ID))
		return err
	})
}
