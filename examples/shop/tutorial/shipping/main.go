// Shipping packs an order when it is placed, and ships it when it is paid.
package main

import (
	"context"
	"log"

	"github.com/jetbind/jetbind/examples/shop/tutorial/contracts"
	"github.com/jetbind/jetbind/examples/shop/tutorial/service"
	"github.com/jetbind/jetbind/jetstream"
)

func main() {
	m := service.New("shipping/config.yaml")
	contracts.OrderPlaced.Subscribe(m, "pack", pack)
	contracts.PaymentReceived.Subscribe(m, "ship", ship)
	service.Run(m)
}

func pack(_ context.Context, msg *jetstream.Message[contracts.Order]) error {
	log.Println("packed", msg.Data.ID)
	return nil
}

func ship(_ context.Context, msg *jetstream.Message[contracts.Order]) error {
	log.Println("shipped", msg.Data.ID)
	return nil
}
