// Ordered keeps an account's balance in memory, and rebuilds it from the stream
// when it starts again. It runs on an embedded server.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/jetstream"
)

const booked jetstream.Ordered[int] = "account.booked"

func main() { demo.Play(1, run) }

func run(ctx context.Context, servers []string) error {
	err := runReplica(ctx, servers, 100, -30)
	if err != nil {
		return err
	}
	fmt.Println("restarting")
	return runReplica(ctx, servers, 5)
}

// runReplica books the amounts, and prints the balances up to the last of them.
func runReplica(ctx context.Context, servers []string, amounts ...int) (err error) {
	m, err := jetstream.NewModule(jetstream.Config{Name: "accounts", Servers: servers})
	if err != nil {
		return err
	}
	applied := make(chan uint64, 16)
	balance := 0 // needs no lock, as one handler runs at a time
	booked.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) error {
		balance += msg.Data
		fmt.Println("balance", balance)
		applied <- msg.Sequence
		return nil
	})
	err = m.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Stop(ctx)) }()

	var last jetstream.Receipt
	for _, amount := range amounts {
		last, err = booked.Publish(ctx, m.Target("accounts"), amount)
		if err != nil {
			return err
		}
	}
	for sequence := uint64(0); sequence < last.Sequence; {
		select {
		case sequence = <-applied:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
