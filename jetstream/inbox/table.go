package inbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jetbind/jetbind/jetstream/internal/pgtable"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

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
	name := pgtable.Name(cfg.Schema, cmp.Or(cfg.Table, "jetbind_inbox"))
	return table{name: name, scope: cfg.Scope, retention: cmp.Or(cfg.Retention, defaultRetention)}
}

func (t table) statement(format string) string { return fmt.Sprintf(format, t.name) }

// check runs the statements with no keys. They then change nothing, but need every
// column, index and privilege.
func (t table) check(ctx context.Context, db postgres.Querier) error {
	_, err := t.record(ctx, db, nil)
	if err == nil {
		err = t.expire(ctx, db, 0)
	}
	if err != nil {
		return fmt.Errorf("%w; the inbox needs SELECT, INSERT, UPDATE and DELETE on a table made with: %s", err, t.statement(createTable))
	}
	return nil
}

// record inserts the digests and returns those that were not there. It waits for
// any transaction that has inserted one of them; all take them in one order, so
// that two batches cannot wait for each other.
func (t table) record(ctx context.Context, q postgres.Querier, digests []string) (map[string]bool, error) {
	sorted := strings.Join(slices.Sorted(slices.Values(digests)), ",")
	fresh := make(map[string]bool, len(digests))
	err := q.Query(ctx, t.statement(recordKeys), []any{t.scope, sorted}, func(row postgres.Row) error {
		var digest string
		err := row.Scan(&digest)
		fresh[digest] = true
		return err
	})
	return fresh, err
}

func (t table) expire(ctx context.Context, db postgres.Querier, limit int) error {
	return db.Query(ctx, t.statement(expireKeys), []any{t.scope, t.retention.Seconds(), limit}, nil)
}
