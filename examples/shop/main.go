// Shop runs three services that talk through topics, on an embedded server.
//
//	orders    publishes orders.placed, and subscribes to payments.received
//	payments  publishes payments.received, and subscribes to orders.placed and
//	          to erp.invoice.created, which is in another team's stream
//	shipping  subscribes to orders.placed and payments.received
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/examples/shop/contracts"
	"github.com/jetbind/jetbind/examples/shop/erp"
	"github.com/jetbind/jetbind/jetstream"
)

func main() { demo.Play(1, run) }

func run(ctx context.Context, servers []string) (err error) {
	accounting, err := erp.Open(ctx, servers[0])
	if err != nil {
		return err
	}
	defer accounting.Close()

	lines := make(transcript, 64)
	var bank bank
	s, err := newShop(log.New(lines, "", 0), bank.charge, func(cfg *jetstream.Config) { cfg.Servers = servers })
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.stop(context.Background())) }()
	err = s.start(ctx)
	if err != nil {
		return err
	}

	fmt.Println("An order reaches every subscription.")
	err = s.orders.Place(ctx, contracts.Order{ID: "A-1", Customer: "c-7", Cents: 1250})
	if err != nil {
		return err
	}
	err = lines.print(ctx, 4)
	if err != nil {
		return err
	}

	fmt.Println("Another team's message is handled like the shop's own.")
	err = accounting.Invoice(ctx, "INV-1", "A-1")
	if err != nil {
		return err
	}
	err = lines.print(ctx, 1)
	if err != nil {
		return err
	}
	return refuseAndRetry(ctx, servers[0], s, &bank, lines)
}
