package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/internal/pgtable"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

// These statements are a stored format, which docs/formats.md describes. A change that
// an older relay would misread needs a new value of format.
const (
	format = 1

	// The key is the only index, and has each lane's rows together and in order.
	createMessages = `CREATE TABLE {messages} (
    id            bigint GENERATED ALWAYS AS IDENTITY,
    format        smallint NOT NULL,
    service       text NOT NULL,
    connection    text NOT NULL,
    stream        text NOT NULL,
    subject       text NOT NULL,
    header        bytea NOT NULL,
    data          bytea NOT NULL,
    holder        text NOT NULL DEFAULT '',
    holder_prefix text NOT NULL DEFAULT '',
    due_at        timestamptz,
    cancels       boolean NOT NULL DEFAULT false,
    created_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    parked        boolean NOT NULL DEFAULT false,
    reason        text NOT NULL DEFAULT '',
    PRIMARY KEY (service, parked, connection, stream, id)
)`

	// A lease is worthless after a crash, so its writes need not wait for the disk.
	createLeases = `CREATE UNLOGGED TABLE {leases} (
    service    text NOT NULL,
    connection text NOT NULL,
    stream     text NOT NULL,
    relay      text NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (service, connection, stream)
)`
)

// LeaseSuffix ends the name of the table of leases.
const LeaseSuffix = "_lease"

// Open creates the tables if they are missing and Auto, and proves that they fit.
func Open[Tx any](ctx context.Context, db postgres.Database[Tx], schema, name, service string, mode jetstream.ManagementMode) (*Table, error) {
	messages, leases := pgtable.Name(schema, name), pgtable.Name(schema, name+LeaseSuffix)
	t := newTable(db, messages, leases, service)
	err := pgtable.Ensure(ctx, db, mode, messages, t.sql(createMessages))
	if err != nil {
		return nil, fmt.Errorf("open the outbox's table %s: %w", messages, err)
	}
	err = pgtable.Ensure(ctx, db, mode, leases, t.sql(createLeases))
	if err != nil {
		return nil, fmt.Errorf("open the outbox's table %s: %w", leases, err)
	}
	err = t.checkStatements(ctx)
	if err != nil {
		return nil, fmt.Errorf("open the outbox's table %s: %w; the outbox needs PostgreSQL 13, and SELECT, INSERT, UPDATE and DELETE on tables made with: %s; %s",
			messages, err, t.sql(createMessages), t.sql(createLeases))
	}
	err = t.checkNumbering(ctx)
	if err != nil {
		return nil, fmt.Errorf("open the outbox's table %s: %w", messages, err)
	}
	return t, nil
}

// checkStatements changes nothing, but needs every column, key and privilege.
func (t *Table) checkStatements(ctx context.Context) error {
	_, err := t.Insert(ctx, t.db, nil)
	if err != nil {
		return err
	}
	for _, statement := range []string{
		`UPDATE {messages} SET parked = true, reason = '' WHERE false AND created_at IS NULL AND id = 0`,
		`DELETE FROM {messages} WHERE false`,
		`INSERT INTO {leases} (service, connection, stream, relay, expires_at) SELECT '', '', '', '', now() WHERE false
			ON CONFLICT (service, connection, stream) DO UPDATE SET relay = excluded.relay`,
	} {
		err = t.db.Query(ctx, t.sql(statement), nil, nil)
		if err != nil {
			return err
		}
	}
	return nil
}

// checkNumbering makes sure that a row which is written later gets a higher number.
// A sequence with a cache gives each session a range of its own, which breaks that.
func (t *Table) checkNumbering(ctx context.Context) error {
	const statement = `SELECT seqcache = 1 AND seqincrement > 0 AND NOT seqcycle FROM pg_sequence
		WHERE seqrelid = pg_get_serial_sequence($1, 'id')::regclass`
	var rises bool
	err := t.db.Query(ctx, statement, []any{t.name}, pgtable.Into(&rises))
	if err == nil && !rises {
		return errors.New("its messages could go out of order; the column id must be an identity with CACHE 1, a positive INCREMENT and NO CYCLE")
	}
	return err
}
