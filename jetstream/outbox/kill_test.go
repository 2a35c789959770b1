//go:build unix

package outbox_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/outbox"
	"github.com/jetbind/jetbind/jetstream/postgres"
	"github.com/jetbind/jetbind/jetstream/postgres/pgxdb"
)

// transfer is money that has left the sending bank. N counts the committed ones.
type transfer struct{ N, Amount int }

const transferred jetstream.Topic[transfer] = "bank.transferred"

// The stream forgets an ID almost at once, so that repeats do reach the inbox.
const bankYAML = "topics: {bank: {stream: {duplicate_window: 100ms}}}"

const (
	fortune     = 1_000_000_000
	openAccount = "CREATE TABLE account AS SELECT %d::bigint AS balance, 0 AS transfers"
)

// These steps are not statements of the relay.
const (
	committing step = "the commit of a transfer"
	publishing step = "the middle of a publish"
)

// orders tell a child process, which plays the sending bank, what to do.
type orders struct {
	NATS, DSN string
	// Backlog is how many transfers it tries before it starts its relay. With Busy it goes
	// on making them afterwards.
	Backlog int
	Busy    bool
	// It sends itself Signal before or after the step At.
	At     step
	After  bool
	Signal syscall.Signal
}

func init() {
	roles["bank"] = func() {
		var o orders
		must(json.Unmarshal([]byte(os.Args[1]), &o))
		go o.playBank()
		_, _ = io.Copy(io.Discard, os.Stdin) // It closes when the parent ends.
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func (o orders) playBank() {
	var hasStruck atomic.Bool
	strike := func() {
		if !hasStruck.Swap(true) {
			must(syscall.Kill(os.Getpid(), o.Signal))
			time.Sleep(50 * time.Millisecond) // A signal takes a moment to reach every thread.
		}
	}
	around := func(_ context.Context, run func() error) error {
		if !o.After {
			strike()
		}
		defer strike()
		return run()
	}
	ctx := context.Background()
	db, err := sql.Open("pgx", o.DSN)
	must(err)
	cfg, err := jetstream.ParseConfig([]byte(bankYAML))
	must(err)
	cfg.Name, cfg.Servers, cfg.Logger = "sender", []string{o.NATS}, slog.New(slog.DiscardHandler)
	m, err := jetstream.NewModule(cfg)
	must(err)
	m.Publishes(transferred)
	database := postgres.FromSQL(db)
	if o.At != "" {
		database = tapped{database, o.At, around}
	}
	box, err := outbox.Open(ctx, database, m, outbox.Config{Logger: cfg.Logger})
	must(err)
	if o.At == publishing {
		onFifthMessage(o.NATS, strike)
	}

	for range o.Backlog {
		must(sendMoney(db, box, m, (*sql.Tx).Commit))
	}
	must(m.Start(ctx))
	for o.Busy {
		commit := (*sql.Tx).Commit
		if o.At == committing {
			commit = func(tx *sql.Tx) error { return around(ctx, tx.Commit) }
		}
		_ = sendMoney(db, box, m, commit) // The database may be down.
		time.Sleep(5 * time.Millisecond)
	}
}

func onFifthMessage(url string, then func()) {
	nc, err := nats.Connect(url)
	must(err)
	seen := 0
	_, err = nc.Subscribe(string(transferred), func(*nats.Msg) {
		seen++
		if seen == 5 {
			then()
		}
	})
	must(errors.Join(err, nc.Flush()))
}

// sendMoney takes an amount from the account and publishes it. It rolls one in five back.
func sendMoney(db *sql.DB, box *outbox.SQL, m *jetstream.Module, commit func(*sql.Tx) error) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	sent := transfer{Amount: 1 + rand.N(1000)}
	err = tx.QueryRow("UPDATE account SET balance = balance - $1, transfers = transfers + 1 RETURNING transfers", sent.Amount).Scan(&sent.N)
	if err != nil {
		return err
	}
	_, err = transferred.Publish(context.Background(), box.In(tx, m.Self()), sent)
	if err != nil || sent.Amount%5 == 0 {
		return err
	}
	return commit(tx)
}

// startBank returns a child that is killed when the test ends.
func (s *shop) startBank(o orders) *exec.Cmd {
	s.T.Helper()
	o.NATS, o.DSN = s.URL(), s.dsn
	argument, err := json.Marshal(o)
	require.NoError(s.T, err)
	self, err := os.Executable()
	require.NoError(s.T, err)
	cmd := exec.CommandContext(s.T.Context(), self, string(argument))
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"=bank"), s.T.Output()
	_, err = cmd.StdinPipe()
	require.NoError(s.T, err)
	require.NoError(s.T, cmd.Start())
	s.T.Cleanup(func() { _ = cmd.Wait() })
	return cmd
}

func (s *shop) awaitKilled(bank *exec.Cmd, what string) {
	s.T.Helper()
	ended := make(chan error, 1)
	go func() { ended <- bank.Wait() }()
	require.ErrorContains(s.T, e2e.Receive(s.T, ended), "killed", what)
}

func (s *shop) scalar(query string) (n int) {
	s.T.Helper()
	require.NoError(s.T, s.db.QueryRow(query).Scan(&n))
	return n
}

// requireEachTransferInOrder checks the first copy of each, and that all its copies have one ID.
func (s *shop) requireEachTransferInOrder() (repeats int) {
	s.T.Helper()
	var firsts []int
	ids := map[int]string{}
	for _, msg := range s.stored("bank") {
		var sent transfer
		require.NoError(s.T, json.Unmarshal(msg.Data(), &sent))
		id := msg.Headers().Get("Nats-Msg-Id")
		if ids[sent.N] == "" {
			ids[sent.N] = id
			firsts = append(firsts, sent.N)
			continue
		}
		require.Equal(s.T, ids[sent.N], id)
		repeats++
	}
	require.Equal(s.T, upTo(s.scalar("SELECT transfers FROM account")), firsts)
	return repeats
}

func (s *shop) bankRelay() *replica {
	r := s.replica("name: sender\n" + bankYAML)
	r.Publishes(transferred)
	return r
}

func TestAnotherRelayTakesOverFromOneThatIsKilledOrFrozen(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			s.exec(fmt.Sprintf(openAccount, fortune))
			successor := s.bankRelay()
			bank := s.startBank(orders{Backlog: 30, At: reading, After: true, Signal: signal})
			e2e.Eventually(t, "the first relay has the lease", func() bool { return s.count("jetbind_outbox_lease") == 1 })
			assert.Equal(t, 1, s.count("jetbind_outbox_lease WHERE expires_at <= clock_timestamp() + interval '5 s'"))

			s.Start(successor.Module)
			s.awaitRows(0)
			assert.Zero(t, s.requireEachTransferInOrder())
			if signal == syscall.SIGKILL {
				return
			}

			// The thawed relay has the old rows in memory. Once it has sent a new one, it is past them.
			require.NoError(t, successor.Stop(t.Context()))
			require.NoError(t, bank.Process.Signal(syscall.SIGCONT))
			for s.count("jetbind_outbox") == 0 {
				require.NoError(t, sendMoney(s.db, successor.box, successor.Module, (*sql.Tx).Commit))
			}
			s.awaitRows(0)
			assert.Zero(t, s.requireEachTransferInOrder())
		})
	}
}

func TestMoneyMovesExactlyOnceWhateverIsKilled(t *testing.T) {
	t.Parallel()
	s := newShopToCrash(t)
	receiver, balance := s.startReceivingBank()

	for _, o := range []orders{
		{At: committing, Busy: true}, {At: committing, Busy: true, After: true}, {At: watching, Busy: true, After: true},
		{At: acquiring, After: true}, {At: listing, After: true}, {At: reading, After: true},
		{At: publishing}, {At: deleting}, {At: deleting, After: true}, {At: releasing},
	} {
		o.Signal = syscall.SIGKILL
		if !o.Busy {
			o.Backlog = 30
		}
		s.awaitKilled(s.startBank(o), fmt.Sprintf("%+v", o))
		if !*long {
			s.exec("UPDATE jetbind_outbox_lease SET expires_at = now()")
		}
		if o.At == deleting && !o.After {
			s.crashServers() // The rows are published and not deleted.
		}
	}

	bank := s.startBank(orders{Busy: true})
	rounds := map[bool]int{false: 1, true: 15}[*long]
	for range rounds {
		goal := s.scalar("SELECT transfers FROM account") + 20
		e2e.Eventually(t, "more money is sent", func() bool { return s.scalar("SELECT transfers FROM account") > goal })
		s.crashServers()
	}
	require.NoError(t, bank.Process.Kill())
	s.awaitKilled(bank, "at last")

	s.Start(s.bankRelay().Module)
	s.awaitRows(0)
	s.WaitDrained(receiver)
	repeats := s.requireEachTransferInOrder()
	assert.Positive(t, repeats, "without a repeat, the inbox was not put to the test")
	assert.Equal(t, fortune, s.scalar("SELECT balance FROM account")+balance())
	assert.Positive(t, balance())
	t.Logf("%d transfers, of which %d were stored again", s.scalar("SELECT transfers FROM account"), repeats)
}

// newShopToCrash has servers of its own, both of them processes.
func newShopToCrash(t *testing.T) *shop {
	testbed.NeedPostgres(t)
	node, err := testbed.NewNode(t.TempDir(), "solo", "")
	require.NoError(t, err)
	if node.Binary == "" {
		node.Binary, err = os.Executable()
		require.NoError(t, err)
	}
	server, err := testbed.NewPostgres()
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	s := &shop{World: e2e.StartWorld(t, node), server: server, dsn: server.DSN()}
	s.db = connect(t, s.dsn)
	s.db.SetMaxIdleConns(0) // A connection does not outlive a crash.
	s.exec(fmt.Sprintf(openAccount, fortune))
	return s
}

func (s *shop) crashServers() {
	s.T.Helper()
	s.Nodes[0].Stop()
	require.NoError(s.T, s.server.Crash())
	require.NoError(s.T, s.Nodes[0].Start())
	e2e.Eventually(s.T, "the test's client is back", s.Conn().IsConnected)
}

// startReceivingBank credits each transfer to an account in a database of its own.
func (s *shop) startReceivingBank() (m *jetstream.Module, balance func() int) {
	t, ctx := s.T, s.T.Context()
	s.exec("CREATE DATABASE receiver")
	pool, err := pgxpool.New(ctx, strings.Replace(s.dsn, "/postgres?", "/receiver?", 1))
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(ctx, fmt.Sprintf(openAccount, 0))
	require.NoError(t, err)
	box, err := inbox.Open(ctx, pgxdb.From(pool), inbox.SQLConfig{Scope: "receiver"})
	require.NoError(t, err)

	m = s.Module("name: receiver\nsubscriptions: {credit: {concurrency: 2, retry: [100ms], consumer: {max_deliver: 1000, ack_wait: 2s}}}\n"+bankYAML, e2e.Quietly)
	m.Publishes(transferred)
	transferred.Subscribe(m, "credit", inbox.SQLHandler(box, inbox.MessageID, func(ctx context.Context, tx pgx.Tx, msg *jetstream.Message[transfer]) error {
		_, err := tx.Exec(ctx, "UPDATE account SET balance = balance + $1", msg.Data.Amount)
		return err
	}))
	s.Start(m)
	return m, func() (n int) {
		require.NoError(t, pool.QueryRow(ctx, "SELECT balance FROM account").Scan(&n))
		return n
	}
}
