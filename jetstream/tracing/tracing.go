// Package tracing makes OpenTelemetry spans of what a Module sends and handles, by
// the messaging conventions, and carries their context in the messages' headers.
package tracing

import (
	"cmp"
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/jetbind/jetbind/jetstream"
)

const scope = "github.com/jetbind/jetbind/jetstream/tracing"

// Config says where spans go and how their context travels. The zero value works.
type Config struct {
	// Provider defaults to the global one. While that is unset no span is recorded,
	// and a handler still passes the context that it received on to what it sends.
	Provider trace.TracerProvider
	// Propagator defaults to W3C trace context and baggage, not to the global one,
	// which carries nothing until it is set.
	Propagator propagation.TextMapPropagator
}

// Install traces m. Middleware that is added later runs inside the spans.
// Like [jetstream.Module.Use], it panics once m has been started.
func Install(m *jetstream.Module, cfg Config) {
	if cfg.Provider == nil {
		cfg.Provider = otel.GetTracerProvider()
	}
	if cfg.Propagator == nil {
		cfg.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	t := &tracer{spans: cfg.Provider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)), propagator: cfg.Propagator}
	m.Use(jetstream.Middleware{Handle: t.handle, Send: t.send})
	m.Observe(jetstream.Hooks{OnResult: t.onResult})
}

type tracer struct {
	spans      trace.Tracer
	propagator propagation.TextMapPropagator
}

func (t *tracer) send(next jetstream.SendFunc) jetstream.SendFunc {
	return func(ctx context.Context, out *jetstream.Outgoing) (receipt jetstream.Receipt, err error) {
		c := conventionOf(out.Kind)
		// A message that brings its own context, as one from an outbox does, keeps it.
		carried := t.propagator.Extract(context.Background(), carrier(out.Header))
		own := trace.SpanContextFromContext(carried)
		if own.IsValid() {
			c.sender = trace.SpanKindClient
		}
		ctx, span := t.spans.Start(ctx, c.operation+" "+cmp.Or(out.Template, out.Pattern),
			trace.WithSpanKind(c.sender), linkTo(own), trace.WithAttributes(sendAttributes(c.operation, out)...))
		if !own.IsValid() {
			carried = ctx
		}
		t.propagator.Inject(carried, carrier(out.Header))

		err = errPanic // This stands if next panics.
		defer func() { end(span, err) }()
		receipt, err = next(ctx, out)
		if span.IsRecording() {
			span.SetAttributes(receiptAttributes(receipt)...)
		}
		return receipt, err
	}
}

func (t *tracer) handle(next jetstream.HandlerFunc) jetstream.HandlerFunc {
	return func(ctx context.Context, msg *jetstream.Message[[]byte]) (err error) {
		ctx, sender := t.receive(ctx, msg.Kind, msg.Header)
		ctx, span := t.spans.Start(ctx, "process "+msg.Pattern,
			trace.WithSpanKind(conventionOf(msg.Kind).receiver), linkTo(sender), trace.WithAttributes(samplerAttributes(msg)...))
		if span.IsRecording() {
			span.SetAttributes(processAttributes(msg)...)
		}

		err = errPanic // This stands if next panics.
		defer func() { end(span, err) }()
		return next(ctx, msg)
	}
}

// onResult marks a dead letter in its message's trace, also where no handler ran.
func (t *tracer) onResult(r jetstream.Result) {
	if r.Outcome != jetstream.DeadLettered {
		return
	}
	name := deadLetter
	if r.Pattern != "" {
		name += " " + r.Pattern
	}
	ctx, sender := t.receive(context.Background(), r.Kind, r.Header)
	_, span := t.spans.Start(ctx, name,
		trace.WithSpanKind(trace.SpanKindClient), linkTo(sender), trace.WithAttributes(deadLetterAttributes(r)...))
	end(span, r.Err)
}

// receive returns the context in which to start a message's span, and the sender's span.
func (t *tracer) receive(ctx context.Context, kind jetstream.Kind, h jetstream.Header) (context.Context, trace.SpanContext) {
	// A handler's context inherits from that of Start, whose span must not become its parent.
	ctx = t.propagator.Extract(withoutSpan(ctx), carrier(h))
	sender := trace.SpanContextFromContext(ctx)
	if conventionOf(kind).newTrace {
		ctx = withoutSpan(ctx)
	}
	return ctx, sender
}

func withoutSpan(ctx context.Context) context.Context {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ctx
	}
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}

func linkTo(other trace.SpanContext) trace.SpanStartOption {
	if !other.IsValid() {
		return trace.WithLinks()
	}
	return trace.WithLinks(trace.Link{SpanContext: other})
}
