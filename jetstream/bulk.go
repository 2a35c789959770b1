package jetstream

import (
	"context"
	"fmt"

	"github.com/jetbind/jetbind/internal/send"
)

// Bulk is a list of messages to publish together, which the contracts' Add
// methods fill. The zero value is empty. It is not safe for concurrent use.
type Bulk struct {
	drafts []send.Draft
}

// Published is the outcome of one message of a [Bulk].
type Published struct {
	Receipt
	Err error
}

// Add appends the event to b. data is encoded only when b is published.
func (e Event[T]) Add(b *Bulk, data T, opts ...SendOption) {
	b.drafts = append(b.drafts, send.NewDraft(KindEvent, string(e), data, opts))
}

// Add is as [Event.Add].
func (b Broadcast[T]) Add(to *Bulk, data T, opts ...SendOption) {
	to.drafts = append(to.drafts, send.NewDraft(KindBroadcast, string(b), data, opts))
}

// Add is as [Event.Add].
func (o Ordered[T]) Add(b *Bulk, data T, opts ...SendOption) {
	b.drafts = append(b.drafts, send.NewDraft(KindOrdered, string(o), data, opts))
}

// Len is the number of messages.
func (b *Bulk) Len() int { return len(b.drafts) }

// Publish sends the messages in order, thousands at a time, each by the rules of
// [Event.Publish]. One that is retried may be stored after later ones; where
// that must not happen, use [Bulk.PublishAtomic].
//
// It returns an outcome for each message, in order. The error is nil only if all
// were stored, and wraps the first failure. Publishing b again sends new copies,
// except of the messages that were given an ID with [WithID].
func (b *Bulk) Publish(ctx context.Context, to Target) ([]Published, error) {
	outcomes := make([]Published, b.Len())
	err := send.PublishAll(ctx, to.route(), b.drafts, func(i int, receipt send.Receipt, err error) {
		outcomes[i] = Published{Receipt: Receipt(receipt), Err: err}
	})
	return outcomes, err
}

// PublishAtomic stores all the messages, next to each other, or none. They must be
// at most 1000, for one stream, and not scheduled. The stream needs allow_atomic,
// and so nats-server 2.12; otherwise the error matches [ErrNotAtomic]. A stream takes
// 50 such batches at once, and further ones wait their turn.
//
// It retries as [Event.Publish] does. If the stream already has one of the IDs,
// nothing is stored and the error matches [ErrDuplicateID].
func (b *Bulk) PublishAtomic(ctx context.Context, to Target) ([]Receipt, error) {
	receipts := make([]Receipt, b.Len())
	err := send.PublishAtomic(ctx, to.route(), b.drafts, func(i int, receipt send.Receipt) {
		receipts[i] = Receipt(receipt)
	})
	if err != nil {
		return nil, fmt.Errorf("publish atomically: %w", err)
	}
	return receipts, nil
}
