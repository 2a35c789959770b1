// Package jetstreamtest runs a service's tests against a real nats-server inside
// the test's process. Its helpers fail the test instead of returning errors.
package jetstreamtest

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// patience is how long a queue may make no progress before a wait fails.
const patience = 30 * time.Second

// Server is a JetStream server for one test.
type Server struct {
	t    testing.TB
	url  string
	link *link.Link
}

// NewServer starts an empty server on loopback, which ends with the test.
func NewServer(t testing.TB) *Server {
	t.Helper()
	s, err := embedded.Start(embedded.Options(t.TempDir()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { embedded.Stop(s) })
	return Connect(t, s.ClientURL())
}

// Connect offers the same helpers for a server that the test has started itself.
func Connect(t testing.TB, url string) *Server {
	t.Helper()
	nc, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	if err != nil {
		t.Fatalf("connect to NATS: %v", err)
	}
	t.Cleanup(nc.Close)
	l, err := link.Acquire(nc)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Release)
	return &Server{t: t, url: url, link: l}
}

// URL is where the server listens.
func (s *Server) URL() string { return s.url }

// Conn is the test's own connection, for playing the platform team or a peer.
func (s *Server) Conn() *nats.Conn { return s.link.Conn }

// Config returns the config of a service that uses the server and logs to the
// test. It retries after 10 ms, so that a failing message is soon a dead letter.
func (s *Server) Config(service string) jetstream.Config {
	quick := []time.Duration{10 * time.Millisecond}
	return jetstream.Config{
		Name:      service,
		Servers:   []string{s.url},
		Logger:    slog.New(slog.NewTextHandler(s.t.Output(), nil)),
		Events:    jetstream.KindConfig{Retry: quick},
		Broadcast: jetstream.KindConfig{Retry: quick},
		Schedule:  jetstream.KindConfig{Retry: quick},
		Ordered:   jetstream.OrderedConfig{Retry: quick},

		Subscriptions: map[string]jetstream.SubscriptionConfig{"default": {Retry: quick}},
	}
}

// Start starts m, and stops it when the test ends.
func (s *Server) Start(m *jetstream.Module) {
	s.t.Helper()
	err := m.Start(s.t.Context())
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() {
		err := m.Stop(context.Background())
		if err != nil {
			s.t.Errorf("stop: %v", err)
		}
	})
}

// DeadLetters returns what the dead letter stream of m holds, oldest first.
func (s *Server) DeadLetters(m *jetstream.Module) []dlq.Letter {
	s.t.Helper()
	var letters []dlq.Letter
	seen := map[string]bool{}
	for _, c := range s.connections(m) {
		stream, found := c.DLQ()
		if found && !seen[stream.Name()] {
			seen[stream.Name()] = true
			letters = append(letters, s.lettersIn(s.api(c), stream.Name())...)
		}
	}
	return letters
}

func (s *Server) lettersIn(api link.API, stream string) []dlq.Letter {
	s.t.Helper()
	var letters []dlq.Letter
	var decoder letter.Decoder
	next := link.Query{Sequence: 1, Next: ">"}
	for {
		stored, err := api.Get(s.t.Context(), stream, next)
		if err != nil {
			s.t.Fatalf("read %s: %v", stream, err)
		}
		if stored == nil {
			return letters
		}
		entry, whole := decoder.Add(*stored)
		if whole && entry.Fault == nil {
			letters = append(letters, entry.Letter)
		}
		next.Sequence = stored.Sequence + 1
	}
}

// connections returns the plan of m. Where m has several connections, some lead to
// other servers, so the plan is cut down to those that m has made to this one. If there
// is none, as in a cluster, it is cut down to the streams that this server has.
func (s *Server) connections(m *jetstream.Module) []plan.Connection {
	s.t.Helper()
	needs, err := m.Plan()
	if err != nil {
		s.t.Fatal(err)
	}
	if len(needs.Connections) == 1 {
		return needs.Connections
	}
	var here []plan.Connection
	for _, c := range m.Health().Connections {
		if c.Server == s.Conn().ConnectedAddr() {
			i := slices.IndexFunc(needs.Connections, func(planned plan.Connection) bool { return planned.Name == c.Name })
			here = append(here, needs.Connections[i])
		}
	}
	if len(here) > 0 {
		return here
	}
	for _, c := range needs.Connections {
		present := plan.Connection{Name: c.Name, Domain: c.Domain}
		for _, stream := range c.Streams {
			_, err := s.api(c).Stream(s.t.Context(), stream.Name())
			if !link.IsNotFound(err) {
				present.Streams = append(present.Streams, stream)
				present.Subscriptions = append(present.Subscriptions, c.SubscriptionsOn(stream.Name())...)
			}
		}
		here = append(here, present)
	}
	return here
}

func (s *Server) api(c plan.Connection) link.API { return link.API{Link: s.link, Domain: c.Domain} }
