package link

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

// server is what the link remembers of the server at the other end of the socket,
// since asking nats.go would wait for a dial that is under way.
type server struct {
	url        string
	version    natsconfig.Version
	domain     string
	jetStream  bool
	clustered  bool
	maxPayload int
}

func serverOf(nc *nats.Conn) *server {
	s := &server{url: nc.ConnectedUrl(), domain: nc.ConnectedDomain(), maxPayload: int(nc.MaxPayload())}
	s.jetStream, _ = nc.ConnectedServerJetStream()
	s.clustered = nc.ConnectedClusterName() != ""
	_, _ = fmt.Sscanf(nc.ConnectedServerVersion(), "2.%d", &s.version) // An unknown version stays 0.
	return s
}

// ConnectedURL is the URL of the server that was last connected. It may hold credentials.
func (l *Link) ConnectedURL() string { return l.server.Load().url }

// ConnectedVersion is the version of the server that was last connected.
func (l *Link) ConnectedVersion() natsconfig.Version { return l.server.Load().version }

// OnFragileCluster reports whether the server that was last connected is in a cluster,
// and older than 2.12. Such servers can disagree about what a stream holds after a restart
// or an election.
func (l *Link) OnFragileCluster() bool {
	connected := l.server.Load()
	return connected.clustered && connected.version.Below(12)
}

// MaxPayload is the max_payload of the server that was last connected, or 0.
func (l *Link) MaxPayload() int { return l.server.Load().maxPayload }

// Version is that of the servers that run JetStream. In a domain, those may differ
// from the connected server, so it goes by their API level if it may ask for that.
func (a API) Version(ctx context.Context) natsconfig.Version {
	if a.Domain == "" {
		return a.ConnectedVersion()
	}
	account, err := a.Account(ctx)
	if err != nil {
		return a.ConnectedVersion()
	}
	byLevel := []natsconfig.Version{10, 11, 12, 12, 14, 15}
	return byLevel[min(max(account.API.Level, 0), len(byLevel)-1)]
}
