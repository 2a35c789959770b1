// Broadcast tells two services of one price change, on an embedded server.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/jetstream"
)

const priceChanged jetstream.Broadcast[int] = "price.changed"

func main() { demo.Play(1, run) }

func run(ctx context.Context, servers []string) (err error) {
	listeners := []string{"shop", "billing"}
	heard := make(chan string, len(listeners))
	var m *jetstream.Module
	for _, name := range listeners {
		m, err = jetstream.NewModule(jetstream.Config{Name: name, Servers: servers})
		if err != nil {
			return err
		}
		priceChanged.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) error {
			heard <- fmt.Sprint(name, " now charges ", msg.Data)
			return nil
		})
		err = m.Start(ctx)
		if err != nil {
			return err
		}
		defer func(m *jetstream.Module) { err = errors.Join(err, m.Stop(ctx)) }(m)
	}

	// The sender names itself as the target, and hears its own broadcast too.
	_, err = priceChanged.Publish(ctx, m.Target("billing"), 42)
	if err != nil {
		return err
	}
	for range listeners {
		select {
		case line := <-heard:
			fmt.Println(line)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
