// Package jetstreamtest runs a service's tests against a real nats-server inside
// the test's process. Its helpers fail the test instead of returning errors.
package jetstreamtest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/backoff"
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

// WaitDrained returns once the durable consumers of m have nothing to deliver
// and await no ack: every message so far was handled, dropped or dead-lettered.
// It fails the test after 30 s without progress.
func (s *Server) WaitDrained(m *jetstream.Module) {
	s.t.Helper()
	for _, c := range s.connections(m) {
		for _, subscription := range c.Subscriptions {
			if subscription.Consumer != nil {
				s.waitDrained(s.api(c), subscription.Stream, subscription.Consumer.Name())
			}
		}
	}
}

func (s *Server) waitDrained(api link.API, stream, consumer string) {
	s.t.Helper()
	var left uint64
	moved := time.Now()
	wasEmpty := false
	for {
		info, err := api.Consumer(s.t.Context(), stream, consumer)
		if err == nil && unsettled(info) != left {
			left = unsettled(info)
			moved = time.Now()
		}
		// A consumer hears of a message a moment after the publisher has its ack,
		// so it must be found empty twice in a row.
		empty := err == nil && left == 0
		if empty && wasEmpty {
			return
		}
		wasEmpty = empty
		if time.Since(moved) > patience {
			s.t.Fatalf("consumer %s/%s still has %d messages after %v without progress (error: %v)", stream, consumer, left, patience, err)
		}
		backoff.Sleep(s.t.Context(), 10*time.Millisecond)
	}
}

func unsettled(info *natsjs.ConsumerInfo) uint64 { return info.NumPending + uint64(info.NumAckPending) }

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
// other servers, so the plan is cut down to the streams that this server has.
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
	for _, c := range needs.Connections {
		present := plan.Connection{Domain: c.Domain}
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
