package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/internal/pgtable"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

const (
	// A sweep deletes expired keys. One is due after sweepKeys new keys, or at the
	// first message after sweepInterval.
	sweepKeys     = 1000
	sweepInterval = time.Minute
	sweepTimeout  = 5 * time.Second
)

// SQLConfig describes an inbox in PostgreSQL. Only Scope is required.
type SQLConfig struct {
	// Scope keeps these keys apart from others in the table. Give the replicas of
	// a service one scope, and each service its own.
	Scope string
	// Schema and Table are plain names, without quotes. The default is the table
	// "jetbind_inbox" on the search path.
	Schema, Table string
	// Management says whether a missing table is created. The default is
	// [jetstream.Auto], which creates it.
	Management jetstream.ManagementMode
	// Retention is how long a key is kept, at least. The default is 30 days.
	Retention time.Duration
	// Isolation is that of the handlers' transactions. Any level that the driver
	// supports is safe, and [Open] refuses the others.
	Isolation sql.IsolationLevel
	// Logger defaults to [slog.Default]. Duplicates are logged at debug level.
	Logger *slog.Logger
}

// SQL is a [Box] on database/sql, with any PostgreSQL driver.
type SQL = Box[*sql.Tx]

// Box is an inbox in a PostgreSQL table, whose handlers get a transaction of the type
// Tx. A key is committed with the handler's writes or not at all, so those happen
// exactly once.
//
// It is safe for concurrent use and runs nothing in the background: the handlers
// delete expired keys as they record new ones.
//
// The zero value needs no database and lets handlers be registered, for a plan
// file. They must not run.
type Box[Tx any] struct {
	db        postgres.Database[Tx]
	table     table
	isolation sql.IsolationLevel
	log       *slog.Logger

	mu      sync.Mutex
	unswept int // keys recorded since the last sweep
	sweptAt time.Time
}

// OpenSQL is [Open] for database/sql.
func OpenSQL(ctx context.Context, db *sql.DB, cfg SQLConfig) (*SQL, error) {
	return Open(ctx, postgres.FromSQL(db), cfg)
}

// Open creates the table if it is missing and Auto, and proves that it fits. The
// caller keeps db and closes it. A mistake in cfg matches [jetstream.ErrInvalidConfig].
//
// For native pgx, db comes from [github.com/jetbind/jetbind/jetstream/postgres/pgxdb.From].
func Open[Tx any](ctx context.Context, db postgres.Database[Tx], cfg SQLConfig) (*Box[Tx], error) {
	cfg.Management = cmp.Or(cfg.Management, jetstream.Auto)
	err := errors.Join(checkScope(cfg.Scope), checkManagement(cfg.Management), checkDuration("Retention", cfg.Retention),
		checkText("Schema", cfg.Schema, pgtable.MaxNameBytes), checkText("Table", cfg.Table, pgtable.MaxNameBytes))
	if db == nil {
		err = errors.Join(err, invalid("database", "is nil"))
	}
	if err != nil {
		return nil, err
	}
	box := &Box[Tx]{db: db, table: newTable(cfg), isolation: cfg.Isolation, log: cmp.Or(cfg.Logger, slog.Default()).With("inbox", cfg.Scope)}
	err = pgtable.Ensure(ctx, db, cfg.Management, box.table.name, box.table.statement(createTable), box.table.statement(createIndex))
	if err == nil {
		err = box.table.check(ctx, db)
	}
	if err != nil {
		return nil, fmt.Errorf("open the inbox's table %s: %w", box.table.name, err)
	}
	err = box.proveIsolation(ctx)
	if err != nil {
		return nil, err
	}
	return box, nil
}

// proveIsolation begins a transaction as every handler will. Drivers differ in the
// levels that they take, so only trying one can tell.
func (box *Box[Tx]) proveIsolation(ctx context.Context) error {
	tx, refusal := box.db.Begin(ctx, box.isolation)
	if refusal == nil {
		return box.db.Use(tx).Rollback(ctx)
	}
	tx, err := box.db.Begin(ctx, sql.LevelDefault)
	if err != nil { // The default level fails too, so the level is not the cause.
		return fmt.Errorf("begin the inbox's transaction: %w", err)
	}
	_ = box.db.Use(tx).Rollback(ctx)
	return invalid("Isolation", "is %v, which the driver refuses (%v); use sql.LevelReadCommitted, sql.LevelRepeatableRead or sql.LevelSerializable", box.isolation, refusal)
}

// SQLHandler returns a handler that runs fn in a transaction with the message's
// key, and commits if fn returns nil. An error, a verdict or a panic rolls both
// back. A message whose key is recorded is acked without fn; one whose key is
// being handled waits for that to end.
//
// fn must not end the transaction. What it does outside it may still repeat.
// If an argument is nil, so is the handler, which Handle reports as a mistake.
func SQLHandler[T, Tx any](box *Box[Tx], key Key[T], fn func(context.Context, Tx, *jetstream.Message[T]) error) func(context.Context, *jetstream.Message[T]) error {
	if box == nil || key == nil || fn == nil {
		return nil
	}
	return func(ctx context.Context, msg *jetstream.Message[T]) error {
		digest, err := key.digest(msg)
		if err != nil {
			return err
		}
		return box.transact(ctx, []string{digest}, func(tx Tx, fresh map[string]bool) error {
			if !fresh[digest] {
				logDuplicate(ctx, box.log, msg)
				return nil
			}
			return fn(ctx, tx, msg)
		})
	}
}

// transact records the digests, tells fn which are new, and commits if it succeeds.
func (box *Box[Tx]) transact(ctx context.Context, digests []string, fn func(tx Tx, fresh map[string]bool) error) error {
	begun, err := box.db.Begin(ctx, box.isolation)
	if err != nil {
		return jetstream.Outage(fmt.Errorf("begin the inbox's transaction: %w", err))
	}
	tx := box.db.Use(begun)
	defer func() { _ = tx.Rollback(ctx) }()
	fresh, err := box.table.record(ctx, tx, digests)
	if err != nil {
		return fmt.Errorf("record keys in %s: %w", box.table.name, err)
	}
	err = fn(begun, fresh)
	if err != nil {
		return err
	}
	err = tx.Commit(ctx)
	if err != nil {
		return fmt.Errorf("commit the inbox's transaction: %w", err)
	}
	box.sweep(ctx, len(fresh))
	return nil
}

// sweep deletes expired keys if that is due. It may delete twice as many as were
// recorded, so that it keeps up with any load and catches up after a burst.
func (box *Box[Tx]) sweep(ctx context.Context, recorded int) {
	box.mu.Lock()
	box.unswept += recorded
	limit := 2 * max(box.unswept, sweepKeys)
	due := box.unswept >= sweepKeys || time.Since(box.sweptAt) >= min(sweepInterval, box.table.retention)
	if due {
		box.unswept = 0
		box.sweptAt = time.Now()
	}
	box.mu.Unlock()
	if !due {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	err := box.table.expire(ctx, box.db, limit)
	if err != nil {
		box.log.Warn("expired keys were not deleted; a later message will try again", "table", box.table.name, "error", err)
	}
}

func logDuplicate[T any](ctx context.Context, log *slog.Logger, msg *jetstream.Message[T]) {
	if log.Enabled(ctx, slog.LevelDebug) {
		log.DebugContext(ctx, "skipped a duplicate", "subject", msg.Subject, "stream", msg.Stream, "sequence", msg.Sequence)
	}
}
