// Commands has a shop ask a stock service for three things, on an embedded server.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/jetstream"
)

type request struct {
	Item  string `json:"item"`
	Count int    `json:"count"`
}

// reserve answers with how many of the item are left.
const reserve jetstream.Command[request, int] = "stock.reserve"

const errUnknownItem jetstream.ErrorCode = "UNKNOWN_ITEM"

type outOfStock struct {
	Left int `json:"left"`
}

func (outOfStock) CommandCode() string { return "OUT_OF_STOCK" }
func (e outOfStock) Error() string     { return fmt.Sprintf("only %d left", e.Left) }

func main() { demo.Play(1, run) }

func run(ctx context.Context, servers []string) (err error) {
	stock, err := jetstream.NewModule(jetstream.Config{Name: "stock", Servers: servers})
	if err != nil {
		return err
	}
	reserve.Handle(stock, func(_ context.Context, msg *jetstream.Message[request]) (int, error) {
		switch {
		case msg.Data.Item != "tea":
			return 0, errUnknownItem
		case msg.Data.Count > 12:
			return 0, outOfStock{Left: 12}
		}
		return 12 - msg.Data.Count, nil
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
	return errors.Join(ask(ctx, shop, "tea", 2), ask(ctx, shop, "tea", 20), ask(ctx, shop, "coffee", 1))
}

func ask(ctx context.Context, shop *jetstream.Module, item string, count int) error {
	left, err := reserve.Call(ctx, shop.Target("stock"), request{Item: item, Count: count})
	shortage, isShort := errors.AsType[outOfStock](err)
	switch {
	case isShort:
		fmt.Println("we have only", shortage.Left, item)
	case errors.Is(err, errUnknownItem):
		fmt.Println("we sell no", item)
	case err != nil:
		return err
	default:
		fmt.Println("reserved, with", left, item, "left")
	}
	return nil
}
