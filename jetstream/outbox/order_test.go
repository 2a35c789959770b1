package outbox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

func TestALateCommitIsNotSkippedAndDelaysNobody(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := s.running("")
	slow, to := r.begin()
	r.publish(to, 3)

	r.commit(placed, 1, 2)
	s.awaitRows(0)
	assert.Equal(t, upTo(2), s.numbers("orders"))

	require.NoError(t, slow.Commit())
	s.awaitRows(0)
	assert.Equal(t, upTo(3), s.numbers("orders"))
}

// The late transaction has a row on either side of the first that the relay lists.
func TestATransactionThatCommitsWhileTheRelayReadsStaysInOrder(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	writer := s.replica("")
	late, to := writer.begin()
	writer.publish(to, 3)
	writer.commit(placed, 1)
	writer.publish(to, 4)
	writer.commit(placed, 2)

	commitLate := sync.OnceValue(late.Commit)
	r := s.replicaOn(tapped{postgres.FromSQL(s.db), reading, func(_ context.Context, run func() error) error {
		assert.NoError(t, commitLate())
		return run()
	}}, "")
	s.Start(r.Module)
	s.awaitRows(0)
	assert.Equal(t, upTo(4), s.numbers("orders"))
}

// method is one of the ways in which several messages get to a stream in order.
type method struct {
	name, stream string
	// header is on a message that went in a run, and empty if there are no runs.
	header string
	nodes  int
}

var methods = []method{
	{"a chain", "num_replicas: 1", "Nats-Expected-Last-Msg-Id", 1},
	{"atomic batches", "allow_atomic: true", "Nats-Batch-Id", 1},
	{"atomic batches, replicated", "allow_atomic: true, num_replicas: 3", "Nats-Batch-Id", 3},
	{"one by one, replicated", "num_replicas: 3", "", 3},
}

func forEachMethod(t *testing.T, test func(t *testing.T, s *shop, m method)) {
	for _, m := range methods {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			newWorld := e2e.NewWorld
			if m.nodes > 1 {
				newWorld = e2e.NewCluster
			}
			s := newShopOn(newWorld(t))
			if m.nodes > 1 || m.header == "Nats-Batch-Id" {
				s.Needs(12)
			}
			test(t, s, m)
		})
	}
}

func (s *shop) requireSentBy(m method) {
	s.T.Helper()
	stored := s.stored("orders")
	for _, header := range []string{"Nats-Expected-Last-Msg-Id", "Nats-Batch-Id"} {
		isUsed := slices.ContainsFunc(stored, func(msg natsjs.Msg) bool { return msg.Headers().Get(header) != "" })
		require.Equal(s.T, header == m.header && s.Minor() >= 12, isUsed, header)
	}
}

func TestOrderHoldsUnderStress(t *testing.T) {
	t.Parallel()
	forEachMethod(t, func(t *testing.T, s *shop, m method) {
		r := s.replica(fmt.Sprintf("topics: {orders: {stream: {max_bytes: 20000, %s}}}", m.stream))

		// The stream has no room for message 20, though it has for all behind it.
		var bulk jetstream.Bulk
		for _, n := range upTo(40) {
			padding := ""
			if n == 20 {
				padding = strings.Repeat("x", 19_000)
			}
			placed.Add(&bulk, note{N: n, Padding: padding})
		}
		r.commitBulk(&bulk)
		s.Start(r.Module)
		r.awaitWarning("the stream is full")
		require.Equal(t, upTo(19), s.numbers("orders"))
		s.awaitRows(21)
		s.RetuneStream("orders", func(c *natsjs.StreamConfig) { c.MaxBytes = 1 << 24 })
		s.awaitRows(0)
		require.Equal(t, upTo(40), s.numbers("orders"))
		s.requireSentBy(m)

		// Another publisher's messages come in between.
		ctx, stop := context.WithCancel(t.Context())
		var other sync.WaitGroup
		other.Go(func() {
			for ctx.Err() == nil {
				_, _ = placed.Publish(ctx, r.Self(), note{N: -1})
			}
		})
		r.commit(placed, upTo(400)[40:]...)
		s.awaitRows(0)
		stop()
		other.Wait()
		assert.Equal(t, upTo(400), s.numbers("orders"))
	})
}

// The duplicate in the middle is confirmed, and has the ID of the stream's newest message.
func TestADuplicateDoesNotCarryLaterMessagesPastARefusedOne(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := s.replica("topics: {orders: {stream: {max_bytes: 20000}}}")
	var bulk jetstream.Bulk
	placed.Add(&bulk, note{N: 1})
	placed.Add(&bulk, note{N: 2}, jetstream.WithID("twice"))
	placed.Add(&bulk, note{N: 3, Padding: strings.Repeat("x", 19_700)})
	placed.Add(&bulk, note{N: 2}, jetstream.WithID("twice"))
	placed.Add(&bulk, note{N: 4})
	r.commitBulk(&bulk)
	s.Start(r.Module)

	r.awaitWarning("the stream is full")
	assert.Equal(t, upTo(2), s.numbers("orders"))
	s.RetuneStream("orders", func(c *natsjs.StreamConfig) { c.MaxBytes = 1 << 24 })
	s.awaitRows(0)
	assert.Equal(t, upTo(4), s.numbers("orders"))
}

func TestOrderPerKeyHoldsWithManyWritersAndRelays(t *testing.T) {
	t.Parallel()
	const keys, each = 4, 40
	s := newShop(t)
	s.exec("CREATE TABLE counters AS SELECT key, 0 AS n FROM generate_series(0, 3) AS key")
	var writers sync.WaitGroup
	for range 2 {
		r := s.running("")
		for range 2 {
			writers.Go(func() {
				for i := range each {
					assert.NoError(t, r.increment(i%keys))
				}
			})
		}
	}
	writers.Wait()
	s.awaitRows(0)

	byKey := map[int][]int{}
	for _, n := range s.numbers("orders") {
		byKey[n/1000] = append(byKey[n/1000], n%1000)
	}
	for key := range keys {
		assert.Equal(t, upTo(each), byKey[key])
	}
}

// increment publishes a key's next number, as 1000 times the key plus the number.
func (r *replica) increment(key int) error {
	tx, err := r.db.BeginTx(r.t.Context(), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	var n int
	err = tx.QueryRow("UPDATE counters SET n = n + 1 WHERE key = $1 RETURNING n", key).Scan(&n)
	if err != nil {
		return err
	}
	_, err = placed.Publish(r.t.Context(), r.box.In(tx, r.Self()), note{N: 1000*key + n})
	if err != nil {
		return err
	}
	return tx.Commit()
}

func TestOrderDoesNotDependOnTheLease(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.replica("") // It creates the tables.
	s.exec("CREATE FUNCTION lapse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.expires_at = '-infinity'; RETURN NEW; END $$")
	s.exec("CREATE TRIGGER lapse BEFORE INSERT OR UPDATE ON jetbind_outbox_lease FOR EACH ROW EXECUTE FUNCTION lapse()")

	// Both relays have read the same rows before either sends them.
	var haveRead atomic.Int64
	together := make(chan struct{})
	db := tapped{postgres.FromSQL(s.db), reading, func(ctx context.Context, run func() error) error {
		err := run()
		if haveRead.Add(1) == 2 {
			close(together)
		}
		select {
		case <-together:
		case <-ctx.Done():
		}
		return err
	}}
	first, second := s.replicaOn(db, ""), s.replicaOn(db, "")
	first.commit(placed, upTo(300)...)
	s.Start(first.Module)
	s.Start(second.Module)
	e2e.Receive(t, together)
	s.awaitRows(0)
	assert.Equal(t, upTo(300), s.numbers("orders"))
}

func TestARepeatDoesNotUndoTheScheduleAfterACancellation(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.Needs(12)
	// Each delete fails at its first try, so every row is sent twice.
	var deletes atomic.Int64
	r := s.replicaOn(tapped{postgres.FromSQL(s.db), deleting, func(_ context.Context, run func() error) error {
		if deletes.Add(1)%2 == 1 {
			return errInterrupted
		}
		return run()
	}}, schedulesYAML)
	tx, to := r.begin()
	require.NoError(t, placed.Cancel(t.Context(), to, "key"))
	r.publish(to, 1, jetstream.After(time.Hour), jetstream.WithKey("key"))
	require.NoError(t, tx.Commit())
	s.Start(r.Module)

	s.awaitRows(0)
	assert.Contains(t, s.held(), `{"N":1}`)
}

func TestAMirrorTakesTheMessagesOfAChainWithoutThoseBeforeThem(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := s.running("")
	r.commit(placed, upTo(10)...)
	s.awaitRows(0)
	_, err := s.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: "copy", Mirror: &natsjs.StreamSource{Name: "orders", OptStartSeq: 5}})
	require.NoError(t, err)
	e2e.Eventually(t, "the mirror has caught up", func() bool { return s.Stream("copy").State.Msgs == 6 })
}
