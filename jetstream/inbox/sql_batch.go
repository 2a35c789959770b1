package inbox

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"

	"github.com/jetbind/jetbind/jetstream"
)

var errFailedSingly = errors.New("the handler failed single messages")

// SQLBatchHandler is [SQLHandler] for a batch: fn gets the messages whose keys are
// new, each key once, and is not called if there are none.
//
// If fn fails single messages, its transaction is rolled back and it is called
// again without them, so nothing that it wrote for those is committed.
func SQLBatchHandler[T any](box *SQL, key Key[T], fn func(context.Context, *sql.Tx, *jetstream.Batch[T]) error) func(context.Context, *jetstream.Batch[T]) error {
	if box == nil || key == nil || fn == nil {
		return nil
	}
	return func(ctx context.Context, batch *jetstream.Batch[T]) error {
		b := keyBatch(batch, key)
		for len(b.byDigest) > 0 {
			err := box.transact(ctx, slices.Collect(maps.Keys(b.byDigest)), func(tx *sql.Tx, fresh map[string]bool) error {
				return b.handle(fresh, func(unseen *jetstream.Batch[T]) error { return fn(ctx, tx, unseen) })
			})
			if !errors.Is(err, errFailedSingly) {
				return err
			}
		}
		return nil
	}
}

// keyedBatch is a batch with those of its messages that have not failed.
type keyedBatch[T any] struct {
	*jetstream.Batch[T]
	digests  map[*jetstream.Message[T]]string
	byDigest map[string][]*jetstream.Message[T]
}

func keyBatch[T any](batch *jetstream.Batch[T], key Key[T]) keyedBatch[T] {
	b := keyedBatch[T]{batch, map[*jetstream.Message[T]]string{}, map[string][]*jetstream.Message[T]{}}
	for _, msg := range batch.Messages {
		if digest, err := key.digest(msg); err != nil {
			batch.Fail(msg, err)
		} else {
			b.digests[msg], b.byDigest[digest] = digest, append(b.byDigest[digest], msg)
		}
	}
	return b
}

// handle gives fn the first message of each fresh key. When one fails, the next
// with its key takes its place in the next call.
func (b keyedBatch[T]) handle(fresh map[string]bool, fn func(*jetstream.Batch[T]) error) error {
	given := slices.DeleteFunc(slices.Clone(b.Messages), func(msg *jetstream.Message[T]) bool {
		digest := b.digests[msg]
		return !fresh[digest] || b.byDigest[digest][0] != msg
	})
	if len(given) == 0 {
		return nil
	}
	unseen := &jetstream.Batch[T]{Messages: slices.Clone(given)}
	err := fn(unseen)
	for _, msg := range given {
		if failure, digest := unseen.Err(msg), b.digests[msg]; failure != nil {
			b.Fail(msg, failure)
			if b.byDigest[digest] = b.byDigest[digest][1:]; len(b.byDigest[digest]) == 0 {
				delete(b.byDigest, digest)
			}
			err = errFailedSingly // its own error may be of the transaction that they broke
		}
	}
	return err
}
