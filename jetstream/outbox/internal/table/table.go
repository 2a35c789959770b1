// Package table has the outbox's stored format, and every statement that it runs.
//
// Each statement stands alone and leaves nothing behind in its session, so all work
// through a pooler in transaction mode.
package table

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/internal/pgtable"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

// queryTimeout keeps a connection that has gone silent from stopping the relay for good.
const queryTimeout = 30 * time.Second

// Table is one service's part of an outbox's tables. It is safe for concurrent use.
type Table struct {
	db      postgres.Querier
	name    string // quoted
	service string
	names   *strings.Replacer
}

// Lane is the rows that are bound for one stream. They leave in order, and do not wait
// for those of another lane.
type Lane struct{ Connection, Stream string }

// LaneOf returns the lane of a message.
func LaneOf(message jetstream.Prepared) Lane { return Lane{message.Connection, message.Stream} }

func newTable(db postgres.Querier, messages, leases, service string) *Table {
	return &Table{db: db, name: messages, service: service, names: strings.NewReplacer(
		"{messages}", messages,
		"{leases}", leases,
		"{lane}", "service = $1 AND connection = $2 AND stream = $3",
	)}
}

func (t *Table) sql(statement string) string { return t.names.Replace(statement) }

// query runs a statement whose first argument is the service.
func (t *Table) query(ctx context.Context, statement string, each func(postgres.Row) error, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return t.db.Query(ctx, t.sql(statement), append([]any{t.service}, args...), each)
}

// queryLane runs a statement whose first three arguments are those of {lane}.
func (t *Table) queryLane(ctx context.Context, lane Lane, statement string, each func(postgres.Row) error, args ...any) error {
	return t.query(ctx, statement, each, append([]any{lane.Connection, lane.Stream}, args...)...)
}

// array writes numbers as PostgreSQL reads an array, since drivers differ in how they send one.
func array(numbers []int64) string {
	text := []byte{'{'}
	for i, n := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, n, 10)
	}
	return string(append(text, '}'))
}

// insert takes its rows as JSON, so that it is the same statement for any number of them.
const insert = `WITH written AS (
	INSERT INTO {messages} (format, service, connection, stream, subject, header, data, holder, holder_prefix, cancels, due_at)
	SELECT format, $1::text, connection, stream, subject, decode(header, 'base64'), decode(coalesce(data, ''), 'base64'), holder, holder_prefix, cancels,
		coalesce(at, clock_timestamp() + delay_us * interval '1 microsecond')
	FROM ROWS FROM (json_to_recordset($2::text::json) AS (format smallint, connection text, stream text, subject text,
		header text, data text, holder text, holder_prefix text, cancels boolean, at timestamptz, delay_us bigint)) WITH ORDINALITY
	ORDER BY ordinality)
SELECT pg_current_xact_id()::text::bigint`

// Insert writes the messages through tx, and returns the ID of that transaction.
func (t *Table) Insert(ctx context.Context, tx postgres.Querier, messages []jetstream.Prepared) (transaction int64, err error) {
	rows := make([]newRow, len(messages))
	for i, message := range messages {
		rows[i] = newRowOf(message)
	}
	encoded, err := json.Marshal(rows)
	if err != nil {
		return 0, err
	}
	err = tx.Query(ctx, t.sql(insert), []any{t.service, string(encoded)}, pgtable.Into(&transaction))
	return transaction, err
}

// Ended returns those of the transactions that have committed or rolled back.
func (t *Table) Ended(ctx context.Context, transactions []int64) (ended []int64, err error) {
	const statement = `SELECT id FROM unnest($1::bigint[]) AS id WHERE pg_visible_in_snapshot(id::text::xid8, pg_current_snapshot())`
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err = t.db.Query(ctx, statement, []any{array(transactions)}, func(row postgres.Row) error {
		var id int64
		err := row.Scan(&id)
		ended = append(ended, id)
		return err
	})
	return ended, err
}

// Tally sums up the rows of one lane that are parked, or those that are not.
type Tally struct {
	Lane
	Parked bool
	Rows   int64
	// Last is the highest row number, and Oldest the age of the oldest row.
	Last   int64
	Oldest time.Duration
}

// Survey counts the service's rows. It reads them all.
func (t *Table) Survey(ctx context.Context) (tallies []Tally, err error) {
	const statement = `SELECT connection, stream, parked, count(*), max(id), extract(epoch FROM clock_timestamp() - min(created_at))::float8
		FROM {messages} WHERE service = $1 GROUP BY parked, connection, stream`
	err = t.query(ctx, statement, func(row postgres.Row) error {
		var tally Tally
		var seconds float64
		err := row.Scan(&tally.Connection, &tally.Stream, &tally.Parked, &tally.Rows, &tally.Last, &seconds)
		tally.Oldest = time.Duration(max(seconds, 0) * float64(time.Second))
		tallies = append(tallies, tally)
		return err
	})
	return tallies, err
}
