package inbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
)

const (
	patience = time.Minute
	tick     = 10 * time.Millisecond
)

var errDeclined = errors.New("declined")

type payment struct{ ID string }

type message = jetstream.Message[payment]

const paid jetstream.Event[payment] = "paid"

var byID = inbox.PayloadField(func(p payment) string { return p.ID })

func paying(id string) *message { return &message{Subject: "paid", Data: payment{id}} }

var (
	stopPostgres = func() {}
	postgres     = sync.OnceValues(func() (string, error) {
		dsn, stop, err := testbed.StartPostgres()
		if err == nil {
			stopPostgres = stop
		}
		return dsn, err
	})
)

func TestMain(m *testing.M) {
	defer func() { stopPostgres() }()
	m.Run()
}

// database is a schema of the test's own, with a table of effects.
type database struct {
	*sql.DB
	t         *testing.T
	name, dsn string
}

func newDatabase(t *testing.T) database {
	t.Helper()
	testbed.NeedPostgres(t)
	dsn, err := postgres()
	require.NoError(t, err)
	d := database{t: t, name: "test_" + strings.ToLower(rand.Text())}
	d.dsn = dsn + "&search_path=" + d.name + "&application_name=" + d.name
	d.DB = d.connect("")
	d.exec("CREATE SCHEMA " + d.name)
	d.exec("CREATE TABLE effects (id text)")
	return d
}

func (d database) connect(parameters string) *sql.DB {
	db, err := sql.Open("pgx", d.dsn+parameters)
	require.NoError(d.t, err)
	db.SetMaxOpenConns(8)
	d.t.Cleanup(func() { require.NoError(d.t, db.Close()) })
	return db
}

func (d database) exec(statement string, args ...any) {
	d.t.Helper()
	_, err := d.ExecContext(d.t.Context(), statement, args...)
	require.NoError(d.t, err)
}

func (d database) count(from string, args ...any) (n int) {
	d.t.Helper()
	require.NoError(d.t, d.QueryRowContext(d.t.Context(), "SELECT count(*) FROM "+from, args...).Scan(&n))
	return n
}

// effects returns what was committed, in order and joined by spaces.
func (d database) effects() (ids string) {
	d.t.Helper()
	require.NoError(d.t, d.QueryRowContext(d.t.Context(), "SELECT coalesce(string_agg(id, ' ' ORDER BY id), '') FROM effects").Scan(&ids))
	return ids
}

// awaitBlocked returns once n of the test's transactions wait for a lock.
func (d database) awaitBlocked(n int) {
	d.t.Helper()
	require.Eventually(d.t, func() bool {
		return d.count("pg_stat_activity WHERE application_name = $1 AND wait_event_type = 'Lock'", d.name) == n
	}, patience, tick)
}

func (d database) open(cfg inbox.SQLConfig) *inbox.SQL {
	d.t.Helper()
	if cfg.Scope == "" {
		cfg.Scope = "billing"
	}
	box, err := inbox.OpenSQL(d.t.Context(), d.DB, cfg)
	require.NoError(d.t, err)
	return box
}

func book(ctx context.Context, tx *sql.Tx, msg *message) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES ($1)", msg.Data.ID)
	return err
}

func newModule(t *testing.T, cfg jetstream.Config) *jetstream.Module {
	t.Helper()
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	return m
}

// start runs fn on its own goroutine.
func start(fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- fn() }()
	return result
}
