package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/outbox"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

var long = flag.Bool("long", false, "let every lease of a killed relay run out by itself, and crash the servers for more rounds")

// roles are what the test binary can play as a child process, by the value of roleVariable.
var roles = map[string]func(){}

const roleVariable = "JETBIND_OUTBOX_ROLE"

var (
	stopPostgres   = func() {}
	sharedPostgres = sync.OnceValues(func() (*testbed.PostgresServer, error) {
		server, err := testbed.NewPostgres()
		if err == nil {
			stopPostgres = server.Stop
		}
		return server, err
	})
)

func TestMain(m *testing.M) {
	testbed.ServeIfChild()
	play := roles[os.Getenv(roleVariable)]
	if play != nil {
		play()
		return
	}
	testbed.RunManyAtOnce()
	defer func() { stopPostgres() }()
	m.Run()
}

// note is the tests' message. Padding gives it a size.
type note struct {
	N       int
	Padding string `json:",omitempty"`
}

const (
	placed  jetstream.Topic[note] = "orders.placed"
	charged jetstream.Topic[note] = "payments.charged"
)

// shop is a NATS server, and a schema of the test's own in PostgreSQL.
type shop struct {
	*e2e.World
	db          *sql.DB
	server      *testbed.PostgresServer
	schema, dsn string
}

func newShop(t *testing.T, natsConfig ...string) *shop {
	t.Helper()
	testbed.NeedPostgres(t)
	return newShopOn(e2e.NewWorld(t, natsConfig...))
}

func newShopOn(w *e2e.World) *shop {
	w.T.Helper()
	testbed.NeedPostgres(w.T)
	server, err := sharedPostgres()
	require.NoError(w.T, err)
	s := &shop{World: w, server: server, schema: "test_" + strings.ToLower(rand.Text())}
	s.dsn = server.DSN() + "&search_path=" + s.schema
	s.db = connect(w.T, s.dsn)
	s.exec("CREATE SCHEMA " + s.schema)
	return s
}

func connect(t *testing.T, dsn string) *sql.DB {
	db, err := sql.Open("pgx", dsn)
	require.NoError(t, err)
	db.SetMaxOpenConns(5)
	db.SetMaxIdleConns(5)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func (s *shop) exec(statement string, args ...any) {
	s.T.Helper()
	_, err := s.db.ExecContext(s.T.Context(), statement, args...)
	require.NoError(s.T, err)
}

func (s *shop) count(from string) (n int) {
	s.T.Helper()
	require.NoError(s.T, s.db.QueryRowContext(s.T.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}

// awaitRows returns once n rows wait to be sent.
func (s *shop) awaitRows(n int) {
	s.T.Helper()
	e2e.Eventually(s.T, "the outbox has the expected rows", func() bool { return s.count("jetbind_outbox WHERE NOT parked") == n })
}

// stored returns the messages of a stream, in its order.
func (s *shop) stored(stream string) (msgs []natsjs.Msg) {
	s.T.Helper()
	total := int(s.Stream(stream).State.Msgs)
	if total == 0 {
		return nil
	}
	reader, err := s.JS.CreateConsumer(s.T.Context(), stream, natsjs.ConsumerConfig{AckPolicy: natsjs.AckNonePolicy})
	require.NoError(s.T, err)
	// On a cluster, the first pull can come before the connected server knows the way to the reader.
	e2e.Eventually(s.T, "every message is read", func() bool {
		batch, err := reader.Fetch(total - len(msgs))
		require.NoError(s.T, err)
		for msg := range batch.Messages() {
			msgs = append(msgs, msg)
		}
		return len(msgs) == total
	})
	require.NoError(s.T, s.JS.DeleteConsumer(s.T.Context(), stream, reader.CachedInfo().Name))
	return msgs
}

// numbers returns the N of each note in a stream. Those below 0 are not the outbox's.
func (s *shop) numbers(stream string) (all []int) {
	s.T.Helper()
	for _, msg := range s.stored(stream) {
		var n note
		require.NoError(s.T, json.Unmarshal(msg.Data(), &n))
		if n.N >= 0 {
			all = append(all, n.N)
		}
	}
	return all
}

// upTo returns 1 to n.
func upTo(n int) (all []int) {
	for i := range n {
		all = append(all, i+1)
	}
	return all
}

// replica is a Module with an outbox, which publishes both topics.
type replica struct {
	*jetstream.Module
	t   *testing.T
	db  *sql.DB
	box *outbox.SQL
}

// replica returns one that is not started.
func (s *shop) replica(yaml string, edits ...func(*jetstream.Config)) *replica {
	s.T.Helper()
	return s.replicaOn(postgres.FromSQL(s.db), yaml, edits...)
}

func (s *shop) replicaOn(db postgres.Database[*sql.Tx], yaml string, edits ...func(*jetstream.Config)) *replica {
	s.T.Helper()
	r := &replica{Module: s.Module(yaml, edits...), t: s.T, db: s.db}
	r.Publishes(placed, charged)
	var err error
	r.box, err = outbox.Open(s.T.Context(), db, r.Module, outbox.Config{Logger: slog.New(slog.NewTextHandler(s.T.Output(), nil))})
	require.NoError(s.T, err)
	return r
}

func (s *shop) running(yaml string, edits ...func(*jetstream.Config)) *replica {
	s.T.Helper()
	r := s.replica(yaml, edits...)
	s.Start(r.Module)
	return r
}

// begin returns a transaction, and the Target that writes through it.
func (r *replica) begin() (*sql.Tx, jetstream.Target) {
	r.t.Helper()
	tx, err := r.db.BeginTx(r.t.Context(), nil)
	require.NoError(r.t, err)
	return tx, r.box.In(tx, r.Self())
}

// commit publishes the numbers in one transaction.
func (r *replica) commit(topic jetstream.Topic[note], numbers ...int) {
	r.t.Helper()
	var bulk jetstream.Bulk
	for _, n := range numbers {
		topic.Add(&bulk, note{N: n})
	}
	r.commitBulk(&bulk)
}

func (r *replica) commitBulk(bulk *jetstream.Bulk) {
	r.t.Helper()
	tx, to := r.begin()
	_, err := bulk.Publish(r.t.Context(), to)
	require.NoError(r.t, err)
	require.NoError(r.t, tx.Commit())
}

func (r *replica) publish(to jetstream.Target, n int, opts ...jetstream.SendOption) jetstream.Receipt {
	r.t.Helper()
	receipt, err := placed.Publish(r.t.Context(), to, note{N: n}, opts...)
	require.NoError(r.t, err)
	return receipt
}

// awaitHealth returns the outbox's health once it meets the condition.
func (r *replica) awaitHealth(what string, condition func(jetstream.TaskHealth) bool) (h jetstream.TaskHealth) {
	r.t.Helper()
	e2e.Eventually(r.t, what, func() bool {
		h = r.Health().Tasks[0]
		return condition(h)
	})
	return h
}

func (r *replica) awaitWarning(text string) jetstream.TaskHealth {
	r.t.Helper()
	return r.awaitHealth("the outbox warns of "+text, func(h jetstream.TaskHealth) bool { return strings.Contains(h.Warning, text) })
}

// step is one of the relay's statements, named by a part of its text.
type step string

const (
	surveying step = "GROUP BY"
	watching  step = "pg_visible_in_snapshot"
	acquiring step = "taken AS"
	listing   step = "octet_length"
	reading   step = "SELECT id, format"
	deleting  step = `DELETE FROM "jetbind_outbox" WHERE service`
	releasing step = "'-infinity'"
)

var errInterrupted = errors.New("the test has interrupted this statement")

// tapped is a real database that lets a test act around the relay's statements.
type tapped struct {
	postgres.Database[*sql.Tx]
	at step
	// tap is called in place of each statement of the step, which run carries out.
	tap func(ctx context.Context, run func() error) error
}

func (d tapped) Query(ctx context.Context, statement string, args []any, each func(postgres.Row) error) error {
	run := func() error { return d.Database.Query(ctx, statement, args, each) }
	if strings.Contains(statement, string(d.at)) {
		return d.tap(ctx, run)
	}
	return run()
}
