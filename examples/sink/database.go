package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
)

// database gets each payment exactly once, though its table has no unique key.
type database struct {
	*sql.DB
	handler func(context.Context, *jetstream.Batch[payment]) error
}

func openDatabase(ctx context.Context, dsn string) (*database, error) {
	db, err := sql.Open("pgx", dsn)
	if err != nil {
		return nil, err
	}
	_, err = db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS example_payments (id text, cents bigint)`)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	box, err := inbox.OpenSQL(ctx, db, inbox.SQLConfig{Scope: "archive"})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	byID := inbox.PayloadField(func(p payment) string { return p.ID })
	return &database{db, inbox.SQLBatchHandler(box, byID, insert)}, nil
}

func insert(ctx context.Context, tx *sql.Tx, batch *jetstream.Batch[payment]) error {
	var ids []string
	var cents []int
	for _, msg := range batch.Messages {
		ids, cents = append(ids, msg.Data.ID), append(cents, msg.Data.Cents)
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO example_payments SELECT * FROM unnest($1::text[], $2::bigint[])`, ids, cents)
	return err
}

func (d *database) write(ctx context.Context, batch *jetstream.Batch[payment]) error {
	return d.handler(ctx, batch)
}

func (d *database) report(ctx context.Context) (string, error) {
	var rows int
	err := d.QueryRowContext(ctx, `SELECT count(*) FROM example_payments`).Scan(&rows)
	return fmt.Sprint(rows, " payments in the table example_payments"), err
}
