// Package vitals finds what is wrong with a stream: work that does not move, a
// limit that is near, or messages that nobody takes. A service's health and the
// status command both rest on it. It changes nothing.
package vitals

import (
	"cmp"
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

// The causes of a [Problem].
const (
	// Stalled means that work waits for a consumer and does not move.
	Stalled = "stalled"
	// NearlyFull means that max_msgs or max_bytes is near.
	NearlyFull = "nearly-full"
	// SubjectFull means that max_msgs_per_subject is near.
	SubjectFull = "subject-full"
	// ManyConsumers means that max_consumers is near.
	ManyConsumers = "many-consumers"
	// MaxAge means that an unhandled message nears max_age.
	MaxAge = "max-age"
	// Overdue means that a delayed message was not delivered at its time.
	Overdue = "overdue"
	// Unclaimed means that a workqueue holds messages that no filter takes.
	Unclaimed = "unclaimed"
	// Unseen means that a read failed, so that other problems may be hidden.
	Unseen = "unseen"
)

const (
	// DefaultPatience is how long a message may wait, unless [Options] say otherwise.
	DefaultPatience = time.Minute
	// near is the share of a limit from which it is a problem.
	near = 0.9
)

// Options say what to examine.
type Options struct {
	Stream string
	// Survey asks for a verdict on every consumer, and for the age of its backlog.
	Survey bool
	// Consumers names those to judge if Survey is false. The others are then listed
	// only when that is needed to explain a problem with the stream.
	Consumers []string
	// OnMissing is called by [Watch] when the stream does not exist. It returns nil if
	// that is no problem, or no longer one. Without it, a missing stream is a problem.
	OnMissing func(context.Context) error
	// OnRead, unless it is nil, is called by [Watch] with the stream's config at each look.
	OnRead func(context.Context, natsjs.StreamConfig)
	// Unread says that the messages are needed although no consumer reads them, as
	// dead letters are.
	Unread bool
	// Patience is how long a message may wait.
	Patience time.Duration
}

// Problem is something that needs attention.
type Problem struct {
	Cause string
	// Text names the stream, and says what to do.
	Text string
	// Consumer is set if the problem is with one of [Options.Consumers].
	Consumer string
}

// Report is what [Examine] found.
type Report struct {
	Stream *natsjs.StreamInfo
	// Consumers are those that were judged, and Missing those that did not answer.
	Consumers []Consumer
	Missing   []string
	// UnclaimedSubject is a subject that no consumer takes, if one was found.
	UnclaimedSubject string
	// HeldBackBy names the consumer that keeps a log from freeing space. Only a survey looks for it.
	HeldBackBy string
	Problems   []Problem
}

// Consumer is a consumer with its verdict.
type Consumer struct {
	*natsjs.ConsumerInfo
	// OldestWaiting is the age of its first undelivered message, or 0 if there is
	// none or it was not read.
	OldestWaiting time.Duration
	Stalled       bool
}

// examination gathers one [Report].
type examination struct {
	Options
	api    link.API
	report Report

	// known are the consumers that were read. listed says that the server was asked
	// for all of them, and complete that none is missing from known.
	known            []*natsjs.ConsumerInfo
	listed, complete bool
	// subjects counts the messages on each subject. It is nil until they are read.
	subjects map[string]uint64
	// readAllSubjects says that the server had to go through every subject, which is costly.
	readAllSubjects bool
}

// Examine fails only if the stream itself cannot be read. Any other read that
// fails becomes a problem with the cause [Unseen].
func Examine(ctx context.Context, api link.API, o Options) (Report, error) {
	e, err := examine(ctx, api, o)
	return e.report, err
}

func examine(ctx context.Context, api link.API, o Options) (*examination, error) {
	o.Patience = cmp.Or(o.Patience, DefaultPatience)
	e := &examination{Options: o, api: api}
	stream, err := api.Stream(ctx, o.Stream)
	if err != nil {
		return e, err
	}
	e.report.Stream = stream
	e.complete = stream.State.Consumers == 0
	e.readConsumers(ctx)
	e.checkConsumers(ctx)
	e.checkFill(ctx)
	e.findHoldUp(ctx)
	e.checkSubjects(ctx)
	e.checkConsumerCount()
	e.checkClaims(ctx)
	e.checkOverdue(ctx)
	return e, ctx.Err()
}

func (e *examination) add(cause, format string, args ...any) {
	e.report.Problems = append(e.report.Problems, Problem{Cause: cause, Text: fmt.Sprintf(format, args...)})
}

func (e *examination) couldNotRead(what string, err error) {
	e.add(Unseen, "%s of stream %s could not be read: %v", what, e.Stream, err)
}
