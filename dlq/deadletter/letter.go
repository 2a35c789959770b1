// Package deadletter has the type of a dead letter. It is apart from package dlq,
// so that a service can be told of its dead letters without linking the desk.
package deadletter

import (
	"time"

	"github.com/nats-io/nats.go"
)

// Letter is a message that could not be handled, and why. A letter that another
// library wrote may lack Service, Consumer, Sequence and StoredAt.
type Letter struct {
	// Subject, Header and Data are the message as it was delivered.
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header,omitempty"`
	Data    []byte      `json:"data,omitempty"`
	// Reason is the last error. A stored one is a single line of at most 2 KiB.
	Reason   string `json:"reason"`
	Attempts int    `json:"attempts"`
	// Terminated says that it was given up on by a verdict, or as undecodable,
	// and not for having used up its attempts.
	Terminated bool      `json:"terminated,omitempty"`
	FailedAt   time.Time `json:"failed_at"`
	// Service is the one that gave up on the message.
	Service string `json:"service,omitempty"`
	// Stream, Consumer, Sequence and StoredAt say where the message was.
	Stream   string    `json:"stream"`
	Consumer string    `json:"consumer,omitempty"`
	Sequence uint64    `json:"sequence,omitempty"`
	StoredAt time.Time `json:"stored_at,omitzero"`
}
