package vitals

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

// width is how many consumers are examined at once.
const width = 8

// readConsumers reads the consumers that are to be judged.
func (e *examination) readConsumers(ctx context.Context) {
	state := e.report.Stream.State
	switch {
	case e.Survey:
		e.listConsumers(ctx)
	case state.Msgs > 0 && len(e.Consumers) > 0:
		e.readOwn(ctx)
		e.complete = len(e.known) == state.Consumers
	}
}

// readOwn asks for each of the named consumers, which needs no right to list them.
func (e *examination) readOwn(ctx context.Context) {
	infos, errs := make([]*natsjs.ConsumerInfo, len(e.Consumers)), make([]error, len(e.Consumers))
	var group errgroup.Group
	group.SetLimit(width)
	for i, name := range e.Consumers {
		group.Go(func() error {
			infos[i], errs[i] = e.api.Consumer(ctx, e.Stream, name)
			return nil
		})
	}
	_ = group.Wait()
	for i, name := range e.Consumers {
		if errs[i] == nil {
			e.known = append(e.known, infos[i])
		} else {
			e.couldNotRead("consumer "+name, errs[i])
		}
	}
}

// listConsumers asks for all the stream's consumers, unless that was done already.
// It reports whether all are known.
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

// checkConsumers looks for work that does not move, or that nears max_age.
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
	err := group.Wait()
	if err != nil {
		e.couldNotRead("the waiting messages", err)
	}
	slices.SortFunc(consumers, func(a, b Consumer) int { return cmp.Compare(a.Name, b.Name) })
	e.report.Consumers = consumers

	maxAge := e.report.Stream.Config.MaxAge
	for _, c := range consumers {
		if c.Stalled {
			e.add(Stalled, "%d messages in stream %s wait for consumer %s, which has neither been sent one nor settled one for %v",
				unhandled(c.ConsumerInfo), e.Stream, c.Name, idleTime(c.ConsumerInfo).Round(time.Second))
			if slices.Contains(e.Consumers, c.Name) {
				e.report.Problems[len(e.report.Problems)-1].Consumer = c.Name
			}
		}
		// Only a survey needs this. A running service's loops measure it themselves.
		if e.Survey && maxAge > 0 && c.OldestWaiting >= maxAge/4*3 {
			e.add(MaxAge, "a message has waited %v for consumer %s, and stream %s deletes it unhandled at its max_age of %v",
				c.OldestWaiting.Round(time.Second), c.Name, e.Stream, maxAge)
		}
	}
}

// oldestWaiting returns the age of the consumer's first undelivered message. That
// takes reading the whole message, so it returns 0 when the age does not matter.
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

// isStalled reports whether work waits for a consumer that has long done nothing.
// oldest is the age of the oldest waiting message, or 0 if that is unknown.
func isStalled(c *natsjs.ConsumerInfo, oldest, patience time.Duration) bool {
	// A message in flight may only be waiting out a retry delay, so it counts as
	// abandoned only if nobody is asking for messages.
	abandoned := c.NumAckPending > 0 && c.NumWaiting == 0 && !c.PushBound
	waitedLong := oldest > patience || oldest == 0 && c.NumPending > 0
	return idleTime(c) > patience && (abandoned || waitedLong)
}

// idleTime is how long a consumer has neither delivered nor had an ack.
func idleTime(c *natsjs.ConsumerInfo) time.Duration {
	idle := c.TimeStamp.Sub(c.Created)
	for _, last := range []*time.Time{c.Delivered.Last, c.AckFloor.Last} {
		if last != nil {
			idle = min(idle, c.TimeStamp.Sub(*last))
		}
	}
	return idle
}
