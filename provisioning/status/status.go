// Package status reads how full a server's streams are, and whether their
// consumers keep up. It changes nothing.
package status

import (
	"cmp"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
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
	// NearlyFull says that Fill is 0.9 or more, and that at its limit the stream
	// refuses publishers or deletes unhandled messages. A log that only drops its
	// oldest entries is never marked.
	NearlyFull bool `json:"nearly_full,omitempty"`
	// Unclaimed is the subject of a workqueue's oldest message, if that has waited
	// for [Options.Patience] and no consumer's filter matches it.
	Unclaimed string `json:"unclaimed,omitempty"`
	// Consumers are sorted by name, and include the ephemeral ones.
	Consumers []Consumer `json:"consumers"`
}

// Consumer is how far a consumer has come.
type Consumer struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Lag counts the messages that wait for their first delivery.
	Lag uint64 `json:"lag"`
	// InFlight counts those that were delivered and await an ack or a retry.
	InFlight int `json:"in_flight"`
	// Redelivered counts those that were delivered more than once and are not acked.
	Redelivered int `json:"redelivered"`
	// OldestWaiting is the age, by the server's clock, of the first message that
	// Lag counts. It is 0 if there is none or the credentials may not read it.
	OldestWaiting time.Duration `json:"oldest_waiting,omitempty"`
}

const defaultPatience = time.Minute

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

func newStream(info *natsjs.StreamInfo) Stream {
	config := info.Config
	s := Stream{
		Name: config.Name, Messages: info.State.Msgs, Bytes: info.State.Bytes, Consumers: []Consumer{},
		MaxMessages: uint64(max(config.MaxMsgs, 0)), MaxBytes: uint64(max(config.MaxBytes, 0)),
	}
	s.Fill = max(share(s.Messages, s.MaxMessages), share(s.Bytes, s.MaxBytes))
	s.NearlyFull = s.Fill >= 0.9 && (config.Discard == natsjs.DiscardNew || config.Retention != natsjs.LimitsPolicy)
	return s
}

func share(used, limit uint64) float64 {
	if limit == 0 {
		return 0
	}
	return min(float64(used)/float64(limit), 1)
}

// judge takes the age of the oldest waiting message, which is 0 if unknown.
func judge(info *natsjs.ConsumerInfo, oldest, patience time.Duration, lagGrew bool) State {
	patience = cmp.Or(patience, defaultPatience)
	idle := idleTime(info) > patience
	// A message in flight may be waiting out a retry delay, while somebody listens.
	abandoned := info.NumAckPending > 0 && info.NumWaiting == 0 && !info.PushBound
	switch {
	case info.Paused:
		return Paused
	case idle && (abandoned || oldest > patience || oldest == 0 && info.NumPending > 0):
		return Stalled
	case oldest > patience && lagGrew:
		return FallingBehind
	case oldest > patience:
		return Behind
	}
	return OK
}

func idleTime(info *natsjs.ConsumerInfo) time.Duration {
	idle := info.TimeStamp.Sub(info.Created)
	for _, last := range []*time.Time{info.Delivered.Last, info.AckFloor.Last} {
		if last != nil {
			idle = min(idle, info.TimeStamp.Sub(*last))
		}
	}
	return idle
}
