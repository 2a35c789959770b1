package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

// Quietly is for tests that would log a line for each of many messages.
func Quietly(cfg *jetstream.Config) { cfg.Logger = slog.New(slog.DiscardHandler) }

// World is a test's servers, and a client that may do anything on them.
type World struct {
	*jetstreamtest.Server
	T     *testing.T
	Nodes []*testbed.Node
	JS    natsjs.JetStream
}

// NewWorld starts one server, with extra lines for its config file. If they ask
// for a login, they should give the test's own client one with no_auth_user.
func NewWorld(t *testing.T, config ...string) *World {
	t.Helper()
	node, err := testbed.NewNode(t.TempDir(), "solo", strings.Join(config, "\n"))
	require.NoError(t, err)
	return StartWorld(t, node)
}

// NewCluster starts three servers.
func NewCluster(t *testing.T, config ...string) *World {
	t.Helper()
	nodes, err := testbed.NewCluster(t.TempDir(), strings.Join(config, "\n"))
	require.NoError(t, err)
	return StartWorld(t, nodes...)
}

// StartWorld starts nodes that the test has prepared, and stops them when it ends.
func StartWorld(t *testing.T, nodes ...*testbed.Node) *World {
	t.Helper()
	var urls []string
	for _, node := range nodes {
		t.Cleanup(node.Stop)
		urls = append(urls, node.URL())
	}
	require.NoError(t, testbed.Found(nodes...))
	w := &World{Server: jetstreamtest.Connect(t, strings.Join(urls, ",")), T: t, Nodes: nodes}
	var err error
	w.JS, err = natsjs.New(w.Conn())
	require.NoError(t, err)
	if len(nodes) > 1 {
		w.awaitPlacement()
	}
	return w
}

// awaitPlacement returns once a stream can be placed on every node. A leader is healthy
// before it has heard how much room each peer has.
func (w *World) awaitPlacement() {
	w.T.Helper()
	Eventually(w.T, "a stream can be placed on every node", func() bool {
		ctx, cancel := context.WithTimeout(w.T.Context(), 3*time.Second)
		defer cancel()
		_, err := w.JS.CreateStream(ctx, natsjs.StreamConfig{Name: "PLACED", Replicas: len(w.Nodes), MaxBytes: 1 << 20})
		return err == nil && w.JS.DeleteStream(ctx, "PLACED") == nil
	})
	// While the cluster's leader still deletes that stream, its lists would lack the
	// streams that the test creates, though other nodes have confirmed them.
	for _, node := range w.Nodes {
		require.NoError(w.T, node.AwaitApplied())
	}
}

// RestartServer restarts the only server, with a new config if one is given. It returns
// once the test's own client has reconnected: until that has noticed the stop, what it
// sends is lost.
func (w *World) RestartServer(config ...string) {
	w.T.Helper()
	node, reconnects := w.Nodes[0], w.Conn().Stats().Reconnects
	node.Stop()
	if len(config) > 0 {
		require.NoError(w.T, node.Configure(strings.Join(config, "\n")))
	}
	require.NoError(w.T, node.Start())
	require.NoError(w.T, node.AwaitCurrent())
	Eventually(w.T, "the test's client is back", func() bool { return w.Conn().Stats().Reconnects > reconnects && w.Conn().IsConnected() })
}

// Needs skips the test on a server older than 2.minor.
func (w *World) Needs(minor int) {
	w.T.Helper()
	if w.Minor() < minor {
		w.T.Skipf("needs nats-server 2.%d", minor)
	}
}

// Minor returns the minor version of the server, such as 10 for 2.10.27.
func (w *World) Minor() (minor int) {
	_, err := fmt.Sscanf(w.Conn().ConnectedServerVersion(), "2.%d", &minor)
	require.NoError(w.T, err)
	return minor
}

// ReadConfig reads YAML for a service, filling in what it leaves out: the name
// "orders", the world's servers, and the test's log.
func (w *World) ReadConfig(yaml string) jetstream.Config {
	w.T.Helper()
	defaults := w.Config("orders")
	if yaml == "" {
		return defaults
	}
	cfg, err := jetstream.ParseConfig([]byte(yaml))
	require.NoError(w.T, err)
	cfg.Logger = defaults.Logger
	if cfg.Name == "" {
		cfg.Name = defaults.Name
	}
	if len(cfg.Servers)+len(cfg.Connections) == 0 {
		cfg.Servers = defaults.Servers
	}
	return cfg
}

// Module makes a module from [World.ReadConfig], after any edits.
func (w *World) Module(yaml string, edits ...func(*jetstream.Config)) *jetstream.Module {
	w.T.Helper()
	cfg := w.ReadConfig(yaml)
	for _, edit := range edits {
		edit(&cfg)
	}
	m, err := jetstream.NewModule(cfg)
	require.NoError(w.T, err)
	return m
}

// PublishRaw stores a message as any other client might.
func (w *World) PublishRaw(subject, body string, header nats.Header) {
	w.T.Helper()
	_, err := w.JS.PublishMsg(w.T.Context(), &nats.Msg{Subject: subject, Data: []byte(body), Header: header})
	require.NoError(w.T, err)
}

// Stream returns the present state of a stream, which must exist.
func (w *World) Stream(name string) *natsjs.StreamInfo {
	w.T.Helper()
	s, err := w.JS.Stream(w.T.Context(), name)
	require.NoError(w.T, err)
	return s.CachedInfo()
}

// Consumer returns the present state of a consumer, which must exist.
func (w *World) Consumer(stream, name string) *natsjs.ConsumerInfo {
	w.T.Helper()
	c, err := w.JS.Consumer(w.T.Context(), stream, name)
	require.NoError(w.T, err)
	return c.CachedInfo()
}
