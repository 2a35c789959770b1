// Package vitals finds what is wrong with a stream: work that does not move, a
// limit that is near, or messages that nobody takes. A service's health and the
// status command both rest on it. It changes nothing.
package vitals

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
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
	// width is how many consumers are examined at once.
	width = 8
)

// Options say what to examine.
type Options struct {
	Stream string
	// Survey asks for a verdict on every consumer, and for the age of its backlog.
	Survey bool
	// Consumer names the only one to judge without Survey, if any. The others are
	// then listed only when a problem with the stream calls for it.
	Consumer string
	// Unread says that the messages matter though no consumer is owed them, as
	// dead letters do.
	Unread bool
	// Patience is how long a message may wait.
	Patience time.Duration
}

// Problem is something that needs attention.
type Problem struct {
	Cause string
	// Text names the stream, and says what to do.
	Text string
}

// Report is what [Examine] found.
type Report struct {
	Stream *natsjs.StreamInfo
	// Consumers are those that were judged, and Missing those that did not answer.
	Consumers []Consumer
	Missing   []string
	// UnclaimedSubject is one of those that an [Unclaimed] problem is about, if known.
	UnclaimedSubject string
	Problems         []Problem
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

	// known are the consumers that were read. listed says that all were asked for,
	// and complete that all are known.
	known            []*natsjs.ConsumerInfo
	listed, complete bool
	// subjects counts the messages on each, once they were read.
	subjects map[string]uint64
	// readAllSubjects says that the server had to go through all of them.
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
	e.checkSubjects(ctx)
	e.checkConsumerCount()
	e.checkClaims(ctx)
	e.checkOverdue(ctx)
	return e, ctx.Err()
}

func (e *examination) add(cause, format string, args ...any) {
	e.report.Problems = append(e.report.Problems, Problem{cause, fmt.Sprintf(format, args...)})
}

func (e *examination) couldNotRead(what string, err error) {
	e.add(Unseen, "%s of stream %s could not be read: %v", what, e.Stream, err)
}

// readConsumers reads the consumers that are to be judged.
func (e *examination) readConsumers(ctx context.Context) {
	state := e.report.Stream.State
	switch {
	case e.Survey:
		e.listConsumers(ctx)
	case e.Consumer != "" && state.Msgs > 0:
		own, err := e.api.Consumer(ctx, e.Stream, e.Consumer)
		if err != nil {
			e.couldNotRead("consumer "+e.Consumer, err)
			return
		}
		e.known, e.complete = []*natsjs.ConsumerInfo{own}, state.Consumers == 1
	}
}

// listConsumers reports whether all the stream's consumers are known.
func (e *examination) listConsumers(ctx context.Context) bool {
	if e.complete || e.listed {
		return e.complete
	}
	all, err := e.api.Consumers(ctx, e.Stream)
	e.listed, e.complete = true, err == nil
	incomplete, isPartial := errors.AsType[*link.IncompleteError](err)
	if isPartial {
		e.report.Missing = incomplete.Missing
	}
	if err == nil || isPartial {
		e.known = all
	}
	if err != nil {
		e.couldNotRead("the consumers", err)
	}
	return e.complete
}

func (e *examination) checkConsumers(ctx context.Context) {
	consumers := make([]Consumer, len(e.known))
	var group errgroup.Group
	group.SetLimit(width)
	for i, info := range e.known {
		group.Go(func() error {
			oldest, err := e.oldestWaiting(ctx, info)
			consumers[i] = Consumer{ConsumerInfo: info, OldestWaiting: oldest, Stalled: isStalled(info, oldest, e.Patience)}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		e.couldNotRead("the waiting messages", err)
	}
	slices.SortFunc(consumers, func(a, b Consumer) int { return cmp.Compare(a.Name, b.Name) })
	e.report.Consumers = consumers

	maxAge := e.report.Stream.Config.MaxAge
	for _, c := range consumers {
		if c.Stalled {
			e.add(Stalled, "%d messages in stream %s wait for consumer %s, which has neither been sent one nor settled one for %v",
				unhandled(c.ConsumerInfo), e.Stream, c.Name, idleTime(c.ConsumerInfo).Round(time.Second))
		}
		// A service's loops find this out for themselves.
		if e.Survey && maxAge > 0 && c.OldestWaiting >= maxAge/4*3 {
			e.add(MaxAge, "a message has waited %v for consumer %s, and stream %s deletes it unhandled at its max_age of %v",
				c.OldestWaiting.Round(time.Second), c.Name, e.Stream, maxAge)
		}
	}
}

// oldestWaiting reads a whole message, so it does that only when the age matters.
func (e *examination) oldestWaiting(ctx context.Context, c *natsjs.ConsumerInfo) (time.Duration, error) {
	if c.NumPending == 0 || !e.Survey && idleTime(c) <= e.Patience {
		return 0, nil
	}
	first, err := FirstMatch(ctx, e.api, e.Stream, natsconfig.Filters(c.Config), c.Delivered.Stream)
	if err != nil {
		return 0, err
	}
	// It may have been handled meanwhile, and 0 would say that the age is unknown.
	if first == nil {
		return time.Nanosecond, nil
	}
	return max(c.TimeStamp.Sub(first.Time), time.Nanosecond), nil
}

// isStalled takes the age of the oldest waiting message, which is 0 if unknown.
func isStalled(c *natsjs.ConsumerInfo, oldest, patience time.Duration) bool {
	// A message in flight may be waiting out a retry delay, while somebody listens.
	abandoned := c.NumAckPending > 0 && c.NumWaiting == 0 && !c.PushBound
	waitedLong := oldest > patience || oldest == 0 && c.NumPending > 0
	return idleTime(c) > patience && (abandoned || waitedLong)
}
