// Quickstart is the smallest service: it handles orders, and sends itself one.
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

const orderCreated jetstream.Event[order] = "order.created"

func main() {
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{os.Getenv("NATS_URL")}})
	check(err)
	orderCreated.Handle(m, func(_ context.Context, msg *jetstream.Message[order]) error {
		log.Println("handled order", msg.Data.ID)
		return nil // an error is retried, and at last dead-lettered
	})

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	check(m.Start(ctx)) // creates the stream, the consumer and the dead letter stream
	_, err = orderCreated.Publish(context.Background(), m.Target("orders"), order{ID: "42"})
	check(err)
	<-ctx.Done()
	check(m.Stop(context.Background()))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
