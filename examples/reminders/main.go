// Reminders schedules a message for each of two carts, then moves one and cancels
// the other. It uses NATS_URL, which needs nats-server 2.12, or else an embedded server.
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

type cart struct{ ID string }

const cartAbandoned jetstream.Event[cart] = "cart.abandoned"

func main() {
	slog.SetDefault(demo.Logger())
	url, stop, err := demo.Server()
	if err == nil {
		err = run(url, os.Stdout)
		stop()
	}
	if err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}

func run(url string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cfg := jetstream.Config{Name: "example-reminders", Servers: []string{url}}
	cfg.Events.Stream.AllowMsgSchedules = new(true)
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return err
	}
	reminded := make(chan cart, 8)
	cartAbandoned.Handle(m, func(_ context.Context, msg *jetstream.Message[cart]) error {
		reminded <- msg.Data
		return nil
	})
	err = m.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Stop(context.Background())) }()

	self := m.Target(cfg.Name)
	remind := func(c cart, delay time.Duration) error {
		_, err := cartAbandoned.Publish(ctx, self, c, jetstream.After(delay), jetstream.WithKey(c.ID))
		return err
	}
	err = errors.Join(remind(cart{"A"}, time.Hour), remind(cart{"B"}, time.Hour))
	if err != nil {
		return err
	}
	// Cart A is paid for. The same key moves the reminder of cart B.
	err = errors.Join(cartAbandoned.Cancel(ctx, self, "A"), remind(cart{"B"}, time.Second))
	if err != nil {
		return err
	}
	select {
	case c := <-reminded:
		_, err = fmt.Fprintln(out, "reminder for cart", c.ID)
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
