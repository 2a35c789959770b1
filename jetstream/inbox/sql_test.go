package inbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestSQLCommitsOnceThoughTheAckIsLost(t *testing.T) {
	t.Parallel()
	db, server := newDatabase(t), jetstreamtest.NewServer(t)
	m := newModule(t, server.Config("billing"))
	handle := inbox.SQLHandler(db.open(inbox.SQLConfig{}), inbox.StreamSequence, book)
	paid.Handle(m, func(ctx context.Context, msg *message) error {
		if err := handle(ctx, msg); err != nil || msg.Attempt > 1 {
			return err
		}
		return errDeclined
	})
	server.Start(m)
	for _, id := range []string{"a", "b"} {
		_, err := paid.Publish(t.Context(), m.Target("billing"), payment{id})
		require.NoError(t, err)
	}
	server.WaitDrained(m)
	assert.Equal(t, "a b", db.effects())
	assert.Empty(t, server.DeadLetters(m))
}

func TestSQLHoldsALoneMessageWhileNoTransactionCanBegin(t *testing.T) {
	t.Parallel()
	db, server := newDatabase(t), jetstreamtest.NewServer(t)
	cfg := server.Config("billing")
	cfg.Events.OutageLimit = new(time.Hour)
	m := newModule(t, cfg)
	handle := inbox.SQLHandler(db.open(inbox.SQLConfig{}), inbox.StreamSequence, book)
	var calls atomic.Int64
	paid.Handle(m, func(ctx context.Context, msg *message) error {
		calls.Add(1)
		return handle(ctx, msg)
	}, jetstream.WithTimeout(100*time.Millisecond))
	server.Start(m)
	db.SetMaxOpenConns(1)
	onlyConnection, err := db.Conn(t.Context())
	require.NoError(t, err)

	_, err = paid.Publish(t.Context(), m.Target("billing"), payment{"a"})
	require.NoError(t, err)
	const attempts = 5
	require.Eventually(t, func() bool { return calls.Load() > attempts }, time.Minute, 10*time.Millisecond)
	require.NoError(t, onlyConnection.Close())
	server.WaitDrained(m)
	assert.Equal(t, "a", db.effects())
	assert.Empty(t, server.DeadLetters(m))
}

func TestSQLKeepsNeitherKeyNorWritesOfAFailure(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*sql.Tx, context.CancelFunc) error{
		"error":    func(*sql.Tx, context.CancelFunc) error { return errDeclined },
		"verdict":  func(*sql.Tx, context.CancelFunc) error { return jetstream.Drop("unwanted") },
		"panic":    func(*sql.Tx, context.CancelFunc) error { panic(errDeclined) },
		"rollback": func(tx *sql.Tx, _ context.CancelFunc) error { return tx.Rollback() },
		"timeout":  func(_ *sql.Tx, cancel context.CancelFunc) error { cancel(); return nil },
		"ignored error": func(tx *sql.Tx, _ context.CancelFunc) error {
			_, _ = tx.Exec("SELECT 1/0")
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t)
			db.SetMaxOpenConns(1) // a transaction that is left open would hang the rest
			box := db.open(inbox.SQLConfig{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			failing := inbox.SQLHandler(box, byID, func(ctx context.Context, tx *sql.Tx, msg *message) error {
				require.NoError(t, book(ctx, tx, msg))
				return fail(tx, cancel)
			})
			if name == "panic" {
				require.PanicsWithValue(t, errDeclined, func() { _ = failing(ctx, paying("a")) })
			} else {
				require.Error(t, failing(ctx, paying("a")))
			}
			assert.Empty(t, db.effects())
			require.NoError(t, inbox.SQLHandler(box, byID, book)(t.Context(), paying("a")))
			assert.Equal(t, "a", db.effects())
		})
	}
}

func TestSQLReplicasRacingOnOneKey(t *testing.T) {
	t.Parallel()
	for _, isolation := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
		for _, outcome := range []error{nil, errDeclined} {
			t.Run(fmt.Sprint(isolation, "/", outcome), func(t *testing.T) {
				t.Parallel()
				db, cfg := newDatabase(t), inbox.SQLConfig{Isolation: isolation}
				inside, finish := make(chan string, 1), make(chan error)
				slow := inbox.SQLHandler(db.open(cfg), byID, func(ctx context.Context, tx *sql.Tx, msg *message) error {
					var level string
					assert.NoError(t, tx.QueryRowContext(ctx, "SHOW transaction_isolation").Scan(&level))
					assert.NoError(t, book(ctx, tx, msg))
					inside <- level
					return <-finish
				})
				rival := inbox.SQLHandler(db.open(cfg), byID, book)

				first := start(func() error { return slow(t.Context(), paying("a")) })
				assert.Equal(t, strings.ToLower(isolation.String()), <-inside)
				second := start(func() error { return rival(t.Context(), paying("a")) })
				db.awaitBlocked(1)
				finish <- outcome
				assert.Equal(t, outcome, <-first)
				err := <-second
				if err != nil && isolation != sql.LevelReadCommitted {
					assert.ErrorContains(t, err, "40001")
					err = rival(t.Context(), paying("a"))
				}
				require.NoError(t, err)
				assert.Equal(t, "a", db.effects())
			})
		}
	}
}

func TestSQLServicesShareATableForOneBroadcast(t *testing.T) {
	t.Parallel()
	const announced jetstream.Broadcast[payment] = "announced"
	db, server := newDatabase(t), jetstreamtest.NewServer(t)
	var modules []*jetstream.Module
	for _, service := range []string{"billing", "audit"} {
		m := newModule(t, server.Config(service))
		announced.Handle(m, inbox.SQLHandler(db.open(inbox.SQLConfig{Scope: service}), byID, book))
		server.Start(m)
		modules = append(modules, m)
	}
	for range 3 {
		_, err := announced.Publish(t.Context(), modules[0].Target("billing"), payment{"a"})
		require.NoError(t, err)
	}
	for _, m := range modules {
		server.WaitDrained(m)
	}
	assert.Equal(t, "a a", db.effects())
}

func TestSQLTakesAnyKey(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	var long string // random, so that the server cannot compress it
	for range 1000 {
		long += rand.Text()
	}
	keys := []string{"a", "a\x00", "a\x00b", "\xff", "a,b", "'); --", long + "1", long + "2"}
	var handled []string
	handle := inbox.SQLHandler(db.open(inbox.SQLConfig{}), byID, func(_ context.Context, _ *sql.Tx, msg *message) error {
		handled = append(handled, msg.Data.ID)
		return nil
	})
	for range 2 {
		for _, key := range keys {
			require.NoError(t, handle(t.Context(), paying(key)))
		}
	}
	assert.Equal(t, keys, handled)
	assert.Equal(t, 1, db.count("jetbind_inbox WHERE scope = 'billing' AND digest = sha256('payload_field paid a')"))
}

func TestSQLNamesAreText(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec(`CREATE SCHEMA "` + db.name + ` ""B"""`)
	for i, table := range []string{`x"; DROP TABLE effects; --`, "Mixed.Case", "select", "100%s $1 ?", `é\`} {
		cfg := inbox.SQLConfig{Scope: "it's", Schema: db.name + ` "B"`, Table: table}
		for range 2 {
			require.NoError(t, inbox.SQLHandler(db.open(cfg), byID, book)(t.Context(), paying("a")))
		}
		assert.Equal(t, i+1, db.count("effects"))
		assert.Equal(t, 1, db.count("pg_tables WHERE schemaname = $1 AND tablename = $2", cfg.Schema, table))
	}
}

func TestSQLExpiresOnlyItsOwnOldKeys(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	handle := func(scope string, ids ...string) {
		handler := inbox.SQLHandler(db.open(inbox.SQLConfig{Scope: scope, Retention: time.Hour}), byID, book)
		for _, id := range ids {
			require.NoError(t, handler(t.Context(), paying(id)))
		}
	}
	handle("billing", "old")
	handle("audit", "other")
	db.exec("UPDATE jetbind_inbox SET recorded_at = recorded_at - interval '11 minutes'")
	handle("billing", "recent")
	db.exec("UPDATE jetbind_inbox SET recorded_at = recorded_at - interval '50 minutes'")

	handle("billing", "new", "old", "recent")
	assert.Equal(t, "new old old other recent", db.effects())
	assert.Equal(t, 1, db.count("jetbind_inbox WHERE scope = 'audit'"))
}

func TestSQLReplicasCreateTheTableAtOnce(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	var boots []<-chan error
	for range 8 {
		boots = append(boots, start(func() error {
			_, err := inbox.OpenSQL(t.Context(), db.DB, inbox.SQLConfig{Scope: "billing"})
			return err
		}))
	}
	for _, boot := range boots {
		assert.NoError(t, <-boot)
	}
	assert.Equal(t, 2, db.count("pg_indexes WHERE schemaname = $1", db.name))
}

func TestSQLManualTable(t *testing.T) {
	t.Parallel()
	db, cfg := newDatabase(t), inbox.SQLConfig{Scope: "billing", Management: jetstream.Manual}
	_, err := inbox.OpenSQL(t.Context(), db.DB, cfg)
	require.ErrorContains(t, err, "does not exist")
	assert.Equal(t, 1, db.count("pg_tables WHERE schemaname = $1", db.name))

	_, fix, _ := strings.Cut(err.Error(), "create it with: ")
	db.exec(fix)
	db.exec(fmt.Sprintf("CREATE ROLE %[1]s; GRANT USAGE ON SCHEMA %[1]s TO %[1]s; GRANT INSERT ON effects TO %[1]s", db.name))
	restricted := db.connect("&role=" + db.name)
	for _, privilege := range []string{"SELECT", "INSERT", "UPDATE", "DELETE"} {
		_, err = inbox.OpenSQL(t.Context(), restricted, cfg)
		require.ErrorContains(t, err, "permission denied")
		db.exec("GRANT " + privilege + " ON jetbind_inbox TO " + db.name)
	}
	box, err := inbox.OpenSQL(t.Context(), restricted, cfg)
	require.NoError(t, err)
	require.NoError(t, inbox.SQLHandler(box, byID, book)(t.Context(), paying("a")))
	assert.Equal(t, "a", db.effects())
}

func TestSQLRefusesATableThatWouldLetDuplicatesIn(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec("CREATE TABLE jetbind_inbox (scope text, digest bytea, recorded_at timestamptz)")
	_, err := inbox.OpenSQL(t.Context(), db.DB, inbox.SQLConfig{Scope: "billing"})
	assert.ErrorContains(t, err, "PRIMARY KEY (scope, digest)")
}

func TestSQLConfigMistakes(t *testing.T) {
	t.Parallel()
	_, err := inbox.OpenSQL(t.Context(), nil, inbox.SQLConfig{
		Schema: "a\x00", Table: strings.Repeat("t", 64), Management: "own", Retention: 30,
	})
	require.ErrorIs(t, err, jetstream.ErrInvalidConfig)
	for _, field := range []string{"database", "Scope", "Schema", "Table", "Management", "Retention"} {
		assert.ErrorContains(t, err, "the inbox's "+field)
	}

	m := newModule(t, jetstream.Config{Name: "billing", Servers: []string{"nats://127.0.0.1:4222"}})
	paid.Handle(m, inbox.SQLHandler(nil, byID, book))
	_, err = m.Plan()
	assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)
}
