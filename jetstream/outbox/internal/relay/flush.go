package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/outbox/internal/table"
)

// Flush returns nil once every row that was committed before the call is published or
// parked, by this relay or another. Run must have returned.
func (r *Relay) Flush(ctx context.Context) error {
	tallies, err := r.sender.table.Survey(ctx)
	if err != nil {
		return fmt.Errorf("any messages that it has stay in the outbox: %w", err)
	}
	errs := make([]error, len(tallies))
	var flushing sync.WaitGroup
	for i, tally := range tallies {
		if tally.Parked {
			continue
		}
		flushing.Go(func() {
			err := r.sender.flush(ctx, tally.Lane, tally.Last)
			if err != nil {
				errs[i] = fmt.Errorf("messages for %s stay in the outbox, for another replica or the next start: %w", tally.Stream, err)
			}
		})
	}
	flushing.Wait()
	return errors.Join(errs...)
}

// flush ends at the row numbered last, since other replicas may go on writing. It waits
// for a connection or a stream's leader, but not for what takes an operator to mend.
func (s sender) flush(ctx context.Context, lane table.Lane, last int64) error {
	delay := backoff.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}
	var latest error
	for {
		acquired, err := s.withLease(ctx, lane, func() {}, func(t *turn) error {
			_, err := t.drain(ctx, last)
			return err
		})
		hasRows := err != nil
		if err == nil && !acquired {
			hasRows, err = s.hasRows(ctx, lane, last)
		}
		mayPass := errors.Is(err, jetstream.ErrDisconnected) || errors.Is(err, context.DeadlineExceeded)
		switch {
		case err == nil && !hasRows:
			return nil
		case ctx.Err() != nil:
			return errors.Join(ctx.Err(), latest)
		case err != nil && !mayPass:
			return err
		}
		latest = err
		delay.Wait(ctx)
	}
}
