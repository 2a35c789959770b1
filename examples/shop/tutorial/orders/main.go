// Orders places an order for each line that is typed, such as "A-1 1250".
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jetbind/jetbind/examples/shop/tutorial/contracts"
	"github.com/jetbind/jetbind/examples/shop/tutorial/service"
	"github.com/jetbind/jetbind/jetstream"
)

func main() {
	m := service.New("orders/config.yaml")
	m.Publishes(contracts.OrderPlaced)
	contracts.PaymentReceived.Subscribe(m, "mark-paid", markPaid)
	go takeOrders(m)
	service.Run(m)
}

func markPaid(_ context.Context, msg *jetstream.Message[contracts.Order]) error {
	log.Println(msg.Data.ID, "is paid")
	return nil
}

func takeOrders(m *jetstream.Module) {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		var order contracts.Order
		_, err := fmt.Sscan(lines.Text(), &order.ID, &order.Cents)
		if err != nil {
			log.Println("type an ID and an amount, such as: A-1 1250")
			continue
		}
		_, err = contracts.OrderPlaced.Publish(context.Background(), m.Self(), order)
		if err != nil {
			log.Println("not placed:", err)
		}
	}
}
