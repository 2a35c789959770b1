//go:build unix

package main

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/jetbind/jetbind/jetstream/metrics"
	"github.com/jetbind/jetbind/jetstream/tracing"
)

// unsampledMsg is what a traced publisher sends when its sampler has said no.
func unsampledMsg(i int) *nats.Msg {
	msg := natsMsg(i, 0)
	msg.Header.Set("traceparent", fmt.Sprintf("00-%032x-%016[1]x-00", i+1))
	return msg
}

// drainUnsampled is [drain] for a backlog in which each message has a trace context.
func drainUnsampled(start consumer) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, messages int) (sample, error) {
		err := publishAll(ctx, a.js, messages, 4000, unsampledMsg)
		if err != nil {
			return sample{}, err
		}
		return timeDrain(ctx, a, messages, instant, start)
	}
}

// withInstruments is jetbind with the metrics and with tracing through OpenTelemetry's
// SDK, whose default sampler follows the publisher.
func withInstruments(ctx context.Context, a *arena, _ int, handle func(*order)) error {
	m := a.module()
	tracing.Install(m, tracing.Config{Provider: sdktrace.NewTracerProvider()})
	err := metrics.Install(m, metrics.Config{Registerer: prometheus.NewRegistry()})
	if err != nil {
		return err
	}
	register(m, 1, handle)
	return a.start(ctx, m)
}
