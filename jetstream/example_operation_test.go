package jetstream_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

// A thousand orders are published in bulk, and handled in batches.
func ExampleEvent_HandleBatch() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{url}})
	exitOn(err)
	written := make(chan int, 2)
	write := func(_ context.Context, messages []*jetstream.Message[Order]) error {
		written <- len(messages)
		return nil
	}

	limits := jetstream.BatchLimits{Size: 500, Wait: 10 * time.Second}
	OrderCreated.HandleBatch(m, limits, func(ctx context.Context, batch *jetstream.Batch[Order]) error {
		return write(ctx, batch.Messages) // nil acks them all
	})
	exitOn(m.Start(ctx))

	orders := make([]Order, 1000)
	var bulk jetstream.Bulk
	for _, order := range orders {
		OrderCreated.Add(&bulk, order)
	}
	outcomes, err := bulk.Publish(ctx, m.Target("orders"))
	exitOn(err)

	fmt.Println(len(outcomes), <-written, <-written)
	exitOn(m.Stop(ctx))
	// Output: 1000 500 500
}

func ExampleValve() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{url}})
	exitOn(err)
	saved := make(chan Order, 1)
	save := func(_ context.Context, msg *jetstream.Message[Order]) error {
		saved <- msg.Data
		return nil
	}

	var database jetstream.Valve
	OrderCreated.Handle(m, save, jetstream.WithValve(&database))
	database.SetRate(200) // messages a second
	database.Pause()      // until database.Resume()

	mux := http.NewServeMux()
	mux.Handle("GET /livez", m.Liveness())
	mux.Handle("GET /readyz", m.Readiness())

	exitOn(m.Start(ctx))
	_, err = OrderCreated.Publish(ctx, m.Target("orders"), Order{ID: "42"})
	exitOn(err)
	for _, path := range []string{"/livez", "/readyz"} {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, response.Code)
	}
	fmt.Println("degraded:", m.Health().Degraded)
	database.Resume()
	fmt.Println((<-saved).ID)
	exitOn(m.Stop(ctx))
	// Output:
	// /livez 200
	// /readyz 200
	// degraded: true
	// 42
}
