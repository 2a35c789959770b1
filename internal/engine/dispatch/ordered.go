package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/link"
)

// HandleInPlace retries a message of an ordered stream until it is handled,
// dropped or dead-lettered. The handler gets ctx; the waits end with running,
// and the stream keeps the message for the next start. await lets each attempt begin.
func (p *Dispatcher) HandleInPlace(ctx, running context.Context, d *consume.Delivery, await func() bool) {
	route, routed := p.routes.Find(d.Subject)
	if !routed {
		p.report(Result{Subject: d.Subject, Header: d.Header, Attempt: 1, Outcome: Skipped})
		return
	}
	policy := p.policy(d, route)
	held := make(heldInPlace, 1)
	for d.Attempt = 1; await(); {
		result := route.Timed(ctx, d)
		next := decide(result.Err, d.Attempt, policy)
		switch {
		case next.outcome == Acked:
			route.Breaker.Succeeded(d.Sequence)
		case ctx.Err() != nil:
			return
		case next.plain && route.Breaker.Holds(p.failure(held, d, result, policy)):
			next.outcome = Held
		}
		if next.outcome == DeadLettered {
			p.deadLetterInPlace(ctx, running, d, result)
			return
		}
		result.Outcome = next.outcome
		p.report(result)
		switch next.outcome {
		case Held:
			select {
			case d.Counts = <-held:
			case <-running.Done():
			}
		case Retried:
			backoff.Sleep(running, next.delay)
			d.Attempt++
		default:
			return
		}
	}
}

// heldInPlace wakes the reader whose message a breaker holds.
type heldInPlace chan bool

func (h heldInPlace) Rerun(counts bool) { h <- counts }

// HandBack has nothing to do, as the stream keeps the message for the next start.
func (heldInPlace) HandBack() {}

// Timed calls the handler, and returns a result that lacks only its outcome.
func (r *Route) Timed(ctx context.Context, d *consume.Delivery) Result {
	began := time.Now()
	err := r.Call(ctx, d)
	return Result{Pattern: r.Pattern, Subject: d.Subject, Header: d.Header, Attempt: d.Attempt, Err: err, Duration: time.Since(began)}
}

func (p *Dispatcher) deadLetterInPlace(ctx, running context.Context, d *consume.Delivery, result Result) {
	l := p.letter(d.Binding, link.Stored{
		Subject: d.Subject, Header: d.Header, Data: d.Data, Sequence: d.Sequence, Time: d.StoredAt,
	}, result)
	l.Consumer = "" // each replica has its own, and this is one failure
	err := p.DeadLetters.Try(ctx, l)
	if err != nil && !errors.Is(err, errNotTaken) && p.DeadLetters.Insist(running, l) != nil {
		return
	}
	result.Outcome = DeadLettered
	p.report(result)
}
