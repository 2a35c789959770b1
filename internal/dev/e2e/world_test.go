package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

type order struct {
	ID int `json:"id"`
}

const (
	orderCreated jetstream.Event[order] = "order.created"

	eventPrefix   = "orders__microservice.ev."
	eventStream   = "orders__microservice_ev-stream"
	eventConsumer = "orders__microservice_ev-consumer"
	dlqStream     = "orders__microservice_dlq-stream"

	// patience is generous, since it is spent only by a test that fails.
	patience = 30 * time.Second
)

// world is a test's servers, and a client that may do anything on them.
type world struct {
	*jetstreamtest.Server
	t     *testing.T
	nodes []*testbed.Node
	js    natsjs.JetStream
}

// newWorld starts one server, with extra lines for its config file. If they ask
// for a login, they should give the test's own client one with no_auth_user.
func newWorld(t *testing.T, config ...string) *world {
	t.Helper()
	node, err := testbed.NewNode(t.TempDir(), "solo", strings.Join(config, "\n"))
	require.NoError(t, err)
	return startWorld(t, node)
}

// newCluster starts three servers.
func newCluster(t *testing.T, config ...string) *world {
	t.Helper()
	nodes, err := testbed.NewCluster(t.TempDir(), strings.Join(config, "\n"))
	require.NoError(t, err)
	return startWorld(t, nodes...)
}

func startWorld(t *testing.T, nodes ...*testbed.Node) *world {
	t.Helper()
	var urls []string
	for _, node := range nodes {
		t.Cleanup(node.Stop)
		urls = append(urls, node.URL())
	}
	require.NoError(t, testbed.Found(nodes...))
	w := &world{Server: jetstreamtest.Connect(t, strings.Join(urls, ",")), t: t, nodes: nodes}
	var err error
	w.js, err = natsjs.New(w.Conn())
	require.NoError(t, err)
	// A leader is healthy before it has heard how much room each peer has.
	eventually(t, "a stream can be placed on every node", func() bool {
		if len(nodes) == 1 {
			return true
		}
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_, err := w.js.CreateStream(ctx, natsjs.StreamConfig{Name: "PLACED", Replicas: len(nodes), MaxBytes: 1 << 20})
		return err == nil && w.js.DeleteStream(ctx, "PLACED") == nil
	})
	return w
}

// needs skips the test on a server older than 2.minor.
func (w *world) needs(minor int) {
	w.t.Helper()
	if w.minor() < minor {
		w.t.Skipf("needs nats-server 2.%d", minor)
	}
}

func (w *world) minor() (minor int) {
	_, err := fmt.Sscanf(w.Conn().ConnectedServerVersion(), "2.%d", &minor)
	require.NoError(w.t, err)
	return minor
}

// config reads YAML for a service, filling in what it leaves out: the name
// "orders", the world's servers, and the test's log.
func (w *world) config(yaml string) jetstream.Config {
	w.t.Helper()
	defaults := w.Config("orders")
	if yaml == "" {
		return defaults
	}
	cfg, err := jetstream.ParseConfig([]byte(yaml))
	require.NoError(w.t, err)
	if cfg.Logger = defaults.Logger; cfg.Name == "" {
		cfg.Name = defaults.Name
	}
	if len(cfg.Servers)+len(cfg.Connections) == 0 {
		cfg.Servers = defaults.Servers
	}
	return cfg
}

// module makes a module from [world.config], after any edits.
func (w *world) module(yaml string, edits ...func(*jetstream.Config)) *jetstream.Module {
	w.t.Helper()
	cfg := w.config(yaml)
	for _, edit := range edits {
		edit(&cfg)
	}
	m, err := jetstream.NewModule(cfg)
	require.NoError(w.t, err)
	return m
}

// publish sends events with the given IDs through m to the orders service.
func (w *world) publish(m *jetstream.Module, ids ...int) {
	w.t.Helper()
	for _, id := range ids {
		_, err := orderCreated.Publish(w.t.Context(), m.Target("orders"), order{id})
		require.NoError(w.t, err)
	}
}

// publishRaw stores a message as any other client might.
func (w *world) publishRaw(subject, body string, header nats.Header) {
	w.t.Helper()
	_, err := w.js.PublishMsg(w.t.Context(), &nats.Msg{Subject: subject, Data: []byte(body), Header: header})
	require.NoError(w.t, err)
}

func (w *world) stream(name string) *natsjs.StreamInfo {
	w.t.Helper()
	s, err := w.js.Stream(w.t.Context(), name)
	require.NoError(w.t, err)
	return s.CachedInfo()
}

func (w *world) consumer(stream, name string) *natsjs.ConsumerInfo {
	w.t.Helper()
	c, err := w.js.Consumer(w.t.Context(), stream, name)
	require.NoError(w.t, err)
	return c.CachedInfo()
}

// eventually polls on the test's goroutine, so condition may use require.
func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(patience); !condition(); <-poll.C {
		require.True(t, time.Now().Before(deadline), "timed out waiting until "+what)
	}
}

// receive returns the next value from c.
func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		require.Fail(t, "timed out waiting to receive")
	}
	return value
}

// recorder is a handler that keeps what it gets.
type recorder[T any] struct {
	mu       sync.Mutex
	messages []*jetstream.Message[T]
}

func (r *recorder[T]) handle(_ context.Context, msg *jetstream.Message[T]) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messages = append(r.messages, msg)
	return nil
}

func (r *recorder[T]) all() []*jetstream.Message[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]*jetstream.Message[T]{}, r.messages...)
}

func (r *recorder[T]) data() []T {
	var data []T
	for _, msg := range r.all() {
		data = append(data, msg.Data)
	}
	return data
}

// await returns the messages once there are at least n.
func (r *recorder[T]) await(t *testing.T, n int) []*jetstream.Message[T] {
	t.Helper()
	eventually(t, fmt.Sprint(n, " messages are handled"), func() bool { return len(r.all()) >= n })
	return r.all()
}
