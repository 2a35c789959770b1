package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/jetstream"
)

type order struct {
	ID       int    `json:"id"`
	Customer string `json:"customer"`
	Currency string `json:"currency"`
	Cents    int    `json:"cents"`
}

const (
	orderCreated jetstream.Event[order] = "order.created"
	orderPaid    jetstream.Event[order] = "order.paid"
)

// shop is an orders service, and a mailer that uses plain nats.go.
type shop struct {
	*jetstream.Module
	js     natsjs.JetStream
	mailer natsjs.Consumer
	orders int
}

func openShop(ctx context.Context, nc *nats.Conn) (*shop, error) {
	cfg := jetstream.Config{Name: "orders", Conn: nc, Logger: slog.New(slog.DiscardHandler)}
	cfg.Events.Retry = []time.Duration{20 * time.Millisecond}
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return nil, err
	}
	orderCreated.Handle(m, save)
	orderPaid.Handle(m, book)
	s := &shop{Module: m, orders: 1000}
	s.js, err = natsjs.New(nc)
	if err != nil {
		return nil, err
	}
	mail, err := s.js.CreateStream(ctx, natsjs.StreamConfig{Name: "MAIL", Subjects: []string{"mail.>"}})
	if err != nil {
		return nil, err
	}
	s.mailer, err = mail.CreateConsumer(ctx, natsjs.ConsumerConfig{Durable: "mailer"})
	if err != nil {
		return nil, err
	}
	return s, m.Start(ctx)
}

// save meets an outage that is over by the time an operator retries.
func save(_ context.Context, msg *jetstream.Message[order]) error {
	if msg.Header.Get("x-redrive-count") == "" {
		return fmt.Errorf("save order %d: dial tcp 10.0.4.17:5432: connection refused", msg.Data.ID)
	}
	return nil
}

// book has a bug, so its messages fail again.
func book(_ context.Context, msg *jetstream.Message[order]) error {
	return jetstream.DeadLetter(fmt.Errorf("no exchange rate for %q", msg.Data.Currency))
}

// trade makes a burst of failures, and then a few now and again.
func (s *shop) trade(ctx context.Context) error {
	for burst := 60; ; burst = rand.IntN(12) {
		for range burst {
			err := s.fail(ctx)
			if err != nil && ctx.Err() == nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(20 * time.Second):
		}
	}
}

func (s *shop) fail(ctx context.Context) (err error) {
	s.orders++
	o := order{ID: s.orders, Customer: fmt.Sprint("customer-", rand.IntN(40)), Currency: "EUR", Cents: 500 + rand.IntN(20000)}
	self := s.Target("orders")
	switch {
	case o.ID%20 == 0:
		_, err = jetstream.Event[[]byte](orderCreated).Publish(ctx, self, []byte(`{"id": "not a number"}`))
	case o.ID%11 == 0:
		err = s.bounce(ctx, o)
	case o.ID%5 == 0:
		o.Currency = "XTS"
		_, err = orderPaid.Publish(ctx, self, o)
	default:
		_, err = orderCreated.Publish(ctx, self, o, jetstream.WithHeader("tenant", "eu"))
	}
	return err
}

// bounce fails in a client that has no DLQ, so only the server's advisory tells of it.
func (s *shop) bounce(ctx context.Context, o order) error {
	_, err := s.js.Publish(ctx, "mail.receipt", fmt.Appendf(nil, "To: %s@example.com", o.Customer))
	if err != nil {
		return err
	}
	msg, err := s.mailer.Next(natsjs.FetchContext(ctx))
	if err != nil {
		return err
	}
	return msg.TermWithReason("the mailbox is full")
}
