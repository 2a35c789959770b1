package postgres

import (
	"context"
	"database/sql"
	"errors"
)

// FromSQL returns db, with any PostgreSQL driver, as a [Database]. It returns nil for nil.
func FromSQL(db *sql.DB) Database[*sql.Tx] {
	if db == nil {
		return nil
	}
	return sqlDatabase{db}
}

type sqlDatabase struct{ db *sql.DB }

func (d sqlDatabase) Query(ctx context.Context, statement string, args []any, each func(Row) error) error {
	return query(ctx, d.db, statement, args, each)
}

func (d sqlDatabase) Begin(ctx context.Context, level sql.IsolationLevel) (*sql.Tx, error) {
	return d.db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
}

func (sqlDatabase) Use(tx *sql.Tx) Transaction { return sqlTransaction{tx} }

type sqlTransaction struct{ tx *sql.Tx }

func (t sqlTransaction) Query(ctx context.Context, statement string, args []any, each func(Row) error) error {
	if t.tx == nil {
		return errors.New("the transaction is nil")
	}
	return query(ctx, t.tx, statement, args, each)
}

func (t sqlTransaction) Commit(context.Context) error { return t.tx.Commit() }

func (t sqlTransaction) Rollback(context.Context) error { return t.tx.Rollback() }

// sqlQuerier is a pool or a transaction.
type sqlQuerier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func query(ctx context.Context, q sqlQuerier, statement string, args []any, each func(Row) error) error {
	if each == nil {
		_, err := q.ExecContext(ctx, statement, args...)
		return err
	}
	rows, err := q.QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		err = each(rows)
		if err != nil {
			return err
		}
	}
	return rows.Err()
}
