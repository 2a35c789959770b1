package table

import (
	"context"
	"time"

	"github.com/jetbind/jetbind/jetstream/internal/pgtable"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

// ParkedRow is a row that waits for an operator.
type ParkedRow struct {
	Row
	CreatedAt time.Time
	Reason    string
}

// Parked returns up to limit parked rows with numbers above after, lowest first.
func (t *Table) Parked(ctx context.Context, after int64, limit int) (rows []ParkedRow, err error) {
	const statement = `SELECT ` + rowColumns + `, connection, stream, created_at, reason FROM {messages}
		WHERE service = $1 AND parked AND id > $2 ORDER BY id LIMIT $3`
	var lane Lane
	var parked ParkedRow
	scanner := newRowScanner(&lane.Connection, &lane.Stream, &parked.CreatedAt, &parked.Reason)
	err = t.query(ctx, statement, func(from postgres.Row) error {
		row, err := scanner.scan(from)
		parked.Row = row
		parked.Message.Connection = lane.Connection
		parked.Message.Stream = lane.Stream
		rows = append(rows, parked)
		return err
	}, after, limit)
	return rows, err
}

// Unpark puts parked rows back in their lanes, and returns how many there were.
func (t *Table) Unpark(ctx context.Context, ids []int64) (count int, err error) {
	const statement = `WITH changed AS (
		UPDATE {messages} SET parked = false, reason = '' WHERE service = $1 AND parked AND id = ANY ($2::bigint[]) RETURNING 1)
		SELECT count(*) FROM changed`
	err = t.query(ctx, statement, pgtable.Into(&count), array(ids))
	return count, err
}

// Discard deletes parked rows, and returns how many there were.
func (t *Table) Discard(ctx context.Context, ids []int64) (count int, err error) {
	const statement = `WITH changed AS (DELETE FROM {messages} WHERE service = $1 AND parked AND id = ANY ($2::bigint[]) RETURNING 1)
		SELECT count(*) FROM changed`
	err = t.query(ctx, statement, pgtable.Into(&count), array(ids))
	return count, err
}
