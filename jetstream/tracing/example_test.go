package tracing_test

import (
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/tracing"
)

func ExampleInstall() {
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"127.0.0.1"}})
	if err != nil {
		log.Fatal(err)
	}
	provider := sdktrace.NewTracerProvider() // with your exporter
	tracing.Install(m, tracing.Config{Provider: provider})
}
