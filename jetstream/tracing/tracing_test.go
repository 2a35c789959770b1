package tracing_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
	"github.com/jetbind/jetbind/jetstream/tracing"
	"github.com/jetbind/jetbind/schedule"
)

const (
	created jetstream.Event[string]           = "order.7.created"
	quote   jetstream.Command[string, string] = "quote"
	report  jetstream.Recurring[string]       = "report"
)

type service struct {
	*jetstreamtest.Server
	t        *testing.T
	module   *jetstream.Module
	self     jetstream.Target
	recorder *tracetest.SpanRecorder
	// ctx has the span of a request that the service is serving.
	ctx context.Context
}

// newService does with each message what its payload says.
func newService(t *testing.T, opts ...sdktrace.TracerProviderOption) service {
	t.Helper()
	s := service{Server: jetstreamtest.NewServer(t), t: t, recorder: tracetest.NewSpanRecorder()}
	provider := sdktrace.NewTracerProvider(append(opts, sdktrace.WithSpanProcessor(s.recorder))...)
	s.ctx, _ = provider.Tracer("test").Start(t.Context(), "request")
	cfg := s.Config("orders")
	cfg.Events.Consumer.MaxDeliver, cfg.Events.Stream.AllowMsgSchedules = new(2), new(true)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	tracing.Install(m, tracing.Config{Provider: provider})
	obey := func(_ context.Context, msg *jetstream.Message[string]) error {
		switch {
		case msg.Data == "panic":
			panic("boom")
		case msg.Data == "drop":
			return jetstream.Drop("unwanted")
		case msg.Data == "fail" && msg.Header.Get("x-redrive-count") == "":
			return errors.New("db is down")
		}
		return nil
	}
	jetstream.Event[string]("order.*.created").Handle(m, obey)
	report.Handle(m, obey)
	quote.Handle(m, func(ctx context.Context, msg *jetstream.Message[string]) (string, error) { return "", obey(ctx, msg) })
	s.Start(m)
	s.module, s.self = m, m.Target("orders")
	return s
}

func (s service) publish(data string, opts ...jetstream.SendOption) {
	s.t.Helper()
	_, err := created.Publish(s.ctx, s.self, data, opts...)
	require.NoError(s.t, err)
}

// await returns the spans of a name, once there are n.
func (s service) await(name string, n int) (spans []sdktrace.ReadOnlySpan) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		spans = slices.DeleteFunc(s.recorder.Ended(), func(span sdktrace.ReadOnlySpan) bool { return span.Name() != name })
		return len(spans) >= n
	}, 30*time.Second, 5*time.Millisecond, name)
	return spans
}

func attributes(span sdktrace.ReadOnlySpan) map[string]any {
	values := map[string]any{}
	for _, a := range span.Attributes() {
		values[string(a.Key)] = a.Value.AsInterface()
	}
	return values
}

func assertChild(t *testing.T, parent trace.SpanContext, child sdktrace.ReadOnlySpan) {
	t.Helper()
	assert.Equal(t, []any{parent.TraceID(), parent.SpanID()}, []any{child.Parent().TraceID(), child.Parent().SpanID()}, child.Name())
}

func TestOneTraceHoldsAPublishItsRetriesItsDeadLetterAndItsRedrive(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.publish("fail", jetstream.WithID("X"))
	dead := s.await("dead_letter order.*.created", 1)[0]
	desk, err := dlq.Open(t.Context(), s.Conn(), dlq.Config{})
	require.NoError(t, err)
	defer desk.Close()
	_, err = desk.Retry(t.Context(), dlq.Filter{}, dlq.Action{Actor: "on-call"})
	require.NoError(t, err)

	publish, runs := s.await("publish order.*.created", 1)[0], s.await("process order.*.created", 3)
	assertChild(t, trace.SpanContextFromContext(s.ctx), publish)
	for _, span := range append(runs, dead) {
		assertChild(t, publish.SpanContext(), span)
		assert.Equal(t, "X", attributes(span)["messaging.message.id"])
	}
	assert.Equal(t, []any{trace.SpanKindProducer, trace.SpanKindConsumer}, []any{publish.SpanKind(), runs[0].SpanKind()})
	assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "db is down"}, runs[1].Status())
	assert.Subset(t, attributes(runs[1]), map[string]any{
		"messaging.operation.type": "process", "messaging.destination.name": "orders__microservice.ev.order.7.created",
		"messaging.destination.template": "order.*.created", "jetstream.attempt": int64(2),
	})
	assert.Equal(t, []any{codes.Unset, int64(1)}, []any{runs[2].Status().Code, attributes(runs[2])["jetstream.redrive_count"]})
}

// subjectSampler records only the spans of one subject.
type subjectSampler string

func (subjectSampler) Description() string { return "by subject" }

func (s subjectSampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if slices.Contains(p.Attributes, attribute.String("messaging.destination.name", string(s))) {
		return sdktrace.SamplingResult{Decision: sdktrace.RecordAndSample}
	}
	return sdktrace.SamplingResult{Decision: sdktrace.Drop}
}

func TestASamplerSeesTheSubjectAndWhatItRecordsHasTheRest(t *testing.T) {
	t.Parallel()
	s := newService(t, sdktrace.WithSampler(subjectSampler("orders__microservice.ev.order.7.created")))
	s.publish("", jetstream.WithID("X"))
	assert.Subset(t, attributes(s.await("process order.*.created", 1)[0]), map[string]any{
		"messaging.consumer.group.name": "orders__microservice_ev-consumer", "messaging.message.id": "X",
		"jetstream.kind": "event", "jetstream.stream": "orders__microservice_ev-stream", "jetstream.sequence": int64(1),
	})
}

func TestACallAndItsHandlerAreClientAndServer(t *testing.T) {
	t.Parallel()
	s := newService(t)
	_, err := quote.Call(s.ctx, s.self, "panic")
	require.Error(t, err)
	call, run := s.await("call quote", 1)[0], s.await("process quote", 1)[0]
	assertChild(t, call.SpanContext(), run)
	assert.Equal(t, []any{trace.SpanKindClient, codes.Error, trace.SpanKindServer, "panic"},
		[]any{call.SpanKind(), call.Status().Code, run.SpanKind(), attributes(run)["error.type"]})
}

func TestAOneShotContinuesItsTraceAndATickLinksToIt(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.publish("drop", jetstream.After(time.Second))
	require.NoError(t, report.Set(s.ctx, s.self, "daily", schedule.Spec{When: "@every 1s"}, ""))

	due := s.await("process order.*.created", 1)[0]
	assertChild(t, s.await("publish order.*.created", 1)[0].SpanContext(), due)
	assert.Equal(t, codes.Unset, due.Status().Code, "a drop is no error")
	tick, set := s.await("process report", 1)[0], s.await("schedule report", 1)[0]
	assert.False(t, tick.Parent().IsValid())
	require.Len(t, tick.Links(), 1)
	assert.Equal(t, set.SpanContext().SpanID(), tick.Links()[0].SpanContext.SpanID())
}

func TestEachMessageOfABulkHasItsSpan(t *testing.T) {
	t.Parallel()
	s := newService(t)
	var bulk jetstream.Bulk
	for range 3 {
		created.Add(&bulk, "")
	}
	_, err := bulk.Publish(s.ctx, s.self)
	require.NoError(t, err)
	parents := map[trace.SpanID]bool{}
	for _, run := range s.await("process order.*.created", 3) {
		parents[run.Parent().SpanID()] = true
	}
	assert.Len(t, parents, 3)
}

func TestHeadersAreWrittenInLowerCaseAndReadInAny(t *testing.T) {
	t.Parallel()
	const subject, foreign = "orders__microservice.ev.order.7.created", "4bf92f3577b34da6a3ce929d0e0e4736"
	s := newService(t)
	wire, err := s.Conn().SubscribeSync(subject)
	require.NoError(t, errors.Join(err, s.Conn().Flush()))
	s.publish("")
	sent, err := wire.NextMsg(time.Minute)
	require.NoError(t, err)
	assert.Contains(t, sent.Header.Get("traceparent"), trace.SpanContextFromContext(s.ctx).TraceID().String())
	s.await("process order.*.created", 1)

	require.NoError(t, s.Conn().PublishMsg(&nats.Msg{Subject: subject, Data: []byte(`""`), Header: nats.Header{"TraceParent": {"00-" + foreign + "-00f067aa0ba902b7-01"}}}))
	assert.Equal(t, foreign, s.await("process order.*.created", 2)[1].SpanContext().TraceID().String())
}
