// Connections takes orders on one NATS system and passes them to another. Both
// are embedded servers.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	orderCreated jetstream.Event[string] = "order.created"
	orderAudited jetstream.Event[string] = "order.audited"
)

func main() { demo.Play(2, run) }

func run(ctx context.Context, servers []string) (err error) {
	m, err := jetstream.NewModule(jetstream.Config{
		Name:              "orders",
		DefaultConnection: "primary",
		Connections: map[string]jetstream.ConnectionConfig{
			"primary": {Servers: servers[:1]},
			"audit":   {Servers: servers[1:]},
		},
	})
	if err != nil {
		return err
	}
	done := make(chan struct{}, 1)
	audit := func(_ context.Context, msg *jetstream.Message[string]) error {
		fmt.Println("audited order", msg.Data, "on", msg.Connection)
		done <- struct{}{}
		return nil
	}
	orderAudited.Handle(m, audit, jetstream.OnConnection("audit"))
	orderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[string]) error {
		fmt.Println("took order", msg.Data, "on", msg.Connection)
		_, err := orderAudited.Publish(ctx, m.Target("orders").Via("audit"), msg.Data, jetstream.WithID(msg.ID()))
		return err
	})
	err = m.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Stop(ctx)) }()

	_, err = orderCreated.Publish(ctx, m.Target("orders"), "42")
	if err != nil {
		return err
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
