// Quickstart is the smallest service: it publishes an order, and subscribes to it.
// It needs a JetStream server at NATS_URL, and runs until it is interrupted.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jetbind/jetbind/jetstream"
)

type order struct{ ID string }

const orderPlaced jetstream.Topic[order] = "orders.placed"

func main() {
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{os.Getenv("NATS_URL")}})
	check(err)
	m.Publishes(orderPlaced)
	orderPlaced.Subscribe(m, "charge", func(_ context.Context, msg *jetstream.Message[order]) error {
		log.Println("handled order", msg.Data.ID)
		return nil // an error is retried, and at last dead-lettered
	})

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	check(m.Start(ctx)) // creates the streams and the consumer
	_, err = orderPlaced.Publish(context.Background(), m.Self(), order{ID: "42"})
	check(err)
	<-ctx.Done()
	check(m.Stop(context.Background()))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
