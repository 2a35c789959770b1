package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/letter"
)

// errNotTaken means that the DLQ is off and no callback took the letter.
var errNotTaken = errors.New("nothing took the dead letter")

// DeadLetters takes the dead letters of one connection.
type DeadLetters struct {
	writer   *letter.Writer
	callback func(context.Context, letter.Letter) error
	log      *slog.Logger
	// turn lets one letter at a time probe a failing stream.
	turn chan struct{}

	mu      sync.Mutex
	waiting int
	cause   error
}

// NewDeadLetters returns a taker of letters. With a nil writer the DLQ is off;
// the callback may be nil too.
func NewDeadLetters(w *letter.Writer, callback func(context.Context, letter.Letter) error, log *slog.Logger) *DeadLetters {
	return &DeadLetters{writer: w, callback: callback, log: log, turn: make(chan struct{}, 1)}
}

// Blocked returns how many letters wait for the stream to take them, and why.
func (q *DeadLetters) Blocked() (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting == 0 {
		return 0, nil
	}
	return q.waiting, q.cause
}

// Try makes one attempt to hand l over. Only nil lets the message leave its stream.
func (q *DeadLetters) Try(ctx context.Context, l letter.Letter) error {
	if q.writer == nil {
		taken := q.callback != nil && q.notify(ctx, l)
		q.log.Error("message failed for good, and the DLQ is off", append(attributes(l), "taken_by_callback", taken)...)
		if !taken {
			return errNotTaken
		}
		return nil
	}
	_, cause := q.Blocked()
	if cause != nil {
		return cause // Others are waiting already, so a try would only hold up a worker.
	}
	return q.store(ctx, l)
}

// Insist retries a letter that [DeadLetters.Try] could not store, until ctx ends.
func (q *DeadLetters) Insist(ctx context.Context, l letter.Letter) error {
	q.count(1)
	defer q.count(-1)
	delay := backoff.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
	for {
		select {
		case q.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		err := q.store(ctx, l)
		if err != nil {
			delay.Wait(ctx)
		}
		<-q.turn
		if err == nil {
			return nil
		}
	}
}

func (q *DeadLetters) count(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting += n
}

func (q *DeadLetters) store(ctx context.Context, l letter.Letter) error {
	fresh, err := q.writer.Store(ctx, l)
	if ctx.Err() != nil && err != nil {
		return err
	}
	q.mu.Lock()
	changed := (err == nil) != (q.cause == nil)
	q.cause = err
	q.mu.Unlock()
	switch {
	case changed && err != nil:
		q.log.Error("dead letters cannot be stored; their messages stay in their streams until they can", "error", err)
	case changed:
		q.log.Info("dead letters are stored again")
	}
	if fresh {
		q.log.Error("message dead-lettered", attributes(l)...)
		if q.callback != nil {
			q.notify(ctx, l)
		}
	}
	return err
}

func (q *DeadLetters) notify(ctx context.Context, l letter.Letter) bool {
	err := func() (err error) {
		defer graceful.Recover(&err)
		return q.callback(ctx, l)
	}()
	if err != nil {
		q.log.Error("the dead letter callback failed", "subject", l.Subject, "error", Reason(err))
	}
	return err == nil
}

func attributes(l letter.Letter) []any {
	return []any{"subject", l.Subject, "stream", l.Stream, "consumer", l.Consumer, "sequence", l.Sequence, "attempts", l.Attempts, "reason", l.Reason}
}
