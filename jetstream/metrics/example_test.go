package metrics_test

import (
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/metrics"
)

func ExampleInstall() {
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"127.0.0.1"}})
	if err != nil {
		log.Fatal(err)
	}
	if err := metrics.Install(m, metrics.Config{}); err != nil {
		log.Fatal(err)
	}
	http.Handle("GET /metrics", promhttp.Handler())
}
