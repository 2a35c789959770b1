package inbox_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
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
