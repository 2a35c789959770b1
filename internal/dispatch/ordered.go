package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/consume"
	"github.com/jetbind/jetbind/internal/link"
)

// HandleInPlace retries a message of an ordered stream until it is handled,
// dropped or dead-lettered. The handler gets ctx; the waits end with running,
// and the stream keeps the message for the next start. await lets each attempt begin.
func (p *Dispatcher) HandleInPlace(ctx, running context.Context, d *consume.Delivery, await func() bool) {
	route, routed := p.Routes.Find(d.Subject)
	if !routed {
		p.report(Result{Subject: d.Subject, Header: d.Header, Attempt: 1, Outcome: Skipped})
		return
	}
	for d.Attempt = 1; await(); d.Attempt++ {
		result := route.Timed(ctx, d)
		verdict := Verdict{Outcome: Acked}
		if result.Err != nil {
			verdict = verdictOn(result.Err, d.Attempt, route.Retry)
		}
		switch result.Outcome = verdict.Outcome; {
		case result.Err != nil && ctx.Err() != nil:
			return
		case result.Outcome == DeadLettered, result.Outcome == Retried && p.Attempts > 0 && d.Attempt >= p.Attempts:
			p.deadLetterInPlace(ctx, running, d, result)
			return
		}
		if p.report(result); result.Outcome != Retried {
			return
		}
		backoff.Sleep(running, verdict.Delay)
	}
}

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
