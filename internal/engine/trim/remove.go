package trim

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/link"
)

const (
	// freshness is how long after the last reading of the stream a removal may begin.
	freshness = 2 * time.Second
	// sweepWidth is how many messages are read and deleted at once.
	sweepWidth = 16
)

var (
	errStale     = errors.New("the server answers so slowly that its consumers may have changed since they were read")
	errSlowSweep = errors.New("it allows schedules, so its messages are deleted one by one, and that has fallen behind")
)

// remove takes out the messages from first up to, but not including, start. It
// reports false if it ran out of time, and left some for the next pass.
//
// The server has no conditional purge, so everything is read once more just
// before, and a request that fails is never repeated.
func (t *trimmer) remove(ctx context.Context, first, start uint64) (finished bool, err error) {
	decided := t.claims
	err = t.readClaims(ctx)
	if err != nil {
		return false, err
	}
	deadline := time.Now().Add(freshness)
	latest, err := t.api.Stream(ctx, t.Stream)
	if err != nil {
		return false, fmt.Errorf("read the stream: %w", err)
	}
	err = confirm(decided, t.stream, t.claims, latest)
	if err != nil {
		return false, err
	}
	if time.Now().After(deadline) {
		return false, errStale
	}
	if latest.Config.AllowMsgSchedules {
		return t.sweep(ctx, first, start, deadline)
	}
	err = t.api.Call(ctx, "STREAM.PURGE."+t.Stream, map[string]uint64{"seq": start}, nil)
	if err != nil {
		return false, fmt.Errorf("purge it: %w", err)
	}
	return true, nil
}

// sweep deletes one message at a time, so as to leave the holders: the stored
// messages that make the server fire a schedule. Only a header marks a holder.
//
// A purge by subject would be quicker, but it also moves consumers forward. Older
// servers move a consumer with several filters past messages that it never got.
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
		err = group.Wait()
		if err != nil {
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
	case m.Time.After(t.stream.TimeStamp): // The stream was recreated and filled since it was read.
		return errChanged
	case m.Header[natsjs.ScheduleHeader] != nil:
		return nil
	}
	refusal := t.api.Call(ctx, "STREAM.MSG.DELETE."+t.Stream, map[string]any{"seq": sequence, "no_erase": true}, nil)
	if link.Code(refusal) == 0 {
		return refusal
	}
	// Another replica may have deleted it first. Servers report that with several
	// different errors, so look whether the message is gone.
	m, err = t.api.Get(ctx, t.Stream, link.Query{Sequence: sequence})
	if err == nil && m == nil {
		return nil
	}
	return refusal
}
