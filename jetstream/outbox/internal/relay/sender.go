package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/jetbind/jetbind/jetstream/outbox/internal/table"
)

const (
	// A relay keeps a lane's lease for linger after its last row, and meanwhile looks
	// for new rows at each lingerPoll. So under load one replica sends for all, and the
	// lease does not change hands with each commit.
	linger     = 50 * time.Millisecond
	lingerPoll = 10 * time.Millisecond

	// everyRow is the highest number that a row can have.
	everyRow = math.MaxInt64
)

// sender is what it takes to send a lane's rows.
type sender struct {
	table   *table.Table
	forward Forward
	// relay is the name under which leases are held.
	relay string
	log   *slog.Logger
}

// serve sends the lane's rows until it is empty. It returns nil at once if another
// relay has the lease. moved is called whenever rows have left the lane.
func (s sender) serve(ctx context.Context, lane table.Lane, woken <-chan struct{}, moved func()) error {
	for {
		acquired, err := s.withLease(ctx, lane, moved, func(t *turn) error { return t.drainAndLinger(ctx, woken) })
		if err != nil || !acquired {
			return err
		}
		// A relay that found the lease taken has left its rows to this one.
		hasRows, err := s.hasRows(ctx, lane, everyRow)
		if err != nil || !hasRows {
			return err
		}
	}
}

// withLease does the work if it can get the lane's lease. A lease that is lost on the
// way counts as one that it did not get.
func (s sender) withLease(ctx context.Context, lane table.Lane, moved func(), work func(*turn) error) (acquired bool, err error) {
	t := &turn{sender: s, lane: lane, moved: moved, renewedAt: time.Now()}
	// A lease that is taken just as the relay stops must still be given back.
	parting, cancel := outlast(ctx)
	defer cancel()
	acquired, err = s.table.Acquire(parting, lane, s.relay, leaseTerm)
	if err != nil {
		return false, fmt.Errorf("take the lease: %w", err)
	}
	if !acquired {
		return false, nil
	}
	err = work(t)
	if errors.Is(err, errLeaseLost) {
		return false, nil
	}
	parting, cancel = outlast(ctx)
	defer cancel()
	_ = s.table.Release(parting, lane, s.relay) // If this fails, the lease runs out by itself.
	return true, err
}

func (s sender) hasRows(ctx context.Context, lane table.Lane, last int64) (bool, error) {
	listing, err := s.table.List(ctx, lane, last, 1)
	if err != nil {
		return false, fmt.Errorf("list the rows: %w", err)
	}
	return len(listing.IDs) > 0, nil
}

func (t *turn) drainAndLinger(ctx context.Context, woken <-chan struct{}) error {
	var busyAt time.Time
	for {
		hadRows, err := t.drain(ctx, everyRow)
		if hadRows {
			busyAt = time.Now()
		}
		if err != nil || time.Since(busyAt) > linger {
			return err
		}
		select {
		case <-woken:
		case <-time.After(lingerPoll):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// partingTime is how long a relay that is told to stop may take to note what it has done.
const partingTime = 100 * time.Millisecond

// outlast returns a context that ends partingTime after ctx does.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	parting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(partingTime, cancel) })
	return parting, func() {
		stop()
		cancel()
	}
}
