package trim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/link"
)

const (
	// freshness is how long a confirmed reading may be acted on.
	freshness = 2 * time.Second
	// sweepWidth is how many messages are read and deleted at once.
	sweepWidth = 16

	scheduleHeader = "Nats-Schedule"
)

var (
	errStale     = errors.New("the server answers too slowly for a reading to be trusted")
	errSlowSweep = errors.New("it allows schedules, so its messages are deleted one by one, and that has fallen behind")
)

// remove takes out the messages from first up to, but not including, start. It
// reports false if it ran out of time, and left some for the next pass.
//
// The server has no conditional purge, so everything is read once more just
// before, and a request that fails is never repeated.
func (t *trimmer) remove(ctx context.Context, first, start uint64) (finished bool, err error) {
	decided := t.claims
	if err := t.readClaims(ctx); err != nil {
		return false, err
	}
	deadline := time.Now().Add(freshness)
	latest, err := t.api.Stream(ctx, t.Stream)
	if err != nil {
		return false, fmt.Errorf("read the stream: %w", err)
	}
	if err := confirm(decided, t.stream, t.claims, latest); err != nil {
		return false, err
	}
	if time.Now().After(deadline) {
		return false, errStale
	}
	if latest.Config.AllowMsgSchedules {
		return t.sweep(ctx, first, start, deadline)
	}
	if err := t.api.Call(ctx, "STREAM.PURGE."+t.Stream, map[string]uint64{"seq": start}, nil); err != nil {
		return false, fmt.Errorf("purge it: %w", err)
	}
	return true, nil
}

// sweep deletes one message at a time, and leaves the holders of schedules, which
// only their header gives away.
//
// A purge by subject would be quicker, but it also moves consumers forward, and
// older servers move one with several filters past messages that it was never sent.
func (t *trimmer) sweep(ctx context.Context, first, start uint64, deadline time.Time) (finished bool, err error) {
	for t.swept = first; t.swept < start; {
		if time.Now().After(deadline) {
			t.obstacle = errSlowSweep
			return false, nil
		}
		next, err := t.api.Get(ctx, t.Stream, link.Query{Sequence: t.swept, Next: ">"})
		if err != nil {
			return false, fmt.Errorf("read its messages: %w", err)
		}
		if next == nil {
			t.swept = start
			break
		}
		end := min(next.Sequence+sweepWidth, start)
		var group errgroup.Group
		for sequence := next.Sequence; sequence < end; sequence++ {
			group.Go(func() error { return t.deleteUnlessHolder(ctx, sequence) })
		}
		if err := group.Wait(); err != nil {
			return false, fmt.Errorf("delete its messages: %w", err)
		}
		t.swept = end
	}
	return true, nil
}

func (t *trimmer) deleteUnlessHolder(ctx context.Context, sequence uint64) error {
	m, err := t.api.Get(ctx, t.Stream, link.Query{Sequence: sequence})
	switch {
	case err != nil || m == nil:
		return err
	case m.Time.After(t.stream.TimeStamp): // the stream was recreated and filled since
		return errChanged
	case m.Header[scheduleHeader] != nil:
		return nil
	}
	refusal := t.api.Call(ctx, "STREAM.MSG.DELETE."+t.Stream, map[string]any{"seq": sequence, "no_erase": true}, nil)
	if link.Code(refusal) == 0 {
		return refusal
	}
	// Another replica may have been quicker, which servers report in several ways.
	m, err = t.api.Get(ctx, t.Stream, link.Query{Sequence: sequence})
	if err == nil && m == nil {
		return nil
	}
	return refusal
}
