package tracing_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/tracing"
)

func ExampleInstall() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{url}})
	exitOn(err)
	exporter := tracetest.NewInMemoryExporter()

	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	tracing.Install(m, tracing.Config{Provider: provider})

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
	exitOn(provider.ForceFlush(ctx))

	spans := exporter.GetSpans()
	slices.SortFunc(spans, func(a, b tracetest.SpanStub) int { return a.StartTime.Compare(b.StartTime) })
	for _, span := range spans {
		fmt.Println(span.Name)
	}
	fmt.Println("one trace:", spans[1].Parent.TraceID() == spans[0].SpanContext.TraceID())
	exitOn(provider.Shutdown(ctx))
	// Output:
	// publish order.paid
	// process order.paid
	// one trace: true
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
