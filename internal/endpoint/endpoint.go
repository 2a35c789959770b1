// Package endpoint describes how to reach one NATS system.
package endpoint

import (
	"net/url"

	"slices"
	"strings"

	"github.com/nats-io/nats.go"
)

// Endpoint is a NATS system's address and the way to log in to it. Unlike a plan,
// it holds credentials, so it is never printed or stored.
type Endpoint struct {
	// Conn is the user's own connection. If it is set, the other fields are not used.
	Conn *nats.Conn
	// URLs each have a scheme, and may have a password.
	URLs []string
	Auth Auth
	TLS  TLS
	// Options are the user's, and are applied after ours.
	Options []nats.Option
}

// Auth holds at most one way to log in.
type Auth struct {
	CredsFile string
	NKeyFile  string
	Token     string
	User      string
	Password  string
}

// TLS names PEM files.
type TLS struct {
	CAFile   string
	CertFile string
	KeyFile  string
}

// Hosts returns the part of each URL that may be shown.
func (e Endpoint) Hosts() []string {
	hosts := make([]string, len(e.URLs))
	for i, server := range e.URLs {
		hosts[i] = Host(server)
	}
	return hosts
}

// Host returns the host and port of a server's URL, or "" if it has none.
func Host(server string) string {
	parsed, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return parsed.Host
}

// WithScheme completes a server's address, in which the scheme is optional.
func WithScheme(server string) string {
	if strings.Contains(server, "://") {
		return server
	}
	return "nats://" + server
}

// Parse reports false for a URL that is not that of a server. It returns no error,
// since that of package url would quote the password.
func Parse(server string) (*url.URL, bool) {
	u, err := url.Parse(server)
	if err != nil {
		return nil, false
	}
	// An @ after the host means that a /, ? or # in the password has ended the host early.
	isMisread := strings.Contains(u.Path+u.RawQuery+u.Fragment, "@")
	return u, u.Hostname() != "" && !isMisread && slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme)
}
