package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jetbind/jetbind/jetstream"
)

// maxNameBytes is where PostgreSQL would silently cut a name.
const maxNameBytes = 63

// In each statement %[1]s is the table. Digests are sent as one text, since
// drivers differ in how they send an array.
const (
	createTable = `CREATE TABLE %[1]s (scope text NOT NULL, digest bytea NOT NULL, recorded_at timestamptz NOT NULL, PRIMARY KEY (scope, digest))`
	createIndex = `CREATE INDEX ON %[1]s (scope, recorded_at)`

	recordKeys = `INSERT INTO %[1]s (scope, digest, recorded_at)
		SELECT $1::text, decode(d, 'hex'), now() FROM unnest(string_to_array($2, ',')) AS d
		ON CONFLICT (scope, digest) DO NOTHING RETURNING encode(digest, 'hex')`

	// expireKeys skips locked rows, so that it can take no part in a deadlock.
	expireKeys = `DELETE FROM %[1]s WHERE scope = $1 AND digest = ANY (ARRAY(
		SELECT digest FROM %[1]s WHERE scope = $1 AND recorded_at < now() - make_interval(secs => $2)
		ORDER BY recorded_at LIMIT $3 FOR UPDATE SKIP LOCKED))`
)

// table is one scope's part of an inbox's table.
type table struct {
	name      string // quoted
	scope     string
	retention time.Duration
}

func newTable(cfg SQLConfig) table {
	name := quote(cmp.Or(cfg.Table, "jetbind_inbox"))
	if cfg.Schema != "" {
		name = quote(cfg.Schema) + "." + name
	}
	return table{name: name, scope: cfg.Scope, retention: cmp.Or(cfg.Retention, defaultRetention)}
}

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func (t table) statement(format string) string { return fmt.Sprintf(format, t.name) }

func (t table) open(ctx context.Context, db *sql.DB, mode jetstream.ManagementMode) error {
	exists, err := t.exists(ctx, db)
	switch {
	case err != nil:
		return err
	case !exists && mode == jetstream.Manual:
		return fmt.Errorf("it does not exist, and is Manual; create it with: %s; %s", t.statement(createTable), t.statement(createIndex))
	case !exists:
		err = t.create(ctx, db)
		if err != nil {
			// When replicas boot at once, all but one fail because the table now exists.
			exists, _ = t.exists(ctx, db)
			if !exists {
				return fmt.Errorf("create it: %w", err)
			}
		}
	}
	// With no keys these change nothing, but need every column, index and privilege.
	_, err = t.record(ctx, db, nil)
	if err == nil {
		err = t.expire(ctx, db, 0)
	}
	if err != nil {
		return fmt.Errorf("%w; the inbox needs SELECT, INSERT, UPDATE and DELETE on a table made with: %s", err, t.statement(createTable))
	}
	return nil
}

func (t table) exists(ctx context.Context, db *sql.DB) (exists bool, err error) {
	err = db.QueryRowContext(ctx, `SELECT to_regclass($1) IS NOT NULL`, t.name).Scan(&exists)
	return exists, err
}

func (t table) create(ctx context.Context, db *sql.DB) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, format := range []string{createTable, createIndex} {
		_, err := tx.ExecContext(ctx, t.statement(format))
		if err != nil {
			return err
		}
	}
	return tx.Commit()
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// record inserts the digests and returns those that were not there. It waits for
// any transaction that has inserted one of them; all take them in one order, so
// that two batches cannot wait for each other.
func (t table) record(ctx context.Context, q querier, digests []string) (map[string]bool, error) {
	rows, err := q.QueryContext(ctx, t.statement(recordKeys), t.scope, strings.Join(slices.Sorted(slices.Values(digests)), ","))
	if err != nil {
		return nil, err
	}
	fresh := make(map[string]bool, len(digests))
	for rows.Next() {
		var digest string
		err := rows.Scan(&digest)
		if err != nil {
			return nil, errors.Join(err, rows.Close())
		}
		fresh[digest] = true
	}
	return fresh, rows.Err()
}

func (t table) expire(ctx context.Context, db *sql.DB, limit int) error {
	_, err := db.ExecContext(ctx, t.statement(expireKeys), t.scope, t.retention.Seconds(), limit)
	return err
}
