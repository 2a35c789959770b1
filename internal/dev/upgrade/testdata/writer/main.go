// Command writer fills a store directory as services on e6327ee would. It builds
// only in a checkout of that commit, and with the clock of ../README.md.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/schedule"
)

const (
	placed   jetstream.Event[string]           = "order.placed"
	paid     jetstream.Event[string]           = "order.paid"
	quote    jetstream.Command[string, string] = "quote"
	price    jetstream.Broadcast[string]       = "price"
	ledger   jetstream.Ordered[string]         = "ledger"
	receipt  jetstream.Ordered[string]         = "receipt"
	reminder jetstream.Event[string]           = "reminder"
	report   jetstream.Recurring[string]       = "report"
)

var ctx = context.Background()

func main() {
	write := writeReminders
	if os.Args[1] == "orders" {
		write = writeOrders
		time.Shift = int64(time.Until(time.Date(2100, 1, 1, 12, 0, 0, 0, time.UTC)).Seconds())
	}
	server := must(embedded.Start(embedded.Options(os.Args[2])))
	write(must(nats.Connect(server.ClientURL())))
	embedded.Stop(server)
}

func writeOrders(nc *nats.Conn) {
	desk := must(dlq.Open(ctx, nc, dlq.Config{Capture: dlq.StreamConfig{Management: provisioning.Auto}}))
	box := must(inbox.OpenKV(ctx, nc, inbox.KVConfig{Scope: "orders"}))
	mended := false
	handle := func(_ context.Context, msg *jetstream.Message[string]) error {
		switch {
		case mended:
			return nil
		case strings.HasPrefix(msg.Data, "poison"):
			return jetstream.DeadLetter(errors.New("it is poison"))
		case msg.Data == "failing":
			return errors.New("the database is away")
		}
		return nil
	}
	orders := module(nc, "name: orders\nrpc: {mode: jetstream}\nevents: {retry: [1ms]}")
	placed.Handle(orders, inbox.KVHandler(box, inbox.PayloadField(func(text string) string { return text }), handle), jetstream.WithMeta("takes orders"))
	paid.Handle(orders, inbox.KVHandler(box, inbox.MessageID, handle))
	quote.Handle(orders, func(_ context.Context, msg *jetstream.Message[string]) (string, error) { return msg.Data, nil })
	price.Handle(orders, handle)
	ledger.Handle(orders, handle)
	receipt.Handle(orders, inbox.KVHandler(box, inbox.StreamSequence, handle))
	billing := module(nc, "name: billing")
	price.Handle(billing, func(context.Context, *jetstream.Message[string]) error { return nil })
	shop := module(nc, "name: shop\nrpc: {mode: jetstream}")
	check(errors.Join(orders.Start(ctx), billing.Start(ctx), shop.Start(ctx)))
	to := shop.Target("orders")

	inParts := "poison in parts " + strings.Repeat("0123456789", 104_815)
	for _, text := range []string{"handled", "failing", inParts, "poison to resolve", "poison to retry", "poison to purge"} {
		must(placed.Publish(ctx, to, text, jetstream.WithHeader("x-tenant", "acme")))
	}
	must(paid.Publish(ctx, to, "handled payment", jetstream.WithID("payment-1")))
	for _, text := range []string{"entry 1", "poison entry", "entry 2", "entry 3"} {
		must(ledger.Publish(ctx, to, text))
	}
	must(receipt.Publish(ctx, to, "handled receipt"))
	must(price.Publish(ctx, to, "price 1"))
	must(price.Publish(ctx, to, "poison price"))
	failInAnotherClient(nc)
	settle()

	check(billing.Stop(ctx))
	must(price.Publish(ctx, to, "price 2"))
	must(price.Publish(ctx, to, "price 3"))
	mended = true
	must(desk.Resolve(ctx, dlq.Filter{Text: "to resolve"}, dlq.Action{Actor: "ada", Note: "a test order"}))
	must(desk.Retry(ctx, dlq.Filter{Text: "to retry"}, dlq.Action{Actor: "ada"}))
	must(desk.Resolve(ctx, dlq.Filter{Text: "to purge"}, dlq.Action{Actor: "bob"}))
	must(desk.Purge(ctx, dlq.Filter{Text: "to purge"}, dlq.Action{Actor: "bob"}))
	settle()

	check(orders.Stop(ctx))
	for _, text := range []string{"waiting 1", "handled", "waiting 2"} {
		must(placed.Publish(ctx, to, text))
	}
	must(price.Publish(ctx, to, "price 4"))
	for _, text := range []string{"command 1", "command 2"} {
		go func() { _, _ = quote.Call(ctx, to, text) }()
	}
	settle()
	for _, c := range must(desk.List(ctx, dlq.Filter{}, dlq.Page{})).Cases {
		log.Printf("%+v", c)
	}
}

// failInAnotherClient leaves a failure of which only the server's advisory tells.
func failInAnotherClient(nc *nats.Conn) {
	js := must(natsjs.New(nc))
	stream := must(js.CreateStream(ctx, natsjs.StreamConfig{Name: "LEGACY", Subjects: []string{"legacy.>"}}))
	must(js.Publish(ctx, "legacy.import", []byte(`"foreign"`)))
	consumer := must(stream.CreateConsumer(ctx, natsjs.ConsumerConfig{Durable: "importer"}))
	check(must(consumer.Next()).TermWithReason("unknown format"))
}

func writeReminders(nc *nats.Conn) {
	accept := func(context.Context, *jetstream.Message[string]) error { return nil }
	m := module(nc, "name: reminders\nevents: {stream: {allow_msg_schedules: true}}")
	reminder.Handle(m, accept)
	report.Handle(m, accept)
	report.Declare(m, schedule.Spec{When: "@every 2s"}, "declared")
	check(m.Start(ctx))
	self := m.Target("reminders")
	must(reminder.Publish(ctx, self, "overdue", jetstream.After(5*time.Second), jetstream.WithID("reminder-1")))
	must(reminder.Publish(ctx, self, "distant", jetstream.At(time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)), jetstream.WithKey("far")))
	check(report.Set(ctx, self, "often", schedule.Spec{When: "@every 2s"}, "dynamic"))
	check(report.Set(ctx, self, "daily", schedule.Spec{When: "0 9,10 * * *", Zone: "Europe/Berlin"}, "in a zone"))
	check(m.Stop(ctx))
}

func module(nc *nats.Conn, yaml string) *jetstream.Module {
	cfg := must(jetstream.ParseConfig([]byte(yaml)))
	cfg.Servers = []string{nc.ConnectedUrl()}
	return must(jetstream.NewModule(cfg))
}

func settle() { time.Sleep(3 * time.Second) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
