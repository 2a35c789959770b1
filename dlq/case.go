package dlq

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/wire"
)

// Status is where a case stands.
type Status string

// The statuses. The last two are closed.
const (
	// StatusOpen means that nobody has acted on the case, or that it was reopened.
	StatusOpen Status = "open"
	// StatusFailed means that a retry could not be published.
	StatusFailed Status = "failed"
	// StatusUnavailable means that no copy of the message is left.
	StatusUnavailable Status = "unavailable"
	// StatusRetried means that the message was published again. If it fails
	// again, that is a new case.
	StatusRetried Status = "retried"
	// StatusDiscarded means that an operator resolved it, or its handler dropped it.
	StatusDiscarded Status = "discarded"
)

var statuses = []Status{StatusOpen, StatusFailed, StatusUnavailable, StatusRetried, StatusDiscarded}

func (s Status) isClosed() bool { return s == StatusRetried || s == StatusDiscarded }

// Type is the way in which a message failed.
type Type string

// The types.
const (
	// TypeMaxDeliveries means that it used up its attempts.
	TypeMaxDeliveries Type = "max-deliveries"
	// TypeTerminated means that its consumer gave up on it by a verdict.
	TypeTerminated Type = "terminated"
	// TypeExpired means that a limit of the stream deleted messages before the
	// consumer got them. The case has their range of sequences, and no message.
	TypeExpired Type = "expired"
	// TypeMalformed means that the dead letter or the advisory cannot be read.
	TypeMalformed Type = "malformed"
)

var types = []Type{TypeMaxDeliveries, TypeTerminated, TypeExpired, TypeMalformed}

// Case is one failure, however many dead letters and advisories report it. Its
// text comes from messages: escape it before showing it.
type Case struct {
	// ID is the same in every desk. That of a case known only by an advisory
	// changes when its dead letter arrives, but the old one still finds it.
	ID     string `json:"id"`
	Status Status `json:"status"`
	// Cause says why the status is [StatusFailed].
	Cause  string `json:"cause,omitempty"`
	Type   Type   `json:"type"`
	Reason string `json:"reason"`
	// Group is the ID of the [Group] that it counts in.
	Group    string    `json:"group"`
	Attempts int       `json:"attempts"`
	FailedAt time.Time `json:"failed_at"`
	// Subject, Service, Consumer and Sequence are zero where no report has them.
	Subject  string `json:"subject,omitempty"`
	Service  string `json:"service,omitempty"`
	Stream   string `json:"stream"`
	Consumer string `json:"consumer,omitempty"`
	Sequence uint64 `json:"sequence,omitempty"`
	// LastSequence is set for [TypeExpired], where the messages from Sequence to
	// LastSequence, both included, are lost.
	LastSequence uint64 `json:"last_sequence,omitempty"`
	// Redrives counts the retries from the DLQ that came before this failure.
	Redrives int `json:"redrives,omitempty"`
}

// Receiver names who failed, for a list. That is the consumer of a named subscription,
// whose name begins with its service's, and otherwise the service, if that is known.
func (c Case) Receiver() string {
	isNamed := strings.HasPrefix(c.Consumer, c.Service+"_") && !strings.HasPrefix(c.Consumer, wire.Identity(c.Service))
	if isNamed || c.Service == "" {
		return c.Consumer
	}
	return c.Service
}

// Detail is a case with all that is known of it.
type Detail struct {
	Case
	// Header and Data are the dead letter's or, without one, the source message's.
	Header nats.Header `json:"header,omitempty"`
	Data   []byte      `json:"data,omitempty"`
	// Decoded is Data as JSON, if that is MessagePack.
	Decoded json.RawMessage `json:"decoded,omitempty"`
	// Unread says why Header and Data, which may well exist, could not be read.
	Unread string `json:"unread,omitempty"`
	// RetryOf is the case whose retry led to this one, unless that was purged.
	RetryOf string `json:"retry_of,omitempty"`
	// FailedAgain are the cases that this one's retry led to, newest first.
	FailedAgain []Case `json:"failed_again,omitempty"`
	// Advisories are the server's, as it sent them.
	Advisories []string `json:"advisories,omitempty"`
	// Timeline is oldest first.
	Timeline []Moment `json:"timeline"`
	Sight
}

// Readable returns the payload in the form that is best to show.
func (d Detail) Readable() []byte {
	if d.Decoded != nil {
		return d.Decoded
	}
	return d.Data
}

// Moment is something that happened to a case.
type Moment struct {
	Time time.Time `json:"time"`
	What string    `json:"what"`
	// Actor and Note are set if it is from the audit.
	Actor string `json:"actor,omitempty"`
	Note  string `json:"note,omitempty"`
}

// Listing is a page of cases, newest first.
type Listing struct {
	Cases []Case `json:"cases"`
	Paging
	Sight
}

// Sight says what the desk cannot see.
type Sight struct {
	// Warnings say which failures the desk misses or may soon miss, and why.
	Warnings []string `json:"warnings,omitempty"`
	// Incomplete says that a stream does not answer or may not be read, so that
	// there may be more cases than were found. Warnings names the stream.
	Incomplete bool `json:"incomplete,omitempty"`
}
