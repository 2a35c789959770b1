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
	url       string
	version   natsconfig.Version
	domain    string
	jetStream bool
}

func serverOf(nc *nats.Conn) *server {
	s := &server{url: nc.ConnectedUrl(), domain: nc.ConnectedDomain()}
	s.jetStream, _ = nc.ConnectedServerJetStream()
	if _, err := fmt.Sscanf(nc.ConnectedServerVersion(), "2.%d", &s.version); err != nil {
		s.version = 0
	}
	return s
}

// ConnectedURL is the URL of the server that was last connected. It may hold credentials.
func (l *Link) ConnectedURL() string { return l.server.Load().url }

// ConnectedVersion is the version of the server that was last connected.
func (l *Link) ConnectedVersion() natsconfig.Version { return l.server.Load().version }

// Version is that of the servers that run JetStream. Those of a domain may not
// be the one we are connected to, so it asks them where that is allowed.
func (a API) Version(ctx context.Context) natsconfig.Version {
	if a.Domain != "" {
		if account, err := a.Account(ctx); err == nil {
			byLevel := []natsconfig.Version{10, 11, 12, 12, 14, 15}
			return byLevel[min(max(account.API.Level, 0), len(byLevel)-1)]
		}
	}
	return a.ConnectedVersion()
}
