// Erp plays another team's system, which uses nats.go alone. It makes one invoice.
package main

import (
	"cmp"
	"context"
	"log"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func main() {
	nc, err := nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL))
	check(err)
	js, err := jetstream.New(nc)
	check(err)
	ctx := context.Background()
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "ERP", Subjects: []string{"erp.>"}})
	check(err)
	_, err = js.Publish(ctx, "erp.invoice.created", []byte(`{"number": "INV-1"}`))
	check(err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
