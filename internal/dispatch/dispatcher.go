// Package dispatch decides what becomes of each delivery: which handler runs,
// and whether the message is then acked, retried or dead-lettered.
package dispatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/consume"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// ErrNoHandler is the failure of a message that no route matches.
var ErrNoHandler = errors.New("no handler")

// Route is a handler and how to run it.
type Route struct {
	Pattern string
	Timeout time.Duration   // 0 is none
	Retry   []time.Duration // the last delay repeats
	Run     func(context.Context, *consume.Delivery) error
}

// Result tells what became of a delivery.
type Result struct {
	Pattern  string // empty if no handler ran
	Subject  string
	Header   nats.Header
	Attempt  int
	Outcome  Outcome
	Err      error
	Duration time.Duration
}

// Dispatcher handles the deliveries of one consumer.
type Dispatcher struct {
	Service string
	Routes  subject.Tree[*Route]
	// Retry is the curve for messages without a handler.
	Retry []time.Duration
	// Attempts is the limit where the server has none; below 1 there is none at all.
	Attempts    int
	DeadLetters *DeadLetters
	Observe     func(Result) // may be nil
	Log         *slog.Logger

	givenUp recentSet
}

// Handle runs d's handler and returns what to tell the server.
func (p *Dispatcher) Handle(ctx context.Context, d *consume.Delivery) consume.Settlement {
	result := Result{Subject: d.Subject, Header: d.Header, Attempt: d.Attempt}
	route, routed := p.Routes.Find(d.Subject)
	curve := p.Retry
	if routed {
		result.Pattern, curve = route.Pattern, route.Retry
	}
	switch limit := p.limit(d); {
	case d.Attempt > 1 && p.givenUp.has(d.Sequence, d.StoredAt):
		return p.leave(d)
	case !routed && !claims(d.Binding, d.Subject):
		result.Outcome = Skipped
		p.report(result)
		return consume.Ack
	case limit > 0 && d.Attempt > limit:
		result.Attempt, result.Err = limit, errExhausted
		return p.deadLetter(ctx, d, result)
	case !routed:
		result.Err = fmt.Errorf("%w for %s", ErrNoHandler, d.Subject)
	case p.Observe == nil:
		result.Err = route.Call(ctx, d)
	default:
		began := time.Now()
		result.Err = route.Call(ctx, d)
		result.Duration = time.Since(began)
	}
	return p.settle(ctx, d, curve, result)
}

// Call runs the handler within its timeout, and makes an error of its panic.
func (r *Route) Call(ctx context.Context, d *consume.Delivery) (err error) {
	defer Recover(&err)
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.Timeout)
		defer cancel()
	}
	return r.Run(ctx, d)
}

func (p *Dispatcher) settle(ctx context.Context, d *consume.Delivery, curve []time.Duration, result Result) consume.Settlement {
	if result.Err == nil {
		result.Outcome = Acked
		p.report(result)
		return consume.Ack
	}
	verdict := verdictOn(result.Err, d.Attempt, curve)
	switch {
	case verdict.Outcome == Dropped:
		result.Outcome = Dropped
		p.report(result)
		return consume.Term(wire.Dropped + wire.Line(Reason(result.Err), 256))
	case ctx.Err() != nil: // Stop ran out of time; the message is not to blame
		verdict.Delay = 0
	case verdict.Outcome == DeadLettered, p.IsLast(d):
		return p.deadLetter(ctx, d, result)
	}
	result.Outcome = Retried
	p.report(result)
	return d.Nak(verdict.Delay)
}

func verdictOn(err error, attempt int, curve []time.Duration) (verdict Verdict) {
	verdict.Outcome = Retried
	if len(curve) > 0 {
		verdict.Delay = curve[min(attempt, len(curve))-1]
	}
	var brokenUnwrap error
	defer Recover(&brokenUnwrap)
	if chosen, ok := errors.AsType[*Verdict](err); ok {
		return *chosen
	}
	return verdict
}

// IsLast reports whether d is its message's last attempt.
func (p *Dispatcher) IsLast(d *consume.Delivery) bool {
	limit := p.limit(d)
	return limit > 0 && d.Attempt >= limit
}

func (p *Dispatcher) limit(d *consume.Delivery) int {
	if limit := d.Binding.Consumer.Config.MaxDeliver; limit > 0 {
		return limit
	}
	return p.Attempts
}

// claims reports whether a message without a handler is the service's business.
// On a shared log, one that only a wildcard let in is meant for someone else.
func claims(b *consume.Binding, s string) bool {
	filters := link.Filters(b.Consumer.Config)
	return b.Stream.Config.Retention == natsjs.WorkQueuePolicy || slices.Contains(filters, s) ||
		!subject.SetOf(filters...).Covers(s) // a newer replica has just added a filter
}

func (p *Dispatcher) deadLetter(ctx context.Context, d *consume.Delivery, result Result) consume.Settlement {
	l := p.letter(d.Binding, link.Stored{
		Subject: d.Subject, Header: d.Header, Data: d.Data, Sequence: d.Sequence, Time: d.StoredAt,
	}, result)
	result.Outcome = DeadLettered
	switch err := p.DeadLetters.Try(ctx, l); {
	case err == nil:
		p.report(result)
		return consume.Term(wire.DeadLettered)
	case errors.Is(err, errNotTaken):
		p.report(result)
		p.givenUp.add(d.Sequence, d.StoredAt)
		return p.leave(d)
	}
	// Off the worker, so that a full DLQ does not hold up the healthy messages.
	// The loop waits for this goroutine, as it holds the delivery until then.
	go func() {
		if p.DeadLetters.Insist(ctx, l) != nil {
			d.Settle(d.Nak(0))
			return
		}
		p.report(result)
		d.Settle(consume.Term(wire.DeadLettered))
	}()
	return consume.Later
}

// leave keeps a message in its stream when nothing has taken its dead letter.
func (p *Dispatcher) leave(d *consume.Delivery) consume.Settlement {
	switch {
	case d.Binding.Stream.Config.Retention == natsjs.LimitsPolicy:
		return consume.Term("no dead letter stream")
	case d.Binding.Consumer.Config.MaxDeliver > 0:
		return d.Nak(time.Millisecond) // uses up its deliveries, which frees its slot
	}
	return d.Nak(time.Hour)
}

func (p *Dispatcher) letter(b *consume.Binding, m link.Stored, result Result) letter.Letter {
	return letter.Letter{
		Subject: m.Subject, Header: m.Header, Data: m.Data, Sequence: m.Sequence, StoredAt: m.Time,
		Service: p.Service, Stream: b.Consumer.Stream, Consumer: b.Consumer.Name,
		Reason: Reason(result.Err), Attempts: result.Attempt, FailedAt: time.Now(),
		Terminated: verdictOn(result.Err, 1, nil).Outcome == DeadLettered,
	}
}

func (p *Dispatcher) report(r Result) {
	switch r.Outcome {
	case Retried:
		p.Log.Warn("message failed; it will be retried", "subject", r.Subject, "attempt", r.Attempt, "error", Reason(r.Err))
	case Dropped:
		p.Log.Info("message dropped by its handler", "subject", r.Subject, "reason", Reason(r.Err))
	case Skipped:
		p.Log.Debug("message skipped: only a wildcard filter let it in", "subject", r.Subject)
	case Acked, DeadLettered: // DeadLetters logs the latter
	}
	if p.Observe != nil {
		p.Observe(r)
	}
}
