package e2e

import (
	"fmt"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream"
)

// SeverableLink leads to the world's first server. Stop cuts it, Start restores it.
type SeverableLink struct{ *toxiproxy.Proxy }

// NewSeverableLink starts a link, which ends with the test.
func (w *World) NewSeverableLink() SeverableLink {
	w.T.Helper()
	owner := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(owner, "nats", fmt.Sprint("127.0.0.1:", testbed.FreePort()), w.Nodes[0].Address())
	require.NoError(w.T, proxy.Start())
	w.T.Cleanup(proxy.Stop)
	return SeverableLink{proxy}
}

// Use makes a service connect through the link.
func (l SeverableLink) Use(cfg *jetstream.Config) { cfg.Servers = []string{"nats://" + l.Listen} }

// DomainPair is the domains "hub" and "edge", joined by a leaf link.
type DomainPair struct{ Hub, Edge *World }

// NewDomainPair starts the hub on one server or three. edgeConfig is for the edge's config file.
func NewDomainPair(t *testing.T, hubSize int, edgeConfig string) DomainPair {
	t.Helper()
	const store = "jetstream { store_dir: $STORE, max_file: 1TB, domain: %s }\n"
	port := testbed.FreePort()
	listen := fmt.Sprintf("leafnodes { listen: 127.0.0.1:%d }\n", port)
	var p DomainPair
	if hubSize == 1 {
		p.Hub = NewWorld(t, fmt.Sprintf(store, "hub"), listen)
	} else {
		nodes, err := testbed.NewCluster(t.TempDir(), fmt.Sprintf(store, "hub"))
		require.NoError(t, err)
		require.NoError(t, nodes[0].Extend(listen))
		p.Hub = StartWorld(t, nodes...)
	}
	edge, err := testbed.NewNode(t.TempDir(), "edge", fmt.Sprintf(store+"leafnodes { remotes: [{url: \"nats://127.0.0.1:%d\"}] }\n", "edge", port)+edgeConfig)
	require.NoError(t, err)
	p.Edge = StartWorld(t, edge)
	api := LinkTo(t, p.Edge.URL(), "hub")
	Eventually(t, "the leaf is linked", func() bool {
		_, err := api.Account(t.Context())
		return err == nil
	})
	return p
}

// WatchLink returns a check that the leaf link has not closed since.
func (p DomainPair) WatchLink(t *testing.T) (requireUnbroken func()) {
	t.Helper()
	before, err := p.Edge.Nodes[0].LeafLinks()
	require.NoError(t, err)
	require.Len(t, before, 1)
	return func() {
		t.Helper()
		after, err := p.Edge.Nodes[0].LeafLinks()
		require.NoError(t, err)
		require.Equal(t, before, after, "the leaf link was closed")
	}
}

// AwaitTwinInterest returns once each side knows of the other's subscriptions so far.
func (p DomainPair) AwaitTwinInterest() {
	for near, far := range map[*World]*World{p.Edge: p.Hub, p.Hub: p.Edge} {
		marker := nats.NewInbox()
		_, err := far.Conn().Subscribe(marker, func(msg *nats.Msg) { _ = msg.Respond(nil) })
		require.NoError(far.T, err)
		Eventually(far.T, "the subscriptions have crossed the link", func() bool {
			_, err := near.Conn().Request(marker, nil, time.Second)
			return err == nil
		})
	}
}

// LinkTo connects to url, and returns the API of a domain.
func LinkTo(t *testing.T, url, domain string, options ...nats.Option) link.API {
	t.Helper()
	options = append([]nats.Option{nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})}, options...)
	nc, err := nats.Connect(url, append(options, link.QueueWrites)...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	l, err := link.Acquire(nc)
	require.NoError(t, err)
	t.Cleanup(l.Release)
	return link.API{Link: l, Domain: domain}
}
