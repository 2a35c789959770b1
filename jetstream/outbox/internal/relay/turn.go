package relay

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/outbox/internal/table"
)

const (
	// leaseTerm is how long the other relays wait for one that has died or frozen.
	leaseTerm = 5 * time.Second
	// A lease is renewed when it is older than renewAfter, and nothing is sent once it
	// is older than sendUntil.
	renewAfter = time.Second
	sendUntil  = leaseTerm - time.Second

	// A page is the rows that are read at once. It has at least one.
	pageRows  = 2000
	pageBytes = 4 << 20

	// maxListed bounds a listing. Each one steps over the rows that are deleted and not
	// yet vacuumed, so a long backlog is listed many pages at a time.
	maxListed = 128_000
)

var errLeaseLost = errors.New("another relay has taken over")

// turn is one relay's time with a lane's lease.
type turn struct {
	sender
	lane  table.Lane
	moved func()
	// renewedAt is from before the database set the lease's end, so it errs on the safe side.
	renewedAt time.Time
}

// drain sends the lane's rows with numbers up to last, and reports whether there were any.
func (t *turn) drain(ctx context.Context, last int64) (hadRows bool, err error) {
	// The first listing is short, as it is wasted if the stream still takes nothing.
	for limit := pageRows; ; limit = min(8*limit, maxListed) {
		listing, err := t.table.List(ctx, t.lane, last, limit)
		if err != nil {
			return hadRows, fmt.Errorf("list the rows: %w", err)
		}
		hadRows = hadRows || len(listing.IDs) > 0
		err = t.sendListed(ctx, listing)
		if err != nil || len(listing.IDs) < limit {
			return hadRows, err
		}
	}
}

// page is the outcome of one read.
type page struct {
	rows []table.Row
	err  error
}

// sendListed reads each page while it sends the one before.
func (t *turn) sendListed(ctx context.Context, listing table.Listing) error {
	pages := make(chan page)
	var isOver atomic.Bool
	go func() {
		defer close(pages)
		for start := 0; start < len(listing.IDs) && !isOver.Load(); {
			end := start + pageLength(listing.Sizes[start:])
			rows, err := t.table.Read(ctx, t.lane, listing.IDs[start:end])
			pages <- page{rows, err}
			start = end
		}
	}()
	// After a failure it lets the last read end, since cancelling one costs its connection.
	var err error
	for p := range pages {
		if err == nil {
			err = t.sendPage(ctx, p)
		}
		isOver.Store(err != nil)
	}
	return err
}

func (t *turn) sendPage(ctx context.Context, p page) error {
	if p.err != nil {
		return fmt.Errorf("read the rows: %w", p.err)
	}
	for rows := p.rows; len(rows) > 0; {
		settled, err := t.settle(ctx, rows)
		if settled > 0 {
			t.moved()
		}
		if err != nil {
			return err
		}
		rows = rows[settled:]
	}
	return nil
}

// pageLength returns how many rows of these sizes make a page.
func pageLength(sizes []int64) int {
	var bytes int64
	for i, size := range sizes {
		bytes += size
		if i == pageRows || i > 0 && bytes > pageBytes {
			return i
		}
	}
	return len(sizes)
}

// settle takes rows out of the lane, from the first on, and returns how many. Each is
// either confirmed and deleted, or parked.
func (t *turn) settle(ctx context.Context, rows []table.Row) (settled int, err error) {
	err = t.renew(ctx)
	if err != nil {
		return 0, err
	}
	unreadable := rows[0].Unreadable
	switch {
	case errors.Is(unreadable, table.ErrNewerFormat):
		return 0, unreadable
	case unreadable != nil:
		return t.park(ctx, rows[0], unreadable)
	}

	leased, cancel := context.WithDeadline(ctx, t.renewedAt.Add(sendUntil))
	defer cancel()
	sent, refusal := t.forward(leased, sendable(rows))
	parting, cancel := outlast(ctx)
	defer cancel()
	err = t.table.Delete(parting, t.lane, rows[:sent])
	switch {
	case err != nil:
		return 0, fmt.Errorf("delete the rows that were published: %w", err)
	case errors.Is(refusal, jetstream.ErrRejected):
		parked, err := t.park(ctx, rows[sent], refusal)
		return sent + parked, err
	case sent > 0 && leased.Err() != nil:
		return sent, ctx.Err() // It is slow, not stuck, and goes on with a renewed lease.
	}
	return sent, refusal
}

// sendable returns the messages of the first rows that can go together.
//
// Two rows for one schedule cannot. After a crash both would be sent again, and the
// server might take the earlier and drop the later as a duplicate, which undoes it.
func sendable(rows []table.Row) []jetstream.Prepared {
	messages := make([]jetstream.Prepared, 0, len(rows))
	holders := map[string]bool{}
	for _, row := range rows {
		if row.Unreadable != nil || holders[row.Message.Holder] {
			break
		}
		if row.Message.Holder != "" {
			holders[row.Message.Holder] = true
		}
		messages = append(messages, row.Message)
	}
	return messages
}

func (t *turn) park(ctx context.Context, row table.Row, reason error) (parked int, err error) {
	err = t.table.Park(ctx, t.lane, row.ID, reason)
	if err != nil {
		return 0, fmt.Errorf("park row %d: %w", row.ID, err)
	}
	t.log.Error("parked a message that cannot be published; retry or discard it", "row", row.ID, "subject", row.Message.Subject, "error", reason)
	return 1, nil
}

// renew fails if another relay has had the lane since the last renewal. The rows in
// memory may then have been sent long ago.
func (t *turn) renew(ctx context.Context) error {
	now := time.Now()
	if now.Sub(t.renewedAt) < renewAfter {
		return nil
	}
	renewed, err := t.table.Renew(ctx, t.lane, t.relay, leaseTerm)
	if err != nil {
		return fmt.Errorf("renew the lease: %w", err)
	}
	if !renewed {
		return errLeaseLost
	}
	t.renewedAt = now
	return nil
}
