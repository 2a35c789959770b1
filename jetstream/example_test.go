package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

type Order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

const OrderCreated jetstream.Event[Order] = "order.created"

// One service handles an event that another sends.
func Example() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()

	orders, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{url}})
	exitOn(err)
	handled := make(chan Order, 1)
	OrderCreated.Handle(orders, func(_ context.Context, msg *jetstream.Message[Order]) error {
		handled <- msg.Data
		return nil
	})
	exitOn(orders.Start(ctx))

	shop, err := jetstream.NewModule(jetstream.Config{Name: "shop", Servers: []string{url}})
	exitOn(err)
	exitOn(shop.Start(ctx))
	_, err = OrderCreated.Publish(ctx, shop.Target("orders"), Order{ID: "42", Cents: 1250})
	exitOn(err)

	fmt.Printf("%+v\n", <-handled)
	exitOn(errors.Join(shop.Stop(ctx), orders.Stop(ctx)))
	// Output: {ID:42 Cents:1250}
}

func ExampleEvent_Handle_wildcards() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{url}})
	exitOn(err)

	matched := make(chan string, 1)
	report := func(_ context.Context, msg *jetstream.Message[Order]) error {
		matched <- fmt.Sprint(msg.Pattern, " ", msg.Wildcards())
		return nil
	}
	jetstream.Event[Order]("order.*.cancelled").Handle(m, report)
	jetstream.Event[Order]("order.>").Handle(m, report)
	exitOn(m.Start(ctx))

	for _, event := range []jetstream.Event[Order]{"order.eu.cancelled", "order.eu.paid"} {
		_, err := event.Publish(ctx, m.Target("orders"), Order{ID: "42"})
		exitOn(err)
		fmt.Println(<-matched)
	}
	exitOn(m.Stop(ctx))
	// Output:
	// order.*.cancelled [eu]
	// order.> [eu.paid]
}

func ExampleEvent_Publish() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{url}})
	exitOn(err)
	OrderCreated.Handle(m, acceptOrder)
	exitOn(m.Start(ctx))

	order := Order{ID: "42"}
	for range 2 {
		receipt, err := OrderCreated.Publish(ctx, m.Target("orders"), order, jetstream.WithID("created-"+order.ID))
		exitOn(err)
		fmt.Println("sequence", receipt.Sequence, "duplicate", receipt.Duplicate)
	}
	_, err = OrderCreated.Publish(ctx, m.Target("billing"), order)
	fmt.Println("billing has no stream:", errors.Is(err, jetstream.ErrNoStream))
	exitOn(m.Stop(ctx))
	// Output:
	// sequence 1 duplicate false
	// sequence 1 duplicate true
	// billing has no stream: true
}

func ExampleDeadLetter() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()

	letters := make(chan dlq.Letter, 1)
	cfg := jetstream.Config{Name: "orders", Servers: []string{url}}
	cfg.OnDeadLetter = func(_ context.Context, letter dlq.Letter) error {
		letters <- letter
		return nil
	}
	m, err := jetstream.NewModule(cfg)
	exitOn(err)
	OrderCreated.Handle(m, func(_ context.Context, msg *jetstream.Message[Order]) error {
		if msg.Data.Cents < 0 {
			return jetstream.DeadLetter(errors.New("the amount is negative"))
		}
		return nil
	})
	exitOn(m.Start(ctx))
	_, err = OrderCreated.Publish(ctx, m.Target("orders"), Order{ID: "42", Cents: -1})
	exitOn(err)

	letter := <-letters
	fmt.Printf("%s on attempt %d: %s\n", letter.Data, letter.Attempts, letter.Reason)
	exitOn(m.Stop(ctx))
	// Output: {"id":"42","cents":-1} on attempt 1: the amount is negative
}

func ExampleModule_Observe() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{url}})
	exitOn(err)

	results := make(chan jetstream.Result, 2)
	m.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { results <- r }})
	OrderCreated.Handle(m, func(_ context.Context, msg *jetstream.Message[Order]) error {
		if msg.Attempt == 1 {
			return jetstream.RetryAfter(10*time.Millisecond, errors.New("rate limited"))
		}
		return nil
	})
	exitOn(m.Start(ctx))
	_, err = OrderCreated.Publish(ctx, m.Target("orders"), Order{ID: "42"})
	exitOn(err)

	for range 2 {
		r := <-results
		fmt.Println(r.Attempt, r.Outcome, r.Err)
	}
	exitOn(m.Stop(ctx))
	// Output:
	// 1 retried rate limited
	// 2 acked <nil>
}

func ExampleModule_Use() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{url}})
	exitOn(err)

	m.Use(jetstream.Middleware{Send: func(next jetstream.SendFunc) jetstream.SendFunc {
		return func(ctx context.Context, out *jetstream.Outgoing) (jetstream.Receipt, error) {
			out.Header.Set("tenant", "acme")
			return next(ctx, out)
		}
	}})
	tenants := make(chan string, 1)
	OrderCreated.Handle(m, func(_ context.Context, msg *jetstream.Message[Order]) error {
		tenants <- msg.Header.Get("tenant")
		return nil
	})
	exitOn(m.Start(ctx))
	_, err = OrderCreated.Publish(ctx, m.Target("orders"), Order{ID: "42"})
	exitOn(err)

	fmt.Println(<-tenants)
	exitOn(m.Stop(ctx))
	// Output: acme
}

func ExampleModule_Check() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{
		Name:         "orders",
		Servers:      []string{url},
		Provisioning: jetstream.ProvisioningConfig{Management: jetstream.Manual},
	})
	exitOn(err)
	OrderCreated.Handle(m, acceptOrder)

	report, err := m.Check(ctx)
	exitOn(err) // the check could not be made
	for _, finding := range report.Findings {
		fmt.Println(finding.Severity, finding.Code)
	}
	fmt.Println("something is missing:", errors.Is(report.Err(), binder.ErrMissing))
	// Output:
	// error stream-missing
	// error consumer-missing
	// something is missing: true
}

func ExampleModule_Plan() {
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"nats://nats.example:4222"}})
	exitOn(err)
	OrderCreated.Handle(m, acceptOrder)

	plan, err := m.Plan()
	exitOn(err)
	for _, stream := range plan.Connections[0].Streams {
		fmt.Println(stream.Management, stream.Name(), stream.Config.Subjects)
	}
	// Output:
	// auto orders__microservice_ev-stream [orders__microservice.ev.>]
	// auto orders__microservice_dlq-stream [orders__microservice_dlq-stream]
}

func ExampleParseConfig() {
	_, err := jetstream.ParseConfig([]byte(`name: orders
events:
  concurency: 8
  timeout: soon
`))
	fmt.Println(err)
	// Output:
	// invalid config:
	//   line 3: events.concurency: unknown key; the nearest is "concurrency"
	//   line 4: events.timeout: "soon" is not a duration such as 500ms, 30s or 7d
}

func acceptOrder(context.Context, *jetstream.Message[Order]) error { return nil }

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
