// Package jetstreamtest runs a service's tests against a real nats-server inside
// the test's process. Its helpers fail the test instead of returning errors.
package jetstreamtest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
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
	if err := m.Start(s.t.Context()); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() {
		if err := m.Stop(context.Background()); err != nil {
			s.t.Errorf("stop: %v", err)
		}
	})
}

// WaitDrained returns once the durable consumers of m have nothing to deliver
// and await no ack: every message so far was handled, dropped or dead-lettered.
// It fails the test after 30 s without progress.
func (s *Server) WaitDrained(m *jetstream.Module) {
	s.t.Helper()
	s.eachStream(m, func(api link.API, stream provisioning.Stream) {
		s.t.Helper()
		if stream.Consumer != nil {
			s.waitDrained(api, stream.Name(), stream.Consumer.Name())
		}
	})
}

func (s *Server) waitDrained(api link.API, stream, consumer string) {
	s.t.Helper()
	var left uint64
	// A consumer hears of a message a moment after the publisher has its ack,
	// so it must be found empty twice.
	for empty, moved := 0, time.Now(); empty < 2; backoff.Sleep(s.t.Context(), 10*time.Millisecond) {
		info, err := api.Consumer(s.t.Context(), stream, consumer)
		if empty++; err == nil && info.NumPending+uint64(info.NumAckPending) != left {
			left, moved = info.NumPending+uint64(info.NumAckPending), time.Now()
		}
		if err != nil || left > 0 {
			empty = 0
		}
		if time.Since(moved) > patience {
			s.t.Fatalf("consumer %s/%s still has %d messages after %v without progress (error: %v)", stream, consumer, left, patience, err)
		}
	}
}

// DeadLetters returns what the dead letter stream of m holds, oldest first.
func (s *Server) DeadLetters(m *jetstream.Module) []dlq.Letter {
	s.t.Helper()
	var letters []dlq.Letter
	s.eachStream(m, func(api link.API, stream provisioning.Stream) {
		s.t.Helper()
		var decoder letter.Decoder
		for sequence := uint64(0); stream.Kind == provisioning.KindDLQ; {
			stored, err := api.Get(s.t.Context(), stream.Name(), link.Query{Sequence: sequence + 1, Next: ">"})
			if err != nil {
				s.t.Fatalf("read %s: %v", stream.Name(), err)
			}
			if stored == nil {
				return
			}
			if entry, whole := decoder.Add(*stored); whole && entry.Fault == nil {
				letters = append(letters, dlq.Letter(entry.Letter))
			}
			sequence = stored.Sequence
		}
	})
	return letters
}

// eachStream visits the streams of m; of several connections, it takes those
// whose streams this server has.
func (s *Server) eachStream(m *jetstream.Module, visit func(link.API, provisioning.Stream)) {
	s.t.Helper()
	plan, err := m.Plan()
	if err != nil {
		s.t.Fatal(err)
	}
	seen := map[string]bool{}
	for _, c := range plan.Connections {
		api := link.API{Link: s.link, Domain: c.Domain}
		for _, stream := range c.Streams {
			if len(plan.Connections) > 1 {
				if _, err := api.Stream(s.t.Context(), stream.Name()); link.IsNotFound(err) {
					continue
				}
			}
			if key := string(stream.Kind) + " " + stream.Name(); !seen[key] {
				seen[key] = true
				visit(api, stream)
			}
		}
	}
}
