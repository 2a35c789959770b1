package outbox_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/outbox"
	"github.com/jetbind/jetbind/jetstream/postgres/pgxdb"
)

func (s *shop) open(cfg outbox.Config) error {
	_, err := outbox.OpenSQL(s.T.Context(), s.db, s.Module(""), cfg)
	return err
}

func TestMistakesInTheConfigAreNamed(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	for field, cfg := range map[string]outbox.Config{
		"Management": {Management: "sometimes"},
		"Table":      {Table: strings.Repeat("t", 58)},
		"Schema":     {Schema: "a\x00b"},
	} {
		err := s.open(cfg)
		assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)
		assert.ErrorContains(t, err, field)
	}
	_, err := outbox.OpenSQL(t.Context(), nil, s.Module(""), outbox.Config{})
	assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)

	r := s.replica("")
	_, err = outbox.OpenSQL(t.Context(), s.db, r.Module, outbox.Config{Table: "second"})
	assert.ErrorContains(t, err, "another Name")
	_, err = outbox.OpenSQL(t.Context(), s.db, r.Module, outbox.Config{Table: `se"cond {lane}; %s`, Name: "second"})
	require.NoError(t, err)
	s.Start(r.Module)
	assert.Len(t, r.Health().Tasks, 2)
}

func TestReplicasCanCreateTheTablesAtOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var replicas errgroup.Group
	for range 4 {
		replicas.Go(func() error { return s.open(outbox.Config{}) })
	}
	assert.NoError(t, replicas.Wait())
}

func TestManualTakesTheTablesOfTheManualAndNoOthers(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	manual := outbox.Config{Management: jetstream.Manual}
	refusal := s.open(manual)
	assert.ErrorContains(t, refusal, "is Manual")
	assert.Zero(t, s.count("pg_tables WHERE schemaname = current_schema"))

	page, err := os.ReadFile("../../docs/formats.md")
	require.NoError(t, err)
	for _, statement := range regexp.MustCompile(`(?s)CREATE (UNLOGGED )?TABLE jetbind_outbox.*?\n\)`).FindAllString(string(page), -1) {
		require.Error(t, refusal)
		assert.Contains(t, strings.ReplaceAll(refusal.Error(), `"`, ""), statement, "the manual must show what Auto would create")
		s.exec(statement)
		refusal = s.open(manual)
	}
	require.NoError(t, refusal)

	s.exec("ALTER TABLE jetbind_outbox ALTER id SET CACHE 20")
	assert.ErrorContains(t, s.open(manual), "CACHE 1")
	s.exec("ALTER TABLE jetbind_outbox ALTER id SET CACHE 1")
	s.exec("ALTER TABLE jetbind_outbox DROP holder")
	assert.ErrorContains(t, s.open(manual), `"holder"`)
}

func TestTheDocumentedPrivilegesAreEnoughAndNeeded(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	require.NoError(t, s.open(outbox.Config{}))
	s.exec(fmt.Sprintf(`CREATE ROLE %[1]s; GRANT USAGE ON SCHEMA %[1]s TO %[1]s;
		GRANT SELECT, INSERT, UPDATE ON jetbind_outbox, jetbind_outbox_lease TO %[1]s`, s.schema))
	owner := s.db
	s.db = connect(t, s.dsn+"&role="+s.schema)
	assert.ErrorContains(t, s.open(outbox.Config{}), "permission denied")

	_, err := owner.Exec("GRANT DELETE ON jetbind_outbox TO " + s.schema)
	require.NoError(t, err)
	s.running("").commit(placed, 1)
	s.awaitRows(0)
	assert.Equal(t, []int{1}, s.numbers("orders"))
}

// The rows are written out here, so that a change to the format cannot pass unnoticed.
func TestFormat1IsSentAndANewerOneWaits(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := s.replica("")
	r.commit(placed, 1)
	assert.Equal(t, 1, s.count(`jetbind_outbox WHERE (format, service, connection, stream, subject, data, holder, cancels) =
		(1, 'orders', 'default', 'orders', 'orders.placed', '{"N":1}', '', false) AND header LIKE E'%x-subject: orders.placed\r\n%'`))
	s.exec(`INSERT INTO jetbind_outbox (format, service, connection, stream, subject, header, data) VALUES
		(1, 'orders', 'default', 'orders', 'orders.placed', E'Nats-Msg-Id: b\r\ntag: x\r\ntag: y\r\n', '{"N":2}'),
		(2, 'orders', 'default', 'orders', 'orders.placed', '', '{"N":3}'),
		(1, 'orders', 'default', 'orders', 'orders.placed', E'Nats-Msg-Id: d\r\n', '{"N":4}'),
		(1, 'another', 'default', 'orders', 'orders.placed', E'Nats-Msg-Id: e\r\n', '{"N":9}')`)
	s.Start(r.Module)

	r.awaitWarning("has format 2")
	require.Equal(t, upTo(2), s.numbers("orders"))
	assert.Equal(t, jetstream.Header{"Nats-Msg-Id": {"b"}, "tag": {"x", "y"}}, s.stored("orders")[1].Headers())
	s.exec("UPDATE jetbind_outbox SET format = 1")
	s.awaitRows(1)
	assert.Equal(t, upTo(4), s.numbers("orders"))
	assert.Equal(t, 1, s.count("jetbind_outbox WHERE service = 'another'"), "each service sends only its own rows")
}

func TestTheRowsOutliveADumpAndRestore(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	before := s.running("")
	before.commit(placed, 1, 2)
	require.NoError(t, before.Stop(t.Context()))
	before.commit(placed, 3, 4)

	dump := filepath.Join(t.TempDir(), "dump.sql")
	run := func(program string, args ...string) {
		output, err := exec.CommandContext(t.Context(), s.server.Program(program), args...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	run("pg_dump", "--schema", s.schema, "--file", dump, s.server.DSN())
	s.exec("DROP SCHEMA " + s.schema + " CASCADE")
	run("psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", dump, s.server.DSN())

	after := s.replica("")
	after.commit(placed, 5)
	s.Start(after.Module)
	s.awaitRows(0)
	assert.Equal(t, upTo(5), s.numbers("orders"))
}

// An order is placed through the outbox. Its handler records it through the inbox, and
// publishes its charge through the outbox in that same transaction.
func TestInboxAndOutboxShareATransactionOfPgxAlsoBehindAPooler(t *testing.T) {
	t.Parallel()
	for name, dsn := range map[string]func(*shop) string{
		"direct":                      func(s *shop) string { return s.server.DSN() },
		"pooler":                      func(s *shop) string { return s.server.Pooler(s.T) + "&default_query_exec_mode=exec" },
		"pooler, the simple protocol": func(s *shop) string { return s.server.Pooler(s.T) + "&default_query_exec_mode=simple_protocol" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			pool, err := pgxpool.New(t.Context(), dsn(s))
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			s.startCharging(pool)
			m, box := s.startCharging(pool)

			for _, n := range append(upTo(10), 1) {
				require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
					_, err := placed.Publish(t.Context(), box.In(tx, m.Self()), note{N: n})
					return err
				}))
			}
			s.awaitRows(0)
			assert.Equal(t, append(upTo(10), 1), s.numbers("orders"))
			s.WaitDrained(m)
			s.awaitRows(0)
			assert.ElementsMatch(t, upTo(10), s.numbers("payments"))
		})
	}
}

// startCharging starts a replica whose handler fails each first attempt after its publish.
func (s *shop) startCharging(pool *pgxpool.Pool) (*jetstream.Module, *outbox.Box[pgx.Tx]) {
	m := s.Module("subscriptions: {charge: {retry: [10ms]}}", e2e.Quietly)
	m.Publishes(placed, charged)
	out, err := outbox.Open(s.T.Context(), pgxdb.From(pool), m, outbox.Config{Schema: s.schema})
	require.NoError(s.T, err)
	in, err := inbox.Open(s.T.Context(), pgxdb.From(pool), inbox.SQLConfig{Scope: "payments", Schema: s.schema})
	require.NoError(s.T, err)
	byNumber := inbox.PayloadField(func(n note) int { return n.N })
	placed.Subscribe(m, "charge", inbox.SQLHandler(in, byNumber, func(ctx context.Context, tx pgx.Tx, msg *jetstream.Message[note]) error {
		_, err := charged.Publish(ctx, out.In(tx, m.Self()), msg.Data)
		if err == nil && msg.Attempt == 1 {
			return jetstream.RetryAfter(0, errInterrupted)
		}
		return err
	}))
	s.Start(m)
	return m, out
}
