// Commands has a shop ask a stock service two questions, on an embedded server.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/jetstream"
)

const countStock jetstream.Command[string, int] = "stock.count"

func main() { demo.Play(1, run) }

func run(ctx context.Context, servers []string) (err error) {
	stock, err := jetstream.NewModule(jetstream.Config{Name: "stock", Servers: servers})
	if err != nil {
		return err
	}
	countStock.Handle(stock, func(_ context.Context, msg *jetstream.Message[string]) (int, error) {
		if msg.Data != "tea" {
			return 0, &jetstream.CommandError{Code: "NOT_FOUND", Message: "we sell no " + msg.Data}
		}
		return 12, nil
	})
	err = stock.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stock.Stop(ctx)) }()

	shop, err := jetstream.NewModule(jetstream.Config{Name: "shop", Servers: servers})
	if err != nil {
		return err
	}
	err = shop.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shop.Stop(ctx)) }()
	return errors.Join(ask(ctx, shop, "tea"), ask(ctx, shop, "coffee"))
}

func ask(ctx context.Context, shop *jetstream.Module, item string) error {
	count, err := countStock.Call(ctx, shop.Target("stock"), item)
	answer, ok := errors.AsType[*jetstream.CommandError](err)
	if ok && answer.Code == "NOT_FOUND" {
		fmt.Println(answer.Message)
		return nil
	}
	if err != nil {
		return err
	}
	fmt.Println(count, item, "in stock")
	return nil
}
