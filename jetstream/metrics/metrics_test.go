package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
	"github.com/jetbind/jetbind/jetstream/metrics"
)

const (
	stream                                   = "orders__microservice_ev-stream"
	quote  jetstream.Command[string, string] = "quote"
)

type service struct {
	*jetstreamtest.Server
	*jetstream.Module
	t        *testing.T
	registry *prometheus.Registry
}

func newService(t *testing.T) service {
	t.Helper()
	s := unstartedService(t, metrics.Config{})
	s.Server.Start(s.Module)
	return s
}

// unstartedService does with each message what its payload says.
func unstartedService(t *testing.T, measuring metrics.Config) service {
	t.Helper()
	s := service{Server: jetstreamtest.NewServer(t), t: t, registry: prometheus.NewPedanticRegistry()}
	cfg := s.Config("orders")
	cfg.Logger, cfg.Events.Consumer.MaxDeliver = slog.New(slog.DiscardHandler), new(2)
	cfg.DLQ = &jetstream.DLQConfig{Stream: jetstream.StreamConfig{Discard: "old"}} // for the sake of a finding
	var err error
	s.Module, err = jetstream.NewModule(cfg)
	require.NoError(t, err)
	measuring.Registerer = s.registry
	require.NoError(t, metrics.Install(s.Module, measuring))
	jetstream.Event[string]("order.*").Handle(s.Module, func(_ context.Context, msg *jetstream.Message[string]) error {
		if msg.Data == "panic" {
			panic("boom")
		}
		return map[string]error{"later": jetstream.RetryAfter(0, nil), "drop": jetstream.Drop("unwanted")}[msg.Data]
	})
	quote.Handle(s.Module, func(ctx context.Context, msg *jetstream.Message[string]) (string, error) {
		if msg.Data == "slow" {
			<-ctx.Done()
		}
		return "", ctx.Err()
	})
	require.NoError(t, s.Attach(jetstream.Task{Name: "outbox", Run: func(context.Context) {}, Health: func() jetstream.TaskHealth {
		return jetstream.TaskHealth{Backlog: 3, Oldest: 1500 * time.Millisecond, Parked: 2, Warning: "it is stuck"}
	}}))
	return s
}

func (s service) publish(pattern, data string) {
	s.t.Helper()
	_, err := jetstream.Event[string](pattern).Publish(s.t.Context(), s.Target("orders"), data)
	require.NoError(s.t, err)
}

func (s service) fillDLQ() {
	s.t.Helper()
	const name = "orders__microservice_dlq-stream"
	js, err := natsjs.New(s.Conn())
	require.NoError(s.t, err)
	_, err = js.UpdateStream(s.t.Context(), natsjs.StreamConfig{Name: name, MaxMsgs: 1})
	require.NoError(s.t, err)
	_, err = js.Publish(s.t.Context(), name, nil)
	require.NoError(s.t, err)
}

func (s service) scrape() string {
	response := httptest.NewRecorder()
	promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return strings.ReplaceAll(response.Body.String(), stream, "S")
}

func (s service) await(samples ...string) {
	s.t.Helper()
	assert.EventuallyWithT(s.t, func(t *assert.CollectT) {
		text := s.scrape()
		for _, sample := range samples {
			if !strings.Contains(text, "\njetstream_"+sample+"\n") {
				name, _, _ := strings.Cut(sample, "{")
				t.Errorf("no %s among %q", sample, regexp.MustCompile("\njetstream_"+name+".*").FindAllString(text, -1))
			}
		}
	}, 30*time.Second, 10*time.Millisecond)
}

func TestHandlingAndSendingAreCounted(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.await(`messages_dead_letter_total{stream="S",subject="order.*"} 0`)
	for i, data := range []string{"fine", "panic", "later", "drop"} {
		s.publish(fmt.Sprint("order.", i), data)
	}
	s.publish("stray", "")
	_, err := jetstream.Event[string]("a").Publish(t.Context(), s.Target("nobody"), "")
	require.ErrorIs(t, err, jetstream.ErrNoStream)
	_, err = quote.Call(t.Context(), s.Target("orders"), "")
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err = quote.Call(ctx, s.Target("orders"), "slow")
	require.Error(t, err)

	s.await(
		`messages_received_total{kind="event",stream="S",subject="order.*"} 6`,
		`messages_processed_total{kind="event",status="success",stream="S",subject="order.*"} 1`,
		`messages_processed_total{kind="event",status="error",stream="S",subject="order.*"} 2`,
		`messages_processed_total{kind="event",status="retried",stream="S",subject="order.*"} 2`,
		`handler_duration_seconds_count{kind="event",status="terminated",stream="S",subject="order.*"} 1`,
		`messages_unhandled_total{subject="<unmatched>"} 2`,
		`messages_dead_letter_total{stream="S",subject="order.*"} 2`,
		`messages_dead_letter_total{stream="S",subject="<unmatched>"} 1`,
		`publish_total{kind="event",status="success",subject="order.*"} 4`,
		`publish_duration_seconds_count{kind="event",status="error",subject="a"} 1`,
		`rpc_duration_seconds_count{status="success",subject="quote"} 1`,
		`rpc_timeout_total{side="server",subject="quote"} 1`,
		`errors_total{context="handler"} 3`, // Two panics and the slow command, but no verdict.
		`errors_total{context="publish"} 1`,
		`stream_messages{connection="default",stream="orders__microservice_dlq-stream"} 3`,
	)
}

func TestACallThatTimesOutIsCounted(t *testing.T) {
	t.Parallel()
	s := newService(t)
	_, err := s.Conn().SubscribeSync("deaf__microservice.cmd.>")
	require.NoError(t, errors.Join(err, s.Conn().Flush()))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = quote.Call(ctx, s.Target("deaf"), "")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	s.await(`rpc_timeout_total{side="client",subject="quote"} 1`, `rpc_duration_seconds_count{status="timeout",subject="quote"} 1`, `errors_total{context="publish"} 0`)
}

func TestSubjectsWithIDsMakeABoundedNumberOfSeries(t *testing.T) {
	t.Parallel()
	s := newService(t)
	for i := range 300 {
		s.publish(fmt.Sprint("order.", i), "fine")
		s.publish(fmt.Sprint("stray.", i), "")
	}
	s.await(`publish_total{kind="event",status="success",subject="<other>"} 200`)
	assert.Equal(t, 102, strings.Count(s.scrape(), "\njetstream_publish_total{"))
}

func TestARecoveryIsCounted(t *testing.T) {
	t.Parallel()
	s := newService(t)
	js, err := natsjs.New(s.Conn())
	require.NoError(t, err)
	require.NoError(t, js.DeleteStream(t.Context(), stream))
	s.await(`consumer_recovered_total{kind="event"} 1`, `errors_total{context="consume"} 1`, `loop_state{connection="default",kind="event",state="consuming"} 1`)
	require.NoError(t, js.DeleteStream(t.Context(), "orders__microservice_dlq-stream"))
	assert.Contains(t, s.scrape(), `jetstream_metrics_poll_errors_total{target="stream.info"}`)
	assert.Error(t, metrics.Install(s.Module, metrics.Config{Registerer: s.registry}), "a second Module needs labels of its own")
}

func TestATasksHealthIsExported(t *testing.T) {
	t.Parallel()
	newService(t).await(`task_backlog{task="outbox"} 3`, `task_oldest_seconds{task="outbox"} 1.5`, `task_parked{task="outbox"} 2`, `task_warning{task="outbox"} 1`)
}

func TestTheAlertsUseMetricsThatAreExported(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.publish("order.1", "fine")
	s.WaitDrained(s.Module)
	s.fillDLQ()
	s.await(
		`warning{cause="nearly-full",connection="default",kind="dlq",stream="orders__microservice_dlq-stream"} 1`,
		`consumer_near_max_age{connection="default",consumer="orders__microservice_ev-consumer",kind="event",stream="S"} 0`,
	)
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	for _, name := range regexp.MustCompile(`jetstream_\w+`).FindAllString(string(rules), -1) {
		assert.Contains(t, s.scrape(), "\n"+name+"{")
	}
}

func TestTheAlertsFireInPrometheus(t *testing.T) {
	t.Parallel()
	output, err := exec.CommandContext(t.Context(), testbed.Program(t, "promtool"), "test", "rules", "testdata/alerts_test.yml").CombinedOutput()
	assert.NoError(t, err, string(output))
}
