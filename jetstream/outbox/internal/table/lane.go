package table

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jetbind/jetbind/jetstream/internal/pgtable"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

// Listing has the first rows of a lane as they were at one moment: their numbers in
// rising order, and the bytes of each.
type Listing struct {
	IDs   []int64
	Sizes []int64
}

// List returns up to limit rows from the start of a lane, and none with a number above last.
func (t *Table) List(ctx context.Context, lane Lane, last int64, limit int) (l Listing, err error) {
	const statement = `SELECT id, (octet_length(header) + octet_length(data))::bigint FROM {messages}
		WHERE {lane} AND NOT parked AND id <= $4 ORDER BY id LIMIT $5`
	var id, size int64
	into := []any{&id, &size}
	err = t.queryLane(ctx, lane, statement, func(row postgres.Row) error {
		err := row.Scan(into...)
		l.IDs = append(l.IDs, id)
		l.Sizes = append(l.Sizes, size)
		return err
	}, last, limit)
	return l, err
}

// Read returns the rows with the given numbers, which must rise, as far as they still exist.
func (t *Table) Read(ctx context.Context, lane Lane, ids []int64) ([]Row, error) {
	const statement = `SELECT ` + rowColumns + ` FROM {messages} WHERE {lane} AND NOT parked AND id BETWEEN $4 AND $5 ORDER BY id`
	rows := make([]Row, 0, len(ids))
	scanner := newRowScanner()
	err := t.queryLane(ctx, lane, statement, func(from postgres.Row) error {
		row, err := scanner.scan(from)
		// A row that was committed after the listing must wait for the next one, since
		// its transaction may also have written a row before this range.
		_, isListed := slices.BinarySearch(ids, row.ID)
		if isListed {
			row.Message.Connection = lane.Connection
			row.Message.Stream = lane.Stream
			rows = append(rows, row)
		}
		return err
	}, ids[0], ids[len(ids)-1])
	return rows, err
}

// Delete removes the rows, whose numbers must rise.
func (t *Table) Delete(ctx context.Context, lane Lane, rows []Row) error {
	const inRange = `DELETE FROM {messages} WHERE {lane} AND NOT parked AND id BETWEEN $4 AND $5`
	if len(rows) == 0 {
		return nil
	}
	first, last := rows[0].ID, rows[len(rows)-1].ID
	if last-first+1 == int64(len(rows)) {
		return t.queryLane(ctx, lane, inRange, nil, first, last)
	}
	// A gap may hold a row that has been committed since. The range still keeps the
	// statement cheap, whatever the planner believes of the table's size.
	ids := make([]int64, len(rows))
	for i := range rows {
		ids[i] = rows[i].ID
	}
	return t.queryLane(ctx, lane, inRange+` AND id = ANY ($6::bigint[])`, nil, first, last, array(ids))
}

// Park takes a row out of its lane, and keeps it with the reason.
func (t *Table) Park(ctx context.Context, lane Lane, id int64, reason error) error {
	const statement = `UPDATE {messages} SET parked = true, reason = $5 WHERE {lane} AND NOT parked AND id = $4`
	text := strings.ReplaceAll(strings.ToValidUTF8(reason.Error(), "?"), "\x00", "?")
	return t.queryLane(ctx, lane, statement, nil, id, text)
}

// Acquire gives the lane's lease to the relay for a term, unless another relay has it.
// A lease that ends too far in the future is from before the clock was set back.
func (t *Table) Acquire(ctx context.Context, lane Lane, relay string, term time.Duration) (acquired bool, err error) {
	const statement = `WITH
		taken AS (UPDATE {leases} SET relay = $4, expires_at = clock_timestamp() + make_interval(secs => $5)
			WHERE {lane} AND (relay = $4 OR expires_at NOT BETWEEN clock_timestamp() AND clock_timestamp() + 2 * make_interval(secs => $5))
			RETURNING 1),
		created AS (INSERT INTO {leases} (service, connection, stream, relay, expires_at)
			VALUES ($1, $2, $3, $4, clock_timestamp() + make_interval(secs => $5)) ON CONFLICT DO NOTHING
			RETURNING 1)
		SELECT EXISTS (SELECT FROM taken) OR EXISTS (SELECT FROM created)`
	err = t.queryLane(ctx, lane, statement, pgtable.Into(&acquired), relay, term.Seconds())
	return acquired, err
}

// Renew extends a lease, unless another relay has had it in the meantime.
func (t *Table) Renew(ctx context.Context, lane Lane, relay string, term time.Duration) (renewed bool, err error) {
	const statement = `UPDATE {leases} SET expires_at = clock_timestamp() + make_interval(secs => $5) WHERE {lane} AND relay = $4 RETURNING true`
	err = t.queryLane(ctx, lane, statement, pgtable.Into(&renewed), relay, term.Seconds())
	return renewed, err
}

// Release ends a lease, if the relay still has it.
func (t *Table) Release(ctx context.Context, lane Lane, relay string) error {
	return t.queryLane(ctx, lane, `UPDATE {leases} SET expires_at = '-infinity' WHERE {lane} AND relay = $4`, nil, relay)
}
