package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/send/bulk"
)

// Bulk is a list of messages to publish together, which the contracts' Add
// methods fill. The zero value is empty. It is not safe for concurrent use.
type Bulk struct {
	entries []func(Target) (*Outgoing, error)
}

// Published is the outcome of one message of a [Bulk].
type Published struct {
	Receipt
	Err error
}

// Add appends the event to b. data is encoded only when b is published.
func (e Event[T]) Add(b *Bulk, data T, opts ...SendOption) { add(b, eventKind, string(e), data, opts) }

// Add is as [Event.Add].
func (b Broadcast[T]) Add(to *Bulk, data T, opts ...SendOption) {
	add(to, broadcastKind, string(b), data, opts)
}

// Add is as [Event.Add].
func (o Ordered[T]) Add(b *Bulk, data T, opts ...SendOption) {
	add(b, orderedKind, string(o), data, opts)
}

func add[T any](b *Bulk, k *kind, pattern string, data T, opts []SendOption) {
	opts = slices.Clone(opts)
	b.entries = append(b.entries, func(to Target) (*Outgoing, error) { return prepare(to, k, pattern, data, opts) })
}

// Len is the number of messages.
func (b *Bulk) Len() int { return len(b.entries) }

// Publish sends the messages in order, thousands at a time, each by the rules of
// [Event.Publish]. One that is retried may be stored after later ones; where
// that must not happen, use [Bulk.PublishAtomic].
//
// It returns an outcome for each message, in order. The error is nil only if all
// were stored, and wraps the first failure. Publishing b again sends new copies,
// but for the messages that have an ID of the caller's.
func (b *Bulk) Publish(ctx context.Context, to Target) ([]Published, error) {
	s := sending{outcomes: make([]Published, b.Len())}
	api, err := to.api()
	if err != nil {
		for i := range s.outcomes {
			s.outcomes[i].Err = err
		}
		return s.finish()
	}
	pipeline := bulk.NewPipeline(api, b.Len())
	delayed := delayedItems{api: api, pipeline: pipeline, keyed: map[string]bool{}}
	for i, entry := range b.entries {
		out, err := entry(to)
		if err != nil {
			s.outcomes[i].Err = err
			continue
		}
		switch item := s.begin(ctx, out, i); {
		case item == nil:
		case item.out.timing != nil:
			delayed.add(ctx, item)
		default:
			pipeline.Add(ctx, item)
		}
	}
	pipeline.Wait(ctx)
	return s.finish()
}

// delayedItems puts the holders of a Bulk's delayed messages into its pipeline.
type delayedItems struct {
	api      link.API
	pipeline *bulk.Pipeline
	keyed    map[string]bool // the subjects of the keyed holders that may be in flight
	// unreachable spares the later messages a wait that an earlier one had in vain.
	unreachable error
}

func (d *delayedItems) add(ctx context.Context, item *bulkItem) {
	err := d.unreachable
	if err == nil {
		item.holder, err = item.out.holder(ctx, d.api)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		d.unreachable = err
	}
	if err != nil {
		item.Done(link.Ack{}, err)
		return
	}
	if item.out.key != "" {
		// A retry of the earlier message with this key must not replace the later one.
		if d.keyed[item.holder.Subject] {
			d.pipeline.Wait(ctx)
			clear(d.keyed)
		}
		d.keyed[item.holder.Subject] = true
	}
	d.pipeline.Add(ctx, item)
}

// PublishAtomic stores all the messages, next to each other, or none. They must be
// at most 1000, of one kind, and not scheduled. The stream needs allow_atomic,
// and so nats-server 2.12; otherwise the error matches [ErrNotAtomic].
//
// It retries as [Event.Publish] does. If the stream already has one of the IDs,
// nothing is stored and the error matches [ErrDuplicateID].
func (b *Bulk) PublishAtomic(ctx context.Context, to Target) ([]Receipt, error) {
	api, err := to.api()
	var outs []*Outgoing
	if err == nil {
		outs, err = b.prepareAtomic(to)
	}
	if err != nil {
		return nil, fmt.Errorf("publish atomically: %w", err)
	}
	s := sending{outcomes: make([]Published, b.Len())}
	var items []*bulkItem
	var msgs []*nats.Msg
	for i, out := range outs {
		item := s.begin(ctx, out, i)
		if item == nil {
			err = fmt.Errorf("message %d was not sent: %w", i, errOrWithheld(s.outcomes[i].Err))
			break
		}
		items, msgs = append(items, item), append(msgs, item.Msg())
	}
	var ack link.Ack
	if err == nil && len(msgs) > 0 {
		ctx, cancel := bounded(ctx)
		defer cancel()
		ack, err = bulk.Atomic(ctx, api, msgs, !slices.ContainsFunc(outs, func(out *Outgoing) bool { return out.ownID }))
	}
	receipts := make([]Receipt, len(items))
	for i, item := range items {
		item.Done(ack, err)
		receipts[i] = item.out.receipt(ack)
		ack.Sequence++
	}
	if s.wrapped.Wait(); err != nil {
		return nil, fmt.Errorf("publish atomically: %w", err)
	}
	return receipts, nil
}

func (b *Bulk) prepareAtomic(to Target) ([]*Outgoing, error) {
	if b.Len() > bulk.MaxAtomic {
		return nil, fmt.Errorf("%w: %d messages, and the limit is %d", ErrTooLarge, b.Len(), bulk.MaxAtomic)
	}
	outs := make([]*Outgoing, b.Len())
	for i, entry := range b.entries {
		out, err := entry(to)
		if outs[i] = out; err == nil && (out.kind != outs[0].kind || out.timing != nil) {
			err = fmt.Errorf("%w: it is scheduled, or of another kind than the first", ErrInvalidMessage)
		}
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i, err)
		}
	}
	return outs, nil
}

func errOrWithheld(err error) error {
	if err == nil {
		return fmt.Errorf("%w: middleware withheld it", ErrInvalidMessage)
	}
	return err
}

// sending is a Bulk on its way.
type sending struct {
	outcomes []Published
	wrapped  sync.WaitGroup // the messages that are inside middleware
}

// begin returns the item to publish for out, or nil if it has its outcome already.
func (s *sending) begin(ctx context.Context, out *Outgoing, i int) *bulkItem {
	outcome, r := &s.outcomes[i], out.connection.run
	if len(r.module.wrapSend) == 0 {
		if outcome.Err = out.checkServer(); outcome.Err != nil {
			return nil
		}
		return &bulkItem{out: out, outcome: outcome}
	}
	// Middleware expects to wait for the outcome, so it gets a goroutine. The next
	// message begins only once this one has come through, which keeps the order.
	through := make(chan *bulkItem, 1)
	var once sync.Once
	out.divert = func(out *Outgoing) (outcome Published, taken bool) {
		item := &bulkItem{out: out, outcome: &outcome, done: make(chan struct{})}
		if once.Do(func() { taken = true }); taken {
			through <- item
			<-item.done
		}
		return outcome, taken
	}
	s.wrapped.Go(func() {
		defer once.Do(func() { through <- nil })
		defer graceful.Recover(&outcome.Err)
		outcome.Receipt, outcome.Err = r.send(ctx, out)
	})
	return <-through
}

func (s *sending) finish() ([]Published, error) {
	s.wrapped.Wait()
	first, failed := 0, 0
	for i, outcome := range slices.Backward(s.outcomes) {
		if outcome.Err != nil {
			first, failed = i, failed+1
		}
	}
	if failed == 0 {
		return s.outcomes, nil
	}
	return s.outcomes, fmt.Errorf("publish: %d of %d messages failed; message %d: %w", failed, len(s.outcomes), first, s.outcomes[first].Err)
}

type bulkItem struct {
	out     *Outgoing
	holder  *nats.Msg // what is sent in place of a delayed message
	outcome *Published
	done    chan struct{} // nil unless middleware waits
}

func (b *bulkItem) Msg() *nats.Msg {
	if b.holder != nil {
		return b.holder
	}
	return b.out.msg()
}

func (b *bulkItem) Done(ack link.Ack, err error) {
	if b.holder != nil {
		err = scheduling.Explain(err, b.holder.Subject)
	}
	*b.outcome = Published{Receipt: b.out.receipt(ack), Err: err}
	if b.done != nil {
		close(b.done)
	}
}
