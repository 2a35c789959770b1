package jetstreamtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/jetstream"
)

// Recorder remembers what a Module publishes. [Published] and [Sent] read it.
type Recorder struct {
	t testing.TB

	mu    sync.Mutex
	sends []*recorded // in the order in which they began
}

type recorded struct {
	out      jetstream.Outgoing
	id       string
	isStored bool
}

// Record begins to remember what m publishes. Call it before m starts. It is middleware,
// so it sees a message as the middleware that was added before it has left it.
//
// The messages still go to the server. For a receiver that does not run, see [Server.StandIn].
func (s *Server) Record(m *jetstream.Module) *Recorder {
	r := &Recorder{t: s.t}
	m.Use(jetstream.Middleware{Send: r.wrap})
	return r
}

func (r *Recorder) wrap(next jetstream.SendFunc) jetstream.SendFunc {
	return func(ctx context.Context, out *jetstream.Outgoing) (jetstream.Receipt, error) {
		entry := r.begin(out)
		receipt, err := next(ctx, out)
		if errors.Is(err, jetstream.ErrNoStream) && out.Subject != out.Pattern {
			err = fmt.Errorf("%w (in a test, Server.StandIn provides a service's streams)", err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		entry.id = receipt.ID
		entry.isStored = err == nil && !receipt.Duplicate
		return receipt, err
	}
}

// begin keeps a copy of the message, since its sender may use the bytes again.
func (r *Recorder) begin(out *jetstream.Outgoing) *recorded {
	entry := &recorded{out: *out}
	entry.out.Data = bytes.Clone(out.Data)
	entry.out.Header = jetstream.Header{}
	for name, values := range out.Header {
		entry.out.Header[name] = slices.Clone(values)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sends = append(r.sends, entry)
	return entry
}

func (r *Recorder) stored(contract jetstream.AnyContract) []recorded {
	kind, pattern := contract.Address()
	wanted := subject.SetOf(pattern)
	r.mu.Lock()
	defer r.mu.Unlock()
	var found []recorded
	for _, entry := range r.sends {
		if entry.isStored && entry.out.Kind == kind && wanted.Covers(entry.out.Pattern) {
			found = append(found, *entry)
		}
	}
	return found
}

// Message is one that a Module has published.
type Message[T any] struct {
	Data T
	ID   string
	// Target is the service that it was sent to, and Subject includes that one's prefix.
	Target  string
	Subject string
	Header  jetstream.Header
	// At and After are what the options of those names were given, or zero.
	At    time.Time
	After time.Duration
}

// Sent returns the messages of a contract that the server has accepted, oldest first.
// A send that failed, or was a duplicate, is left out. A delayed message counts from
// when it is sent, even if it is cancelled later. The contract may have wildcards.
func Sent[T any](r *Recorder, contract jetstream.Contract[T]) []Message[T] {
	r.t.Helper()
	var messages []Message[T]
	for _, entry := range r.stored(contract) {
		out := &entry.out
		data, err := jetstream.PayloadOf[T](out)
		if err != nil {
			r.t.Fatalf("decode what was published to %s: %v", out.Subject, err)
		}
		at, after := out.Due()
		messages = append(messages, Message[T]{
			Data: data, ID: entry.id, Target: out.Target, Subject: out.Subject, Header: out.Header, At: at, After: after,
		})
	}
	return messages
}

// Published returns just the payloads of what [Sent] returns.
func Published[T any](r *Recorder, contract jetstream.Contract[T]) []T {
	r.t.Helper()
	var payloads []T
	for _, message := range Sent(r, contract) {
		payloads = append(payloads, message.Data)
	}
	return payloads
}
