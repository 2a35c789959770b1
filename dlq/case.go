package dlq

import (
	"time"

	"github.com/nats-io/nats.go"
)

// Status is where a case stands.
type Status string

// The statuses. The last two are closed.
const (
	// StatusOpen means that nobody has acted on the case.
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
	Cause    string    `json:"cause,omitempty"`
	Type     Type      `json:"type"`
	Reason   string    `json:"reason"`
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

// Detail is a case with all that is known of it.
type Detail struct {
	Case
	// Header and Data are the dead letter's or, without one, the source message's.
	Header nats.Header `json:"header,omitempty"`
	Data   []byte      `json:"data,omitempty"`
	// Advisories are the server's, as it sent them.
	Advisories []string `json:"advisories,omitempty"`
	// Timeline is oldest first.
	Timeline []Moment `json:"timeline"`
}

// Moment is something that happened to a case.
type Moment struct {
	Time time.Time `json:"time"`
	What string    `json:"what"`
	// Actor and Note are set if it is from the audit.
	Actor string `json:"actor,omitempty"`
	Note  string `json:"note,omitempty"`
}

// Page selects part of a list. A Limit of 0 is no limit.
type Page struct{ Offset, Limit int }

// bounds returns the part of n items that is on the page.
func (p Page) bounds(n int) (from, to int) {
	from, to = min(max(p.Offset, 0), n), n
	if p.Limit > 0 && p.Limit < to-from {
		to = from + p.Limit
	}
	return from, to
}

// Listing is a page of cases, newest first.
type Listing struct {
	Cases []Case `json:"cases"`
	// Total counts those on all pages.
	Total int `json:"total"`
	// Warnings say which failures the desk cannot see, and why.
	Warnings []string `json:"warnings,omitempty"`
}
