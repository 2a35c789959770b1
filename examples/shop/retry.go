package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/examples/shop/contracts"
)

// bank refuses every charge while its customers' cards are blocked.
type bank struct{ isBlocked atomic.Bool }

func (b *bank) charge(context.Context, contracts.Order) error {
	if b.isBlocked.Load() {
		return errors.New("the card is blocked")
	}
	return nil
}

// refuseAndRetry has a payment fail for good, and then does what an operator does
// with "jetbind dlq list" and "jetbind dlq retry".
func refuseAndRetry(ctx context.Context, url string, s *shop, bank *bank, lines transcript) error {
	nc, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer nc.Close()
	desk, err := dlq.Open(ctx, nc, dlq.Config{})
	if err != nil {
		return err
	}
	defer desk.Close()

	fmt.Println("An order that the bank refuses is packed, and becomes a dead letter.")
	bank.isBlocked.Store(true)
	err = s.orders.Place(ctx, contracts.Order{ID: "A-2", Customer: "c-9", Cents: 990})
	if err != nil {
		return err
	}
	err = lines.print(ctx, 1)
	if err != nil {
		return err
	}
	failure, err := awaitCase(ctx, desk)
	if err != nil {
		return err
	}
	fmt.Printf("   %s failed %d times: %s\n", failure.Receiver(), failure.Attempts, failure.Reason)

	fmt.Println("The retry reaches only the subscription that failed, so nothing is packed twice.")
	bank.isBlocked.Store(false)
	_, err = desk.Retry(ctx, dlq.Filter{IDs: []string{failure.ID}}, dlq.Action{Actor: "on-call", Note: "the card works again"})
	if err != nil {
		return err
	}
	return lines.print(ctx, 3)
}

func awaitCase(ctx context.Context, desk *dlq.Desk) (dlq.Case, error) {
	for {
		listing, err := desk.List(ctx, dlq.Filter{}, dlq.Page{})
		if err != nil {
			return dlq.Case{}, err
		}
		if len(listing.Cases) > 0 {
			return listing.Cases[0], nil
		}
		time.Sleep(50 * time.Millisecond)
	}
}
