// Package pgxdb lets the inbox and the outbox work on native pgx, with a [pgx.Tx] as
// their transaction:
//
//	in, err := inbox.Open(ctx, pgxdb.From(pool), inbox.SQLConfig{Scope: "billing"})
//	out, err := outbox.Open(ctx, pgxdb.From(pool), m, outbox.Config{})
//
// It is the only package of the library that links pgx.
package pgxdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/jetbind/jetbind/jetstream/postgres"
)

// From returns pool as a [postgres.Database]. It returns nil for nil.
func From(pool *pgxpool.Pool) postgres.Database[pgx.Tx] {
	if pool == nil {
		return nil
	}
	return database{pool}
}

var levels = map[sql.IsolationLevel]pgx.TxIsoLevel{
	sql.LevelDefault:         "",
	sql.LevelReadUncommitted: pgx.ReadUncommitted,
	sql.LevelReadCommitted:   pgx.ReadCommitted,
	sql.LevelRepeatableRead:  pgx.RepeatableRead,
	sql.LevelSnapshot:        pgx.RepeatableRead,
	sql.LevelSerializable:    pgx.Serializable,
}

type database struct{ pool *pgxpool.Pool }

func (d database) Query(ctx context.Context, statement string, args []any, each func(postgres.Row) error) error {
	rows, err := d.pool.Query(ctx, statement, args...)
	if err != nil {
		return err
	}
	return read(rows, each)
}

func (d database) Begin(ctx context.Context, level sql.IsolationLevel) (pgx.Tx, error) {
	name, exists := levels[level]
	if !exists {
		return nil, fmt.Errorf("PostgreSQL has no isolation level %v", level)
	}
	return d.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: name})
}

func (database) Use(tx pgx.Tx) postgres.Transaction { return transaction{tx} }

type transaction struct{ tx pgx.Tx }

func (t transaction) Query(ctx context.Context, statement string, args []any, each func(postgres.Row) error) error {
	if t.tx == nil {
		return errors.New("the transaction is nil")
	}
	rows, err := t.tx.Query(ctx, statement, args...)
	if err != nil {
		return err
	}
	return read(rows, each)
}

func (t transaction) Commit(ctx context.Context) error { return t.tx.Commit(ctx) }

func (t transaction) Rollback(ctx context.Context) error { return t.tx.Rollback(ctx) }

func read(rows pgx.Rows, each func(postgres.Row) error) error {
	defer rows.Close()
	for rows.Next() {
		if each == nil {
			continue
		}
		err := each(rows)
		if err != nil {
			return err
		}
	}
	return rows.Err()
}
