// Package postgres is what the inbox and the outbox need of a PostgreSQL driver.
//
// A service that uses database/sql need not import it. One that uses pgx gets its
// [Database] from package [github.com/jetbind/jetbind/jetstream/postgres/pgxdb].
// For another way to reach PostgreSQL, implement [Database].
package postgres

import (
	"context"
	"database/sql"
)

// Database is a pool of connections whose transactions have the type Tx. Its Query runs
// a statement in a transaction of its own. It is safe for concurrent use.
type Database[Tx any] interface {
	Querier
	// Begin starts a transaction, or fails if the driver does not have that level.
	Begin(ctx context.Context, level sql.IsolationLevel) (Tx, error)
	// Use returns the means to work with a transaction, whoever began it.
	Use(tx Tx) Transaction
}

// Querier runs statements.
type Querier interface {
	// Query runs a statement, and calls each for every row of its result. each is nil if
	// the rows are of no interest. The arguments are strings and numbers.
	Query(ctx context.Context, statement string, args []any, each func(Row) error) error
}

// Transaction is an open transaction. Rollback may be called after it has ended.
type Transaction interface {
	Querier
	Commit(ctx context.Context) error
	Rollback(ctx context.Context) error
}

// Row is one row of a result.
type Row interface {
	Scan(into ...any) error
}
