// Package status reads how full a server's streams are, and whether their
// consumers keep up. It changes nothing.
package status

import (
	"cmp"
	"time"

	"github.com/jetbind/jetbind/internal/vitals"
)

// Report is one reading of a NATS system.
type Report struct {
	// Time is when the reading began, by the local clock.
	Time time.Time `json:"time"`
	// Streams are sorted by name.
	Streams []Stream `json:"streams"`
}

// Stream is what a stream holds, and who consumes it.
type Stream struct {
	Name string `json:"name"`
	// Fault says why the stream did not answer, as when it has no leader. If it
	// is set, the fields below are not.
	Fault    string `json:"fault,omitempty"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	// MaxMessages and MaxBytes are 0 where there is no limit.
	MaxMessages uint64 `json:"max_messages,omitempty"`
	MaxBytes    uint64 `json:"max_bytes,omitempty"`
	// Fill is the used share, from 0 to 1, of whichever limit is nearer.
	Fill float64 `json:"fill"`
	// NearlyFull says that Fill is 0.9 or more, or that another message would not
	// fit, and that at its limit the stream refuses publishers or deletes unhandled
	// messages. A log that only drops what is handled is never marked.
	NearlyFull bool `json:"nearly_full,omitempty"`
	// Unclaimed is the subject of a message in a workqueue that has waited for
	// [Options.Patience], and that no consumer's filter matches.
	Unclaimed string `json:"unclaimed,omitempty"`
	// HeldBackBy names the consumer that keeps a log from deleting messages that it
	// would otherwise have deleted by now, if one does.
	HeldBackBy string `json:"held_back_by,omitempty"`
	// Problems are all that needs attention in the stream and its consumers.
	Problems []Problem `json:"problems,omitempty"`
	// Consumers are sorted by name, and include the ephemeral ones.
	Consumers []Consumer `json:"consumers"`
}

// Problem is something that needs attention. A service's health words it the same.
type Problem struct {
	// Cause is "stalled", "nearly-full", "subject-full", "many-consumers", "max-age",
	// "overdue", "unclaimed", or "unseen" for a read that failed.
	Cause string `json:"cause"`
	// Text says what is wrong, and what to do about it.
	Text string `json:"text"`
}

// Consumer is how far a consumer has come.
type Consumer struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Service and Subscription are empty unless the consumer has jetbind's default name.
	Service      string `json:"service,omitempty"`
	Subscription string `json:"subscription,omitempty"`
	Gates        []Gate `json:"gates,omitempty"`
	// Lag counts the messages that wait for their first delivery.
	Lag uint64 `json:"lag"`
	// InFlight counts those that were delivered and await an ack or a retry.
	InFlight int `json:"in_flight"`
	// Redelivered counts those that were delivered more than once and are not acked.
	Redelivered int `json:"redelivered"`
	// OldestWaiting is the age, by the server's clock, of the first message that
	// Lag counts. It is 0 if there is none or the credentials may not read it.
	OldestWaiting time.Duration `json:"oldest_waiting,omitempty"`
	// Order is nil unless the consumer keeps order per key.
	Order *Order `json:"order,omitempty"`
}

// State is the verdict on a consumer. "Long" is [Options.Patience].
type State string

// The states.
const (
	// OK is none of the others.
	OK State = "ok"
	// Behind means that work goes on, but a message has waited long.
	Behind State = "behind"
	// FallingBehind is Behind with more lag than in [Options.Earlier].
	FallingBehind State = "falling-behind"
	// Stalled means that work has long been waiting, and that for as long nothing
	// was delivered or acked.
	Stalled State = "stalled"
	// Paused means that someone has paused the consumer.
	Paused State = "paused"
	// Unavailable means that it is offline or did not answer. Only its name is known.
	Unavailable State = "unavailable"
)

// Options say what [Read] reads and how it judges. The zero value is ready to use.
type Options struct {
	// Domain is the JetStream domain, if any.
	Domain string
	// Streams names those to read, which must exist. If it is empty, all are read.
	Streams []string
	// Patience is how long a message may wait. The default is a minute.
	Patience time.Duration
	// Earlier is a reading from some seconds ago, which shows whether lag grows.
	Earlier Report
}

func newStream(found vitals.Report) Stream {
	config, state := found.Stream.Config, found.Stream.State
	s := Stream{
		Name: config.Name, Messages: state.Msgs, Bytes: state.Bytes, Consumers: []Consumer{},
		MaxMessages: uint64(max(config.MaxMsgs, 0)), MaxBytes: uint64(max(config.MaxBytes, 0)),
		Fill: vitals.Fill(found.Stream), Unclaimed: found.UnclaimedSubject, HeldBackBy: found.HeldBackBy,
	}
	for _, p := range found.Problems {
		s.Problems = append(s.Problems, Problem{Cause: p.Cause, Text: p.Text})
		s.NearlyFull = s.NearlyFull || p.Cause == vitals.NearlyFull
	}
	return s
}

func judge(c vitals.Consumer, patience time.Duration, lagGrew bool) State {
	behind := c.OldestWaiting > cmp.Or(patience, vitals.DefaultPatience)
	switch {
	case c.Paused:
		return Paused
	case c.Stalled:
		return Stalled
	case behind && lagGrew:
		return FallingBehind
	case behind:
		return Behind
	}
	return OK
}
