package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/metrics"
)

func ExampleInstall() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{url}})
	exitOn(err)

	err = metrics.Install(m, metrics.Config{})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("GET /metrics", promhttp.Handler())

	const orderPaid jetstream.Event[int] = "order.paid"
	handled := make(chan int, 1)
	orderPaid.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) error {
		handled <- msg.Data
		return nil
	})
	exitOn(m.Start(ctx))
	_, err = orderPaid.Publish(ctx, m.Target("orders"), 42)
	exitOn(err)
	<-handled
	exitOn(m.Stop(ctx))

	page := httptest.NewRecorder()
	http.DefaultServeMux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "jetstream_messages_received_total") {
			fmt.Print(line)
		}
	}
	// Output: jetstream_messages_received_total{kind="event",stream="orders__microservice_ev-stream",subject="order.paid"} 1
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
