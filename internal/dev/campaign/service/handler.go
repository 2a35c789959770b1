package service

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"time"

	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
)

const (
	// MendableReason is why a message of the fate [ledger.Mendable] is in the DLQ.
	MendableReason = "it needs an operator"
	// KilledStatus is the exit status that a message of the fate [ledger.Killer] causes.
	KilledStatus = 70
)

type (
	message = jetstream.Message[ledger.Message]
	batch   = jetstream.Batch[ledger.Message]
)

// handler is one receiver of one path.
type handler struct {
	*service
	path     ledger.Path
	receiver int
}

func (h handler) one(_ context.Context, msg *message) error { return h.handle(msg) }

func (h handler) many(_ context.Context, b *batch) error { return h.handle(b.Messages...) }

func (h handler) echo(_ context.Context, msg *message) (int, error) {
	return msg.Data.ID, h.handle(msg)
}

func (h handler) handle(messages ...*message) error {
	err := h.judge(messages...)
	if err != nil {
		return err
	}
	return h.record(messages...)
}

// manyOnce returns a handler that writes a row for each message, through the inbox.
func (h handler) manyOnce() func(context.Context, *batch) error {
	write := inbox.SQLBatchHandler(h.inbox, inbox.MessageID, func(ctx context.Context, tx *sql.Tx, b *batch) error {
		return h.write(ctx, tx, b.Messages...)
	})
	return func(ctx context.Context, b *batch) error {
		err := write(ctx, b)
		if err != nil {
			return err
		}
		return h.record(b.Messages...)
	}
}

// write judges last, so that a failure has something to roll back.
func (h handler) write(ctx context.Context, tx *sql.Tx, messages ...*message) error {
	ids := make([]int, len(messages))
	for i, msg := range messages {
		ids[i] = msg.Data.ID
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO effects SELECT unnest($1::bigint[]), $2`, ids, h.receiver)
	if err != nil {
		return err
	}
	return h.judge(messages...)
}

// judge fails as the first of the messages whose fate is to fail.
func (h handler) judge(messages ...*message) error {
	for _, msg := range messages {
		fate := msg.Data.Fate.At(h.receiver)
		// Each start replays the ordered messages, and would wait out every old retry.
		isReplayed := h.path == ledger.Ordered && time.Since(msg.StoredAt) > time.Second
		switch {
		case fate == ledger.Stubborn, fate == ledger.Flaky && msg.Attempt == 1 && !isReplayed:
			return errors.New("it does not work")
		case fate == ledger.Mendable && !isRetried(msg):
			return jetstream.DeadLetter(errors.New(MendableReason))
		case fate == ledger.Poison:
			return jetstream.DeadLetter(errors.New("it is poison"))
		case fate == ledger.Killer:
			os.Exit(KilledStatus)
		}
	}
	return nil
}

func isRetried(msg *message) bool { return msg.Header.Get("x-redrive-count") != "" }

func (h handler) record(messages ...*message) error {
	now := time.Now().UnixNano()
	records := make([]ledger.Record, len(messages))
	for i, msg := range messages {
		records[i] = ledger.Record{
			ID: msg.Data.ID, Sequence: msg.Sequence, At: now, Process: h.Process,
			Path: h.path, Receiver: uint8(h.receiver), Retried: isRetried(msg),
		}
	}
	return h.journal.Append(records...)
}
