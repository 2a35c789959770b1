package network_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/jetstream"
)

// Scans are raw bytes, which cost no time to encode.
const scanStored jetstream.Event[[]byte] = "scan.stored"

// twelveMegabytes is more than the kernel buffers for a peer that does not read.
func twelveMegabytes() *jetstream.Bulk {
	var b jetstream.Bulk
	for range 120 {
		scanStored.Add(&b, make([]byte, 100_000))
	}
	return &b
}

// tlsDialer does TLS by itself, so its connections cannot go on after a write times out.
type tlsDialer struct{ config *tls.Config }

func (d tlsDialer) Dial(network, address string) (net.Conn, error) {
	return (&tls.Dialer{Config: d.config}).DialContext(context.Background(), network, address)
}

func (tlsDialer) SkipTLSHandshake() bool { return true }

// stallingWays are the ways to reach a server. Each starts one behind a relay, and
// returns what makes a config use it.
var stallingWays = map[string]func(*testing.T) (*testbed.Relay, func(*jetstream.Config)){
	"plain": func(t *testing.T) (*testbed.Relay, func(*jetstream.Config)) {
		relay := relayTo(t, guardedNode(t, "").Address())
		return relay, func(cfg *jetstream.Config) { cfg.Servers = []string{"nats://" + relay.Address()} }
	},
	"TLS": func(t *testing.T) (*testbed.Relay, func(*jetstream.Config)) {
		relay, files := relayToTLS(t, "")
		return relay, func(cfg *jetstream.Config) {
			cfg.Servers, cfg.TLS.CAFile = []string{"tls://" + relay.Address()}, files.CAFile
		}
	},
	"WebSocket": func(t *testing.T) (*testbed.Relay, func(*jetstream.Config)) {
		address := fmt.Sprint("127.0.0.1:", testbed.FreePort())
		guardedNode(t, fmt.Sprintf("websocket { listen: %q, no_tls: true }", address))
		relay := relayTo(t, address)
		return relay, func(cfg *jetstream.Config) { cfg.Servers = []string{"ws://" + relay.Address()} }
	},
	"own dialer": func(t *testing.T) (*testbed.Relay, func(*jetstream.Config)) {
		relay, files := relayToTLS(t, ", handshake_first: true")
		var options nats.Options
		require.NoError(t, nats.RootCAs(files.CAFile)(&options))
		roots, err := options.RootCAsCB()
		require.NoError(t, err)
		return relay, func(cfg *jetstream.Config) {
			cfg.Servers = []string{"tls://" + relay.Address()}
			cfg.Options = append(cfg.Options, nats.SetCustomDialer(tlsDialer{&tls.Config{RootCAs: roots}}))
		}
	},
}

func relayTo(t *testing.T, address string) *testbed.Relay {
	t.Helper()
	relay, err := testbed.NewRelay(address)
	require.NoError(t, err)
	t.Cleanup(relay.Close)
	return relay
}

func relayToTLS(t *testing.T, more string) (*testbed.Relay, jetstream.TLSConfig) {
	t.Helper()
	dir := t.TempDir()
	files := jetstream.TLSConfig{CAFile: filepath.Join(dir, "ca"), CertFile: filepath.Join(dir, "cert"), KeyFile: filepath.Join(dir, "key")}
	issueCertificates(t, files)
	node := guardedNode(t, fmt.Sprintf("tls { cert_file: %q, key_file: %q, timeout: 20%s }", files.CertFile, files.KeyFile, more))
	return relayTo(t, node.Address()), files
}

// startScans starts a service that handles scans and quotes.
func startScans(t *testing.T, edits ...func(*jetstream.Config)) (*jetstream.Module, *e2e.Recorder[[]byte]) {
	t.Helper()
	cfg := jetstream.Config{Name: "orders"}
	e2e.Quietly(&cfg)
	for _, edit := range edits {
		edit(&cfg)
	}
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	var seen e2e.Recorder[[]byte]
	scanStored.Handle(m, seen.Handle)
	e2e.Quote.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) (int, error) { return msg.Data, nil })
	require.NoError(t, m.Start(t.Context()))
	t.Cleanup(func() { _ = m.Stop(context.Background()) })
	return m, &seen
}

// inTime requires f to return soon after its deadline, and returns its error.
func inTime(t *testing.T, what string, f func(context.Context) error) error {
	t.Helper()
	const deadline, slack = 300 * time.Millisecond, 4 * time.Second
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- f(ctx) }()
	select {
	case err := <-done:
		return err
	case <-time.After(deadline + slack):
		require.FailNow(t, what+" did not keep its deadline")
		return nil
	}
}

func requireDeadlinesKept(t *testing.T, m *jetstream.Module) {
	t.Helper()
	orders, bulk := m.Target("orders"), twelveMegabytes()
	sends := []struct {
		name string
		send func(context.Context) error
	}{
		{"Bulk", func(ctx context.Context) error { _, err := bulk.Publish(ctx, orders); return err }},
		{"a second Bulk", func(ctx context.Context) error { _, err := bulk.Publish(ctx, orders); return err }},
		{"Publish", func(ctx context.Context) error { _, err := scanStored.Publish(ctx, orders, []byte("x")); return err }},
		{"Call", func(ctx context.Context) error { _, err := e2e.Quote.Call(ctx, orders, 1); return err }},
	}
	for _, s := range sends {
		assert.ErrorIs(t, inTime(t, s.name, s.send), context.DeadlineExceeded, s.name)
	}
	_ = inTime(t, "Health", func(context.Context) error { m.Health(); return nil })
	_ = inTime(t, "Check", func(ctx context.Context) error { _, err := m.Check(ctx); return err })
	_ = inTime(t, "Stop", m.Stop)
}

func TestCallsKeepTheirDeadlinesWhenThePeerStopsReading(t *testing.T) {
	t.Parallel()
	for name, way := range stallingWays {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			relay, use := way(t)
			m, _ := startScans(t, use)
			relay.Stall()
			requireDeadlinesKept(t, m)
		})
	}
}

func TestThePingsEndALinkWhosePeerStopsReading(t *testing.T) {
	t.Parallel()
	for name, way := range stallingWays {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			relay, use := way(t)
			m, seen := startScans(t, use, func(cfg *jetstream.Config) {
				cfg.Options = append(cfg.Options, nats.PingInterval(500*time.Millisecond))
			})
			relay.Stall()
			// A blocked write would keep the pings back for a minute.
			ctx, cancel := context.WithTimeout(t.Context(), e2e.Patience)
			defer cancel()
			const singles = 80
			var sending sync.WaitGroup
			for range singles {
				sending.Go(func() {
					_, err := scanStored.Publish(ctx, m.Target("orders"), make([]byte, 100_000))
					assert.NoError(t, err)
				})
			}
			bulk := twelveMegabytes()
			_, err := bulk.Publish(ctx, m.Target("orders"))
			sending.Wait()
			require.NoError(t, err)
			for _, msg := range seen.Await(t, singles+bulk.Len()) {
				require.Len(t, msg.Data, 100_000)
			}
		})
	}
}

func TestCallsKeepTheirDeadlinesWhileAReconnectHangs(t *testing.T) {
	t.Parallel()
	relay, use := stallingWays["plain"](t)
	m, _ := startScans(t, use, func(cfg *jetstream.Config) {
		cfg.Options = append(cfg.Options, nats.PingInterval(time.Second), nats.Timeout(e2e.Patience))
	})
	before := relay.Accepted()
	relay.Freeze()
	// nats.go holds the connection's lock until the handshake is over.
	e2e.Eventually(t, "it is reconnecting", func() bool { return relay.Accepted() > before })
	requireDeadlinesKept(t, m)
}

func TestAnInProcessServerCanBeUsed(t *testing.T) {
	t.Parallel()
	server, err := embedded.Start(embedded.Options(t.TempDir()))
	require.NoError(t, err)
	t.Cleanup(func() { embedded.Stop(server) })
	m, seen := startScans(t, func(cfg *jetstream.Config) {
		cfg.Servers, cfg.Options = []string{server.ClientURL()}, []nats.Option{nats.InProcessServer(server)}
	})
	_, err = scanStored.Publish(t.Context(), m.Target("orders"), []byte("x"))
	require.NoError(t, err)
	assert.Equal(t, "x", string(seen.Await(t, 1)[0].Data))
}

func TestManyLargePublishesAtOnceShareALink(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m, seen := startScans(t, func(cfg *jetstream.Config) { cfg.Servers = []string{w.URL()} })
	const senders = 48
	scan := make([]byte, 900_000)
	ctx, cancel := context.WithTimeout(t.Context(), e2e.Patience)
	defer cancel()
	var sending sync.WaitGroup
	for range senders {
		sending.Go(func() {
			_, err := scanStored.Publish(ctx, m.Target("orders"), scan)
			assert.NoError(t, err)
		})
	}
	sending.Wait()
	seen.Await(t, senders)
}

func TestCallsOnTheCallersConnectionKeepTheirDeadlinesWhenThePeerStopsReading(t *testing.T) {
	t.Parallel()
	relay := relayTo(t, guardedNode(t, "").Address())
	nc, err := nats.Connect("nats://"+relay.Address(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	require.NoError(t, err)
	defer nc.Close()
	defer relay.Close()
	m, _ := startScans(t, func(cfg *jetstream.Config) { cfg.Conn = nc })
	relay.Stall()
	requireDeadlinesKept(t, m)
}
