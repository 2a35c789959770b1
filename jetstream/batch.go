package jetstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/engine/batch"
)

// BatchLimits say when a batch is complete: at whichever is reached first. A zero
// field takes its default.
type BatchLimits struct {
	// Size is the most messages, 100 by default. The consumer's max_ack_pending
	// must leave room for that in each replica.
	Size int
	// Bytes is the most payload, 4 MiB by default. A larger message goes alone.
	// A replica holds no more than 32 MiB of a consumer's messages.
	Bytes int
	// Wait is how long the first message waits for others, 1 s by default.
	Wait time.Duration
}

// Batch is what a batch handler receives. Its methods are safe for concurrent use.
type Batch[T any] struct {
	// Messages are in no certain order. Do not change one: if the call fails, a
	// later call gets it again.
	Messages []*Message[T]

	mu       sync.Mutex
	failures map[*Message[T]]error
}

// Fail gives one message an outcome of its own. err may be a verdict; nil takes
// the failure back.
//
// If the handler fails several messages and also returns an error, one of them may
// have broken a transaction for the rest. They are then tried again in smaller
// batches before any is given up on.
func (b *Batch[T]) Fail(msg *Message[T], err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures == nil {
		b.failures = map[*Message[T]]error{}
	}
	b.failures[msg] = err
}

// Err returns what [Batch.Fail] was told of the message, or nil.
func (b *Batch[T]) Err(msg *Message[T]) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failures[msg]
}

// HandleBatch is as [Event.Handle], but fn gets several messages. They are kept
// alive while they gather, and acked only once fn has returned nil. Stop flushes.
//
// If fn fails, it is called again at once with halves of the batch, to find a
// message that is to blame; what still fails is retried on the curve. No message
// is dead-lettered or dropped for what may be the fault of another.
// [RetryAfter] says that no message is to blame, and skips the halving until the
// last attempt.
//
// A batch counts as one toward the concurrency, and the timeout is for each call.
// Middleware wraps each message, and fn's context has the values of the first one's.
func (e Event[T]) HandleBatch(m *Module, limits BatchLimits, fn func(context.Context, *Batch[T]) error, opts ...HandleOption) {
	registerBatch(m, KindEvent, string(e), limits, fn, opts)
}

// HandleBatch is as [Event.HandleBatch].
func (b Broadcast[T]) HandleBatch(m *Module, limits BatchLimits, fn func(context.Context, *Batch[T]) error, opts ...HandleOption) {
	registerBatch(m, KindBroadcast, string(b), limits, fn, opts)
}

func registerBatch[T any](m *Module, kind Kind, pattern string, limits BatchLimits, fn func(context.Context, *Batch[T]) error, opts []HandleOption) {
	limits = BatchLimits{cmp.Or(limits.Size, 100), cmp.Or(limits.Bytes, 4<<20), cmp.Or(limits.Wait, time.Second)}
	inBatches := HandleOption{func(h *handler) {
		h.BatchSize, h.BatchWait = limits.Size, limits.Wait
		if limits.Size < 0 || limits.Bytes < 0 || limits.Wait < 0 {
			h.Mistakes = append(h.Mistakes, "a limit of its batches is negative")
		}
	}}
	m.register(kind, pattern, batched(limits, fn), append(slices.Clip(opts), inBatches))
}

func batched[T any](limits BatchLimits, fn func(context.Context, *Batch[T]) error) erased {
	if fn == nil {
		return erased{}
	}
	gatherer := &batch.Gatherer[*Message[T]]{
		Size: limits.Size, Bytes: limits.Bytes, Wait: limits.Wait,
		Call: func(ctx context.Context, messages []*Message[T], failures []error) error {
			b := &Batch[T]{Messages: slices.Clone(messages)} // fn may sort them
			err := fn(ctx, b)
			for i, msg := range messages {
				failures[i] = b.Err(msg)
			}
			return err
		},
	}
	return erased{Types: typesOf[T](), invoke: func(ctx context.Context, r *reader, raw Message[[]byte]) error {
		if raw.ticket == nil {
			return errors.New("middleware gave a batch handler a new Message; it must pass on the one it got, or a copy")
		}
		msg, err := decoded[T](r, &raw)
		if err != nil {
			return err
		}
		return gatherer.Handle(ctx, raw.ticket, msg, len(raw.Data))
	}}
}
