package link

import (
	"context"
	"fmt"
)

// Version is the minor number of a 2.x server: 12 for 2.12. Zero is unknown.
type Version int

func (v Version) String() string { return fmt.Sprintf("2.%d", int(v)) }

// Below reports whether v is known to be older than needed.
func (v Version) Below(needed Version) bool { return v != 0 && v < needed }

// ConnectedVersion is the version of the server at the other end of the socket.
func (l *Link) ConnectedVersion() Version {
	var major, minor int
	if _, err := fmt.Sscanf(l.Conn.ConnectedServerVersion(), "%d.%d", &major, &minor); err != nil || major != 2 {
		return 0
	}
	return Version(minor)
}

// Version is that of the servers that run JetStream. Those of a domain may not
// be the one we are connected to, so it asks them where that is allowed.
func (a API) Version(ctx context.Context) Version {
	if a.Domain != "" {
		if account, err := a.Account(ctx); err == nil {
			byLevel := []Version{10, 11, 12, 12, 14, 15}
			return byLevel[min(max(account.API.Level, 0), len(byLevel)-1)]
		}
	}
	return a.ConnectedVersion()
}
