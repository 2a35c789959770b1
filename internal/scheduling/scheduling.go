// Package scheduling keeps schedules on the server.
//
// A holder is a stored message from which the server makes deliveries: one for a
// delayed message, or one at each tick of a recurring schedule. Each holder has a
// subject of its own, so publishing to that subject again replaces it.
//
// Senders write holders through a [Scheduler] or a [Store]. The receiving service
// looks after them: a [Reconciler] keeps those that are declared in code, a [Watcher]
// revives those that the server has given up on, and [Ticks] passes over the ticks
// that need no handling.
package scheduling

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	headerWhen      = "Nats-Schedule"
	headerTarget    = "Nats-Schedule-Target"
	headerZone      = "Nats-Schedule-Time-Zone"
	headerTickTTL   = "Nats-Schedule-TTL"
	headerRollup    = "Nats-Rollup"
	headerExpected  = "Nats-Expected-Last-Subject-Sequence"
	headerScheduler = "Nats-Scheduler"
	headerNext      = "Nats-Schedule-Next"
	headerPattern   = "x-schedule-pattern"
	headerHash      = "x-schedule-hash"

	// The server passes these three on from a holder to its ticks.

	// headerKeep says which of a schedule's waiting ticks are handled.
	headerKeep = "x-schedule-keep"
	// headerWallClock names the zone of a schedule whose times of day tick once each.
	headerWallClock = "x-schedule-wall-clock"
	// headerStandsIn marks a stand-in: a holder that fires once, to make up for a tick
	// that the server leaves out. It names the holder of that tick's schedule.
	headerStandsIn = "x-schedule-stands-in"

	keepNewest = "newest"
	keepAll    = "all" // until their TTL, if they have one

	// atPrefix starts a schedule that fires once.
	atPrefix = "@at "
	// forever is the only TTL that outlives a stream's max_age.
	forever = "never"
	// cancelToken ends the subject of cancellations.
	cancelToken = "_cancel"

	codeRollupRefused = 10111
	// codeNoHolder refuses to purge a subject whose message is not a schedule.
	codeNoHolder = 10212
)

// ErrRefused means that a stream could not be trusted to keep a schedule.
var ErrRefused = errors.New("the stream cannot hold the schedule")

// Cancel ends the schedule on a subject, if there is one. It does so by a publish, since
// a service may not purge a stream that it does not own. prefix starts the subjects of
// all the stream's holders.
func Cancel(ctx context.Context, api link.API, prefix, subject string) error {
	return Explain(cancel(ctx, api, prefix, subject, nil), subject)
}

// cancel has the server purge the holder, by a message on a subject that all cancellations
// share. A message that replaced the holder and then expired would not do: on a server
// that catches up it can expire before it has replaced anything, and the holder comes back.
func cancel(ctx context.Context, api link.API, prefix, subject string, conditions nats.Header) error {
	// With an ID, a repeated try cannot end a schedule that was set in between.
	header := nats.Header{headerScheduler: {subject}, headerNext: {"purge"}, wire.TTL: {"1s"}, wire.MsgID: {nuid.Next()}}
	maps.Copy(header, conditions)
	request := &nats.Msg{Subject: prefix + cancelToken, Header: header}
	_, err := api.Publish(ctx, request)
	lacksTTLs := link.Code(err) == link.CodeTTLDisabled
	if lacksTTLs {
		header.Del(wire.TTL)
		_, err = api.Publish(ctx, request)
	}
	if link.Code(err) == codeNoHolder {
		return nil
	}
	if err == nil && lacksTTLs {
		// The requests do not expire, so one message replaces them all. It must be another
		// message, or 2.12 skips the purge. If it fails, the next cancellation does it.
		_, _ = api.PublishOnce(ctx, &nats.Msg{Subject: request.Subject, Header: nats.Header{headerRollup: {"sub"}}})
	}
	return err
}

// Explain marks the errors that say that the stream is not set up for schedules.
func Explain(err error, subject string) error {
	code := link.Code(err)
	switch {
	case code == link.CodeSchedulesDisabled, code == link.CodeTTLDisabled:
		return fmt.Errorf("%w: %w", ErrRefused, err)
	case code == codeRollupRefused, errors.Is(err, link.ErrNoStream):
		return fmt.Errorf("%w: it needs allow_msg_schedules, and to carry %s: %w", ErrRefused, subject, err)
	}
	return err
}

// read repeats a request through reconnects and elections, as a publish does.
func read[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := link.WithDefaultTimeout(ctx)
	defer cancel()
	delay := backoff.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	for {
		// A stream without a leader does not answer, so one try must not take all the time.
		try, cancel := context.WithTimeout(ctx, link.AckTimeout)
		answer, err := request(try)
		cancel()
		if !link.IsTransient(err) && !errors.Is(err, context.DeadlineExceeded) {
			return answer, err
		}
		hasTime := delay.Wait(ctx)
		if !hasTime {
			return answer, err
		}
	}
}
