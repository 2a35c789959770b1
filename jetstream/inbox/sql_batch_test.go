package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func batchOf(ids ...string) *jetstream.Batch[payment] {
	b := &jetstream.Batch[payment]{}
	for _, id := range ids {
		b.Messages = append(b.Messages, paying(id))
	}
	return b
}

func bookAll(ctx context.Context, tx *sql.Tx, b *jetstream.Batch[payment]) error {
	for _, msg := range b.Messages {
		if err := book(ctx, tx, msg); err != nil {
			b.Fail(msg, err)
			return err
		}
	}
	return nil
}

func TestSQLBatchSkipsDuplicatesWithinAndAcrossBatches(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	handle := inbox.SQLBatchHandler(db.open(inbox.SQLConfig{}), byID, bookAll)
	for _, b := range []*jetstream.Batch[payment]{batchOf("a", "b", "a"), batchOf("b", "c"), batchOf("c")} {
		require.NoError(t, handle(t.Context(), b))
	}
	assert.Equal(t, "a b c", db.effects())
}

func TestSQLBatchCommitsNothingOfAMessageThatFailsSingly(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec("ALTER TABLE effects ADD CONSTRAINT sound CHECK (id <> 'poison')")
	handle := inbox.SQLBatchHandler(db.open(inbox.SQLConfig{}), byID, bookAll)
	b := batchOf("a", "poison", "", "b", "poison")
	require.NoError(t, handle(t.Context(), b))
	assert.Equal(t, "a b", db.effects())
	for i, want := range []bool{false, true, true, false, true} {
		assert.Equal(t, want, b.Err(b.Messages[i]) != nil, "message %d", i)
	}
	assert.ErrorIs(t, b.Err(b.Messages[2]), inbox.ErrNoKey)

	db.exec("ALTER TABLE effects DROP CONSTRAINT sound")
	require.NoError(t, handle(t.Context(), batchOf("a", "poison")))
	assert.Equal(t, "a b poison", db.effects())
}

func TestSQLBatchesInOppositeOrdersDoNotDeadlock(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	handle := inbox.SQLBatchHandler(db.open(inbox.SQLConfig{}), byID, bookAll)
	for round := range 20 {
		a, b := string(rune('a'+round)), string(rune('A'+round))
		other := start(func() error { return handle(t.Context(), batchOf(a, b)) })
		require.NoError(t, handle(t.Context(), batchOf(b, a)))
		require.NoError(t, <-other)
	}
	assert.Equal(t, 40, db.count("effects"))
}

// bookEach goes on after a failure, and gives up on every message that fails.
func bookEach(ctx context.Context, tx *sql.Tx, b *jetstream.Batch[payment]) error {
	for _, msg := range b.Messages {
		if err := book(ctx, tx, msg); err != nil {
			b.Fail(msg, jetstream.DeadLetter(err))
		}
	}
	return nil
}

const refusePoison = "ALTER TABLE effects ADD CONSTRAINT sound CHECK (id NOT LIKE 'poison%')"

// fiftyIDs has poison at the given places.
func fiftyIDs(poisoned ...int) (ids []string) {
	for i := range 50 {
		kind := "sound"
		if slices.Contains(poisoned, i) {
			kind = "poison"
		}
		ids = append(ids, fmt.Sprint(kind, i))
	}
	return ids
}

func TestSQLBatchBlamesOnlyTheRowsThatAbortItsTransaction(t *testing.T) {
	t.Parallel()
	var all []int
	for i := range 50 {
		all = append(all, i)
	}
	for _, c := range []struct {
		poisoned []int
		maxCalls int
	}{{[]int{5}, 14}, {[]int{0}, 14}, {[]int{49}, 2}, {[]int{0, 1, 25}, 30}, {all, 100}} {
		db := newDatabase(t)
		db.exec(refusePoison)
		calls := 0
		handle := inbox.SQLBatchHandler(db.open(inbox.SQLConfig{}), byID, func(ctx context.Context, tx *sql.Tx, b *jetstream.Batch[payment]) error {
			calls++
			return bookEach(ctx, tx, b)
		})
		b := batchOf(fiftyIDs(c.poisoned...)...)
		require.NoError(t, handle(t.Context(), b))
		for i, msg := range b.Messages {
			if slices.Contains(c.poisoned, i) {
				assert.ErrorContains(t, b.Err(msg), "violates check constraint")
			} else {
				assert.NoError(t, b.Err(msg), msg.Data.ID)
			}
		}
		assert.Equal(t, 50-len(c.poisoned), db.count("effects"))
		assert.Equal(t, 50-len(c.poisoned), db.count("jetbind_inbox"))
		assert.LessOrEqual(t, calls, c.maxCalls, c.poisoned)
	}
}

func TestSQLBatchTakesFailuresInASoundTransactionAtTheirWord(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	var sizes []int
	handle := inbox.SQLBatchHandler(db.open(inbox.SQLConfig{}), byID, func(ctx context.Context, tx *sql.Tx, b *jetstream.Batch[payment]) error {
		sizes = append(sizes, len(b.Messages))
		for _, msg := range b.Messages {
			if msg.Data.ID < "c" {
				b.Fail(msg, errDeclined)
			}
		}
		return bookAll(ctx, tx, b)
	})
	require.NoError(t, handle(t.Context(), batchOf("a", "b", "c", "d")))
	assert.Equal(t, []int{4, 2}, sizes)
	assert.Equal(t, "c d", db.effects())
}

func TestSQLBatchBlamesNoMessageForALostConnection(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	calls := 0
	handle := inbox.SQLBatchHandler(db.open(inbox.SQLConfig{}), byID, func(ctx context.Context, tx *sql.Tx, b *jetstream.Batch[payment]) error {
		calls++
		_, err := tx.ExecContext(ctx, "SELECT pg_terminate_backend(pg_backend_pid())")
		require.Error(t, err)
		return bookEach(ctx, tx, b)
	})
	for _, b := range []*jetstream.Batch[payment]{batchOf(fiftyIDs()...), batchOf("alone")} {
		err := handle(t.Context(), b)
		require.ErrorContains(t, err, "transaction was lost")
		assert.Empty(t, dispatch.VerdictOf(err))
		for _, msg := range b.Messages {
			assert.NoError(t, b.Err(msg))
		}
	}
	assert.Equal(t, 2, calls)
}

func TestOneBadRowInABatchIsOneDeadLetter(t *testing.T) {
	t.Parallel()
	type handler = func(context.Context, *jetstream.Batch[payment]) error
	for name, handlerFor := range map[string]func(database) handler{
		"with the inbox": func(db database) handler {
			return inbox.SQLBatchHandler(db.open(inbox.SQLConfig{}), byID, bookEach)
		},
		"in the handler's own transaction": func(db database) handler {
			return func(ctx context.Context, b *jetstream.Batch[payment]) error {
				tx, err := db.BeginTx(ctx, nil)
				if err != nil {
					return err
				}
				return errors.Join(bookEach(ctx, tx, b), tx.Commit())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, s := newDatabase(t), jetstreamtest.NewServer(t)
			db.exec(refusePoison)
			letters := make(chan string, 50)
			cfg := s.Config("billing")
			cfg.OnDeadLetter = func(_ context.Context, l dlq.Letter) error {
				letters <- string(l.Data)
				return nil
			}
			m := newModule(t, cfg)
			paid.HandleBatch(m, jetstream.BatchLimits{Size: 50, Wait: time.Hour}, handlerFor(db))
			s.Start(m)
			for _, id := range fiftyIDs(5) {
				_, err := paid.Publish(t.Context(), m.Target("billing"), payment{id})
				require.NoError(t, err)
			}
			s.WaitDrained(m)
			assert.Equal(t, 49, db.count("effects"))
			assert.JSONEq(t, `{"ID": "poison5"}`, <-letters)
			assert.Empty(t, letters)
		})
	}
}

func TestOpenSQLTakesOnlyAnIsolationLevelThatWorks(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	for _, level := range []sql.IsolationLevel{sql.LevelWriteCommitted, sql.LevelLinearizable, 99} {
		_, err := inbox.OpenSQL(t.Context(), db.DB, inbox.SQLConfig{Scope: "billing", Isolation: level})
		assert.ErrorIs(t, err, jetstream.ErrInvalidConfig, level)
		assert.ErrorContains(t, err, "Isolation is "+level.String())
	}
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
		handle := inbox.SQLHandler(db.open(inbox.SQLConfig{Isolation: level}), byID, book)
		assert.NoError(t, handle(t.Context(), paying(level.String())))
	}
	assert.Equal(t, 3, db.count("effects"))
}
