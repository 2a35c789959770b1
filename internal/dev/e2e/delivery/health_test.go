package delivery_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func probe(t *testing.T, handler http.Handler) (status int, h jetstream.Health) {
	t.Helper()
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &h))
	return response.Code, h
}

// awaitDegradation also requires that the readiness probe passes all the while.
func awaitDegradation(t *testing.T, m *jetstream.Module, degraded bool) (h jetstream.Health) {
	t.Helper()
	e2e.Eventually(t, fmt.Sprint("degraded is ", degraded), func() bool {
		var status int
		status, h = probe(t, m.Readiness())
		require.Equal(t, http.StatusOK, status, "%+v", h)
		return h.Degraded == degraded
	})
	return h
}

func TestAFullDLQIsDegradedAndStillReady(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.ServeOrders("dlq: {stream: {max_bytes: 1}}", e2e.AcceptOrder)
	assert.False(t, m.Health().Degraded)
	w.PublishRaw(e2e.CreatedSubject, "not json", nil)
	assert.Contains(t, awaitDegradation(t, m, true).Connections[0].Reason, "the DLQ takes no dead letters")

	config := w.Stream(e2e.DLQStream).Config
	config.MaxBytes = 1 << 20
	_, err := w.JS.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	awaitDegradation(t, m, false)
}

func TestAnOutageFailsReadinessAndOnlyAClosedConnectionLiveness(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	nc, err := nats.Connect(w.URL(), nats.MaxReconnects(-1))
	require.NoError(t, err)
	m := w.ServeOrders("", e2e.AcceptOrder, func(cfg *jetstream.Config) { cfg.Servers, cfg.Conn = nil, nc })
	statuses := func() [2]int {
		live, _ := probe(t, m.Liveness())
		ready, _ := probe(t, m.Readiness())
		return [2]int{live, ready}
	}
	assert.Equal(t, [2]int{200, 200}, statuses())
	e2e.Eventually(t, "the latency is known", func() bool {
		_, h := probe(t, m.Readiness())
		return h.Connections[0].Latency > 0
	})
	w.Nodes[0].Stop()
	e2e.Eventually(t, "it is live and not ready", func() bool { return statuses() == [2]int{200, 503} })
	_, h := probe(t, m.Readiness())
	assert.Equal(t, jetstream.LoopRecovering, h.Connections[0].Loops[0].State)
	assert.Zero(t, h.Connections[0].Latency, "there is no latency without a connection")
	nc.Close()
	e2e.Eventually(t, "it is not live", func() bool { return statuses() == [2]int{503, 503} })
}

func TestHealthWarnsOfABacklogThatNearsMaxAge(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var valve jetstream.Valve
	valve.Pause()
	// The loop looks every 5 s, and so at least once in the last quarter.
	m, _ := serveBehind(w, &valve, "events: {stream: {max_age: 25s}}")
	w.Publish(m, 1, 2)
	var loop jetstream.LoopHealth
	e2e.Eventually(t, "the lag shows", func() bool {
		loop = m.Health().Connections[0].Loops[0]
		return loop.Lag == 2
	})
	assert.Empty(t, loop.Warning)
	e2e.Eventually(t, "it warns", func() bool {
		loop = m.Health().Connections[0].Loops[0]
		return loop.Warning != ""
	})
	assert.Contains(t, loop.Warning, "max_age of 25s")
}

// stuckDialer lets one connection through, and then hangs as a black hole does.
type stuckDialer struct {
	dials          atomic.Int32
	stuck, release chan struct{}
}

func (d *stuckDialer) Dial(network, address string) (net.Conn, error) {
	if d.dials.Add(1) == 2 {
		close(d.stuck)
		<-d.release
	}
	return new(net.Dialer).DialContext(context.Background(), network, address)
}

func TestAProbeDoesNotWaitForADial(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	dialer := &stuckDialer{stuck: make(chan struct{}), release: make(chan struct{})}
	defer close(dialer.release)
	m := w.ServeOrders("", e2e.AcceptOrder, func(cfg *jetstream.Config) { cfg.Options = []nats.Option{nats.SetCustomDialer(dialer)} })
	w.Nodes[0].Stop()
	e2e.Receive(t, dialer.stuck)
	answer := make(chan jetstream.Health, 1)
	go func() { answer <- m.Health() }()
	assert.True(t, e2e.Receive(t, answer).Live)
}
