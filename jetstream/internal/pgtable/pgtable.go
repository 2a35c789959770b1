// Package pgtable names and creates the tables of the inbox and the outbox.
package pgtable

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

// MaxNameBytes is where PostgreSQL would silently cut a name.
const MaxNameBytes = 63

// IsPlainText reports whether text is fit to be a name: short enough, valid UTF-8, and
// without control characters.
func IsPlainText(text string, maxBytes int) bool {
	return len(text) <= maxBytes && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// Name returns a table's name as a statement has it. schema may be empty.
func Name(schema, table string) string {
	if schema == "" {
		return quote(table)
	}
	return quote(schema) + "." + quote(table)
}

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Ensure runs the statements that create a table, if it is missing and Auto. If it is
// missing and Manual, the error has the statements.
func Ensure[Tx any](ctx context.Context, db postgres.Database[Tx], mode jetstream.ManagementMode, name string, statements ...string) error {
	found, err := exists(ctx, db, name)
	switch {
	case err != nil || found:
		return err
	case mode == jetstream.Manual:
		return fmt.Errorf("it does not exist, and is Manual; create it with: %s", strings.Join(statements, "; "))
	}
	err = create(ctx, db, statements)
	if err == nil {
		return nil
	}
	// When replicas boot at once, all but one fail because the table now exists.
	found, _ = exists(ctx, db, name)
	if found {
		return nil
	}
	return fmt.Errorf("create it: %w", err)
}

func exists(ctx context.Context, db postgres.Querier, name string) (found bool, err error) {
	err = db.Query(ctx, `SELECT to_regclass($1) IS NOT NULL`, []any{name}, Into(&found))
	return found, err
}

func create[Tx any](ctx context.Context, db postgres.Database[Tx], statements []string) error {
	begun, err := db.Begin(ctx, sql.LevelDefault)
	if err != nil {
		return err
	}
	tx := db.Use(begun)
	defer func() { _ = tx.Rollback(ctx) }()
	for _, statement := range statements {
		err = tx.Query(ctx, statement, nil, nil)
		if err != nil {
			return err
		}
	}
	return tx.Commit(ctx)
}

// Into returns the last argument of a Query whose result has at most one row.
func Into(values ...any) func(postgres.Row) error {
	return func(row postgres.Row) error { return row.Scan(values...) }
}
