// Migration moves a service's event stream from disk to memory while orders wait
// in it. It starts its own server, unless NATS_URL names one.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/jetstream"
)

type order struct{ ID int }

const (
	orderCreated jetstream.Event[order] = "order.created"

	backlog = 3
)

func main() {
	log := demo.Logger()
	url, stop, err := demo.Server()
	if err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		err = run(ctx, url, log, os.Stdout)
		cancel()
		stop()
	}
	if err != nil {
		log.Error("the example failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, log *slog.Logger, out io.Writer) error {
	cfg := jetstream.Config{Name: "orders", Servers: []string{url}, Logger: log}
	err := leaveBacklog(ctx, cfg)
	if err != nil {
		return err
	}

	// The next release wants a storage that the server cannot change to in place.
	cfg.Events.Stream.Storage = "memory"
	cfg.Provisioning.AllowDestructiveMigration = new(true)
	handled := make(chan order, backlog)
	m, err := start(ctx, cfg, handled)
	if err != nil {
		return err
	}
	for range backlog {
		select {
		case o := <-handled:
			_, _ = fmt.Fprintln(out, "handled order", o.ID, "after the migration")
		case <-ctx.Done():
			return errors.Join(ctx.Err(), m.Stop(ctx))
		}
	}
	return m.Stop(ctx)
}

// leaveBacklog runs the first release once, and sends it orders while it is down.
func leaveBacklog(ctx context.Context, cfg jetstream.Config) error {
	first, err := start(ctx, cfg, make(chan order))
	if err != nil {
		return err
	}
	err = first.Stop(ctx)
	if err != nil {
		return err
	}
	shop, err := jetstream.NewModule(jetstream.Config{Name: "shop", Servers: cfg.Servers, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	err = shop.Start(ctx)
	for id := 1; id <= backlog && err == nil; id++ {
		_, err = orderCreated.Publish(ctx, shop.Target("orders"), order{id})
	}
	return errors.Join(err, shop.Stop(ctx))
}

func start(ctx context.Context, cfg jetstream.Config, handled chan<- order) (*jetstream.Module, error) {
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return nil, err
	}
	orderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[order]) error {
		select {
		case handled <- msg.Data:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return m, m.Start(ctx)
}
