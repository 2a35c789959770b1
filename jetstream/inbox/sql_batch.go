package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

// The ways in which a transaction ends when its handler has failed single messages.
var (
	errFailedSingly = errors.New("the handler failed single messages")
	errBlameUnclear = errors.New("the handler failed several messages in an aborted transaction")
)

// SQLBatchHandler is [SQLHandler] for a batch: fn gets the messages whose keys are
// new, each key once, and is not called if there are none.
//
// If fn fails single messages, its transaction is rolled back and it is called
// again without them, so nothing that it wrote for those is committed.
//
// fn may simply fail each message whose statement fails. PostgreSQL refuses every
// statement that follows a bad one, so when several fail that way, fn is called
// again with halves of the batch, each in a transaction of its own, until it is
// clear which are to blame. If the connection was lost, the whole batch is retried.
func SQLBatchHandler[T, Tx any](box *Box[Tx], key Key[T], fn func(context.Context, Tx, *jetstream.Batch[T]) error) func(context.Context, *jetstream.Batch[T]) error {
	if box == nil || key == nil || fn == nil {
		return nil
	}
	return func(ctx context.Context, batch *jetstream.Batch[T]) error {
		b := sqlBatch[T, Tx]{box: box, fn: fn, batch: batch, waiting: map[string][]*jetstream.Message[T]{}}
		var digests []string
		for _, msg := range batch.Messages {
			digest, err := key.digest(msg)
			if err != nil {
				batch.Fail(msg, err)
				continue
			}
			if b.waiting[digest] == nil {
				digests = append(digests, digest)
			}
			b.waiting[digest] = append(b.waiting[digest], msg)
		}
		return b.commit(ctx, digests)
	}
}

// sqlBatch is one batch on its way into the database.
type sqlBatch[T, Tx any] struct {
	box   *Box[Tx]
	fn    func(context.Context, Tx, *jetstream.Batch[T]) error
	batch *jetstream.Batch[T]
	// waiting holds, by digest, the messages that have not failed. The first of
	// each is the one to handle, and if it fails, the next takes its place.
	waiting map[string][]*jetstream.Message[T]
}

// commit handles the messages with these digests, in one transaction if it can.
func (b sqlBatch[T, Tx]) commit(ctx context.Context, digests []string) error {
	for len(digests) > 0 {
		err := b.box.transact(ctx, digests, func(tx Tx, fresh map[string]bool) error {
			unseen := slices.DeleteFunc(slices.Clone(digests), func(digest string) bool { return !fresh[digest] })
			return b.handle(ctx, tx, unseen)
		})
		switch {
		case errors.Is(err, errFailedSingly):
			digests = slices.DeleteFunc(slices.Clone(digests), func(digest string) bool { return len(b.waiting[digest]) == 0 })
		case errors.Is(err, errBlameUnclear):
			half := len(digests) / 2
			err := b.commit(ctx, digests[:half])
			if err != nil {
				return err
			}
			digests = digests[half:]
		default:
			return err
		}
	}
	return nil
}

// handle calls fn, and passes on those of its failures that are the messages' own.
func (b sqlBatch[T, Tx]) handle(ctx context.Context, tx Tx, digests []string) error {
	if len(digests) == 0 {
		return nil
	}
	given := &jetstream.Batch[T]{}
	for _, digest := range digests {
		given.Messages = append(given.Messages, b.waiting[digest][0])
	}
	err := b.fn(ctx, tx, given)
	failureOf := func(digest string) error { return given.Err(b.waiting[digest][0]) }
	failed := slices.DeleteFunc(digests, func(digest string) bool { return failureOf(digest) == nil })
	if len(failed) == 0 {
		return err
	}

	// From here on fn's own error is ignored, as the aborted transaction may have caused it.
	aborted, err := abandon(ctx, b.box.db.Use(tx))
	if err != nil {
		// The message's error is not wrapped, or its verdict would apply to the whole batch.
		return fmt.Errorf("the inbox's transaction was lost: %w; the handler reported: %s", err, fmt.Sprint(failureOf(failed[0])))
	}
	if aborted && len(failed) > 1 {
		return errBlameUnclear
	}
	for _, digest := range failed {
		b.batch.Fail(b.waiting[digest][0], failureOf(digest))
		b.waiting[digest] = b.waiting[digest][1:]
	}
	return errFailedSingly
}

// abandon rolls tx back, and reports whether a statement had aborted it. It returns
// an error if the transaction was gone already, with its connection or its context.
func abandon(ctx context.Context, tx postgres.Transaction) (aborted bool, err error) {
	refusal := tx.Query(ctx, "SELECT 1", nil, nil)
	err = tx.Rollback(ctx)
	return refusal != nil, err
}
