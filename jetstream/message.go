package jetstream

import (
	"cmp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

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
	// Stream, Consumer, Sequence and StoredAt say where the message is stored.
	Stream   string
	Consumer string
	Sequence uint64
	StoredAt time.Time

	prefix string
}

// ID returns the ID that the message was first published with, or "".
func (m *Message[T]) ID() string {
	return cmp.Or(m.Header.Get(wire.OriginalID), m.Header.Get(wire.MsgID))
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
		Pattern: raw.Pattern, Kind: raw.Kind, Connection: raw.Connection,
		Stream: raw.Stream, Consumer: raw.Consumer, Sequence: raw.Sequence, StoredAt: raw.StoredAt,
		prefix: raw.prefix,
	}
}
