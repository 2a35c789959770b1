package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/jetstream"
)

// Parked is a committed message that cannot be published, such as one that is too large
// for its stream. It stays in the table and holds up no other, until [Box.Retry] or
// [Box.Discard] is called for it.
type Parked struct {
	// Row is its number in the table.
	Row       int64
	Message   jetstream.Prepared
	CreatedAt time.Time
	// Reason is the error that its publish met.
	Reason string
}

// Parked returns up to limit of the service's parked messages, oldest first. after is 0
// for the first of them, and the last Row of one page for the next.
func (box *Box[Tx]) Parked(ctx context.Context, after int64, limit int) ([]Parked, error) {
	rows, err := box.table.Parked(ctx, after, limit)
	if err != nil {
		return nil, fmt.Errorf("list the outbox's parked messages: %w", err)
	}
	parked := make([]Parked, len(rows))
	for i, row := range rows {
		parked[i] = Parked{Row: row.ID, Message: row.Message, CreatedAt: row.CreatedAt, Reason: row.Reason}
	}
	return parked, nil
}

// Retry gives parked messages back to the relay, and returns how many of the rows were
// parked. They keep their IDs, and are stored after those that have passed them meanwhile.
func (box *Box[Tx]) Retry(ctx context.Context, rows ...int64) (int, error) {
	count, err := box.table.Unpark(ctx, rows)
	if err != nil {
		return 0, fmt.Errorf("retry the outbox's parked messages: %w", err)
	}
	return count, nil
}

// Discard deletes parked messages for good, and returns how many of the rows were parked.
// It leaves any other row alone.
func (box *Box[Tx]) Discard(ctx context.Context, rows ...int64) (int, error) {
	count, err := box.table.Discard(ctx, rows)
	if err != nil {
		return 0, fmt.Errorf("discard the outbox's parked messages: %w", err)
	}
	return count, nil
}
