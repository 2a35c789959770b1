// Package outbox commits messages together with a service's own rows in PostgreSQL, and
// publishes them afterwards. So a message is sent if its transaction commits, and only then.
//
//	box, err := outbox.OpenSQL(ctx, db, m, outbox.Config{}) // before m.Start
//
//	tx, err := db.BeginTx(ctx, nil)
//	// … write the order …
//	_, err = OrderPlaced.Publish(ctx, box.In(tx, m.Self()), order)
//	err = tx.Commit()
//
// A relay in each replica publishes the committed messages while the Module runs: at least
// once, always under the same ID, and in order on each stream. With package inbox at the
// receiver, a message's effect happens exactly once.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/internal/pgtable"
	"github.com/jetbind/jetbind/jetstream/outbox/internal/relay"
	"github.com/jetbind/jetbind/jetstream/outbox/internal/table"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

// Config describes an outbox. The zero value works.
type Config struct {
	// Schema and Table are plain names, without quotes. The default is the table
	// "jetbind_outbox" on the search path. A second table has the same name followed by
	// "_lease". Services can share them, since each row has its service's name.
	Schema, Table string
	// Management says whether missing tables are created. The default is
	// [jetstream.Auto], which creates them.
	Management jetstream.ManagementMode
	// Name is the outbox's name in health and metrics. The default is "outbox", so a
	// Module's second outbox needs one.
	Name string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// SQL is a [Box] on database/sql, with any PostgreSQL driver.
type SQL = Box[*sql.Tx]

// Box is an outbox in a PostgreSQL table, for transactions of the type Tx. It is safe for
// concurrent use.
//
// The zero value needs no database and lets handlers be registered, for a plan file.
// Every send through it fails.
type Box[Tx any] struct {
	db     postgres.Database[Tx]
	module *jetstream.Module
	table  *table.Table
	relay  *relay.Relay
}

// OpenSQL is [Open] for database/sql.
func OpenSQL(ctx context.Context, db *sql.DB, m *jetstream.Module, cfg Config) (*SQL, error) {
	return Open(ctx, postgres.FromSQL(db), m, cfg)
}

// Open creates the tables if they are missing and Auto, proves that they fit, and attaches
// the relay to m. It panics once m has been started. The caller keeps db, and closes it
// after m has stopped. A mistake in cfg matches [jetstream.ErrInvalidConfig].
//
// [jetstream.Module.Stop] then publishes what is committed, and returns an error if some
// of that has to stay in the table.
//
// For native pgx, db comes from [github.com/jetbind/jetbind/jetstream/postgres/pgxdb.From].
func Open[Tx any](ctx context.Context, db postgres.Database[Tx], m *jetstream.Module, cfg Config) (*Box[Tx], error) {
	cfg.Table = cmp.Or(cfg.Table, "jetbind_outbox")
	cfg.Management = cmp.Or(cfg.Management, jetstream.Auto)
	cfg.Name = cmp.Or(cfg.Name, "outbox")
	err := cfg.check()
	if db == nil || m == nil {
		err = errors.Join(err, invalid("database or Module", "is nil"))
	}
	if err != nil {
		return nil, err
	}
	t, err := table.Open(ctx, db, cfg.Schema, cfg.Table, m.Name(), cfg.Management)
	if err != nil {
		return nil, err
	}
	r := relay.New(t, m.Forward, cmp.Or(cfg.Logger, slog.Default()).With("service", m.Name(), "task", cfg.Name))
	err = m.Attach(jetstream.Task{Name: cfg.Name, Run: r.Run, Flush: r.Flush, Health: r.Health})
	if err != nil {
		return nil, fmt.Errorf("open the outbox: %w", err)
	}
	return &Box[Tx]{db: db, module: m, table: t, relay: r}, nil
}

// In returns a Target whose messages are written through tx, and are published to the
// given target once tx has committed. That target must be one of the outbox's Module.
//
// Publish, Cancel and [jetstream.Bulk] work on it with all their options, and need neither
// a connection to NATS nor a running Module. A receipt has only the message's ID. The delay
// of [jetstream.After] counts from the write, on the database's clock. A command and a
// recurring schedule are errors.
//
// The Target lasts as long as tx, and like tx it is for one goroutine at a time.
func (box *Box[Tx]) In(tx Tx, target jetstream.Target) jetstream.Target {
	return box.module.Divert(target, func(ctx context.Context, messages []jetstream.Prepared) error {
		transaction, err := box.table.Insert(ctx, box.db.Use(tx), messages)
		if err != nil {
			return fmt.Errorf("write to the outbox: %w", err)
		}
		box.relay.Expect(transaction, messages)
		return nil
	})
}

func (cfg Config) check() error {
	var errs []error
	if cfg.Management != jetstream.Auto && cfg.Management != jetstream.Manual {
		errs = append(errs, invalid("Management", "must be jetstream.Auto or jetstream.Manual, not %q", cfg.Management))
	}
	for _, name := range []struct {
		field, text string
		maxBytes    int
	}{
		{"Schema", cfg.Schema, pgtable.MaxNameBytes},
		{"Table", cfg.Table, pgtable.MaxNameBytes - len(table.LeaseSuffix)},
		{"Name", cfg.Name, pgtable.MaxNameBytes},
	} {
		if !pgtable.IsPlainText(name.text, name.maxBytes) {
			errs = append(errs, invalid(name.field, "must be at most %d bytes of UTF-8, without control characters", name.maxBytes))
		}
	}
	return errors.Join(errs...)
}

func invalid(field, format string, args ...any) error {
	return fmt.Errorf("%w: the outbox's %s %s", jetstream.ErrInvalidConfig, field, fmt.Sprintf(format, args...))
}
