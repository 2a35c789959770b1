package jetstream

import (
	"cmp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/engine/batch"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// Header holds a message's headers. Names are case-sensitive.
type Header = nats.Header

// Message is what a handler receives.
type Message[T any] struct {
	Data T
	// Subject is the whole subject as it was delivered, with its prefix.
	Subject string
	// Header is nil if there are none. Do not change it: a dead letter is made from it.
	Header Header
	// Attempt counts from 1.
	Attempt int

	// Pattern is the one that the handler was registered with.
	Pattern    string
	Kind       Kind
	Connection string
	// Subscription is the name given to [Topic.Subscribe]. For a message of any other
	// kind it is the kind's name, such as "event".
	Subscription string
	// Stream, Consumer, Sequence and StoredAt say where the message is stored.
	Stream   string
	Consumer string
	Sequence uint64
	StoredAt time.Time

	prefix string
	ticket *batch.Ticket   // nil unless it is for a batch handler
	reply  *dispatch.Reply // nil unless it is a command
}

// ID returns the ID that the message was first published with, or "". It is the
// same after a wait on a schedule and after a retry from the DLQ.
//
// The ID is the publisher's Nats-Msg-Id. An event that nestjs-jetstream scheduled
// arrives without that, and has the random name of its schedule instead.
func (m *Message[T]) ID() string { return wire.FirstID(m.Header) }

// Position is where and when a stream stored a message.
type Position struct {
	Stream   string
	Sequence uint64
	// StoredAt tells the sequences of a recreated stream from the old ones. It is
	// in UTC, and whole milliseconds.
	StoredAt time.Time
}

// FirstStored returns the message's position or, if it is a retry from the DLQ,
// that of the message that first failed. It reports false for a message that no
// stream stored, which is a command in core mode.
func (m *Message[T]) FirstStored() (Position, bool) {
	first, isRetry := wire.ParsePosition(m.Header.Get(wire.FirstStored))
	if isRetry {
		return Position(first), true
	}
	if m.Sequence == 0 {
		return Position{}, false
	}
	return Position{m.Stream, m.Sequence, m.StoredAt.Truncate(time.Millisecond).UTC()}, true
}

// Origin is where a stream sourced a message from. In a chain of sourcing
// streams the server notes only the last step.
type Origin struct {
	Stream   string
	Sequence uint64
	// Subject is the one in that stream, before any transform. It is empty below
	// nats-server 2.12.
	Subject string
}

// Origin returns where the message was sourced from, and reports whether it was.
// A retry from the DLQ has the origin of the message that first failed. A mirror
// adds no origin: it keeps the sequences of the stream that it copies.
func (m *Message[T]) Origin() (Origin, bool) {
	source, ok := wire.ParseSource(cmp.Or(m.Header.Get(wire.FirstSource), m.Header.Get(wire.StreamSource)))
	return Origin(source), ok
}

// Wildcards returns what each wildcard of the pattern matched, in order. For the
// pattern "order.*.item.>" it might be ["42", "added.gift"].
func (m *Message[T]) Wildcards() []string {
	return subject.Captures(m.Pattern, strings.TrimPrefix(m.Subject, m.prefix))
}

// retype returns a message like raw, without its data.
func retype[T any](raw *Message[[]byte]) *Message[T] {
	return &Message[T]{
		Subject: raw.Subject, Header: raw.Header, Attempt: raw.Attempt,
		Pattern: raw.Pattern, Kind: raw.Kind, Connection: raw.Connection, Subscription: raw.Subscription,
		Stream: raw.Stream, Consumer: raw.Consumer, Sequence: raw.Sequence, StoredAt: raw.StoredAt,
		prefix: raw.prefix,
	}
}
