package expiry

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
)

const (
	// replicationLag is how long a purge gets to reach the consumer's leader.
	replicationLag = 250 * time.Millisecond
	// gatherFor is the least time between two records of a loss that keeps growing.
	// A consumer that is paused for a day would otherwise cause thousands.
	gatherFor = 15 * time.Minute
)

// Options say which consumer a [Watcher] watches, and whom it tells.
type Options struct {
	API                       link.API
	Service, Stream, Consumer string
	// DLQ is nil if losses are only logged.
	DLQ *letter.Writer
	Log *slog.Logger
	// Warn is told of a loss that cannot be recorded yet. It gets "" once all are.
	Warn func(text string)
}

// Watcher looks for the losses of one durable consumer. The evidence of a loss
// lasts only until the consumer gets a newer message. It is safe for concurrent use.
type Watcher struct {
	options Options

	// turn guards the fields below. Unlike a mutex, it lets a caller stop waiting when
	// its context ends, which matters while another caller reads a long DLQ.
	turn   *semaphore.Weighted
	ledger ledger
	// judged is the stream as it was at the last look that came to a conclusion.
	judged *natsjs.StreamInfo
	// created is when the consumer was created. A new one resets delivered and lost.
	created time.Time
	// delivered is the furthest that the consumer was seen to be, and lost is the
	// last sequence that was found to be lost.
	delivered, lost uint64
	// waiting are the losses that are not recorded yet, oldest first.
	waiting    []letter.Loss
	recordedAt time.Time
	warned     bool
}

// NewWatcher returns a watcher that has not looked yet.
func NewWatcher(options Options) *Watcher {
	return &Watcher{options: options, turn: semaphore.NewWeighted(1), ledger: ledger{writer: options.DLQ}}
}

// Check looks once, and records what it finds. What it cannot record before ctx
// ends, it keeps for the next call.
func (w *Watcher) Check(ctx context.Context) {
	err := w.turn.Acquire(ctx, 1)
	if err != nil {
		return
	}
	defer w.turn.Release(1)
	growing, err := w.look(ctx)
	if err != nil && ctx.Err() == nil {
		w.options.Log.Debug("the look for expired messages failed; it will be repeated", "stream", w.options.Stream, "error", err)
	}
	if !growing || len(w.waiting) > 1 || time.Since(w.recordedAt) >= gatherFor {
		w.record(ctx)
	}
}

// Flush records what earlier checks have kept.
func (w *Watcher) Flush(ctx context.Context) {
	err := w.turn.Acquire(ctx, 1)
	if err != nil {
		return
	}
	defer w.turn.Release(1)
	w.record(ctx)
}

// look adds any new loss to those that wait to be recorded. It reports whether that
// loss continues the one before it.
func (w *Watcher) look(ctx context.Context) (growing bool, err error) {
	stream, err := w.options.API.Stream(ctx, w.options.Stream)
	if err != nil {
		return false, err
	}
	loss, err := w.findLoss(ctx, stream)
	if err != nil {
		return false, err
	}
	w.judged = stream
	if loss == nil {
		return false, nil
	}
	growing = w.lost > 0 && loss.First == w.lost+1
	w.lost = loss.Last
	if growing && len(w.waiting) > 0 {
		w.waiting[len(w.waiting)-1].Last = loss.Last
	} else {
		w.waiting = append(w.waiting, *loss)
	}
	return growing, nil
}

// findLoss returns what a limit has deleted since the last look, or nil.
func (w *Watcher) findLoss(ctx context.Context, stream *natsjs.StreamInfo) (*letter.Loss, error) {
	if !hasDeletingLimit(stream.Config) {
		return nil, nil
	}
	consumer, err := w.options.API.Consumer(ctx, w.options.Stream, w.options.Consumer)
	if err != nil {
		return nil, err
	}
	if !consumer.Created.Equal(w.created) {
		w.created, w.delivered, w.lost = consumer.Created, 0, 0
	}
	w.delivered = max(w.delivered, consumer.Delivered.Stream)
	gap, reason := prove(stream, consumer)
	gap.first = max(gap.first, w.delivered+1, w.lost+1)
	if w.judged != nil && w.judged.Created.Equal(stream.Created) {
		// What was gone at the last look was judged then. That a limit has been reached
		// since, or a filter widened, says nothing of why it went.
		gap.first = max(gap.first, w.judged.State.FirstSeq)
	}
	if reason == "" || gap.isEmpty() {
		return nil, nil
	}
	confirmed, err := w.confirm(ctx, stream, consumer)
	if !confirmed {
		return nil, err
	}
	return &letter.Loss{
		Service: w.options.Service, Stream: w.options.Stream, Consumer: w.options.Consumer, ConsumerCreated: consumer.Created,
		First: gap.first, Last: gap.last, FoundAt: stream.TimeStamp, Reason: reason,
	}, nil
}

// confirm rules out that the gap comes from reading the stream and the consumer at
// different moments. In between, the stream may have been recreated, or a purge may
// have reached the stream but not yet the consumer.
func (w *Watcher) confirm(ctx context.Context, stream *natsjs.StreamInfo, consumer *natsjs.ConsumerInfo) (bool, error) {
	if stream.Config.Replicas > 1 {
		backoff.Sleep(ctx, replicationLag)
		later, err := w.options.API.Consumer(ctx, w.options.Stream, w.options.Consumer)
		if err != nil || later.Delivered.Stream != consumer.Delivered.Stream {
			return false, err
		}
	}
	later, err := w.options.API.Stream(ctx, w.options.Stream)
	return err == nil && later.Created.Equal(stream.Created) && holdsOnlyMessages(later.Config), err
}

// record stores the waiting losses in order, and stops at the first that fails.
func (w *Watcher) record(ctx context.Context) {
	for len(w.waiting) > 0 {
		loss := w.waiting[0]
		err := w.store(ctx, loss)
		if err != nil {
			w.warn(loss, err)
			return
		}
		w.waiting = w.waiting[1:]
		w.recordedAt = time.Now()
	}
	if w.warned {
		w.warned = false
		w.options.Warn("")
	}
}

func (w *Watcher) store(ctx context.Context, loss letter.Loss) error {
	if w.options.DLQ == nil {
		w.options.Log.Error("messages expired unhandled, and the DLQ is off", attributes(loss)...)
		return nil
	}
	added, err := w.ledger.add(ctx, loss)
	for _, part := range added {
		w.options.Log.Error("messages expired unhandled, and the DLQ has a case for them", attributes(part)...)
	}
	return err
}

// warn also logs the loss, which would be forgotten if the process died now.
func (w *Watcher) warn(loss letter.Loss, err error) {
	if !w.warned {
		w.options.Log.Error("messages expired unhandled, and recording that will be tried again", append(attributes(loss), "error", err)...)
	}
	w.warned = true
	w.options.Warn(fmt.Sprintf("messages %d to %d expired unhandled, which is not recorded yet: %v", loss.First, loss.Last, err))
}

func attributes(l letter.Loss) []any {
	return []any{"stream", l.Stream, "consumer", l.Consumer, "first_sequence", l.First, "last_sequence", l.Last, "reason", l.Reason}
}
