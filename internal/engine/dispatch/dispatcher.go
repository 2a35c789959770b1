// Package dispatch decides what becomes of each delivery: which handler runs,
// and whether the message is then acked, retried or dead-lettered.
package dispatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/outage"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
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
	Breaker *outage.Breaker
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
	// Retry is the curve for messages without a handler.
	Retry []time.Duration
	// Attempts is the limit where the server has none; below 1 there is none at all.
	Attempts int
	// OutageLimit is nil for the default, which follows from each route's retries.
	OutageLimit *time.Duration
	// Bound says that someone else chose the consumer's filters.
	Bound       bool
	DeadLetters *DeadLetters
	// Recheck is called when a dead letter is delivered, which may mean that the
	// infrastructure now feeds the service its own. It may be nil.
	Recheck func()
	// Obsolete says why a message needs no handling, or returns "". It may be nil.
	Obsolete func(context.Context, *consume.Delivery) string
	// Abandoned is told the headers of each message that has failed for good. It may be nil.
	Abandoned func(nats.Header)
	Observe   func(Result) // may be nil
	Log       *slog.Logger

	routes   subject.Tree[*Route]
	patterns []string  // those of the routes, as whole subjects
	givenUp  recentSet // failed for good, and nothing took their letters
	answered recentSet // stored commands that have run
}

// Add routes the subjects that pattern matches.
func (p *Dispatcher) Add(pattern string, route *Route) {
	p.routes.Put(pattern, route)
	p.patterns = append(p.patterns, pattern)
}

// Handle runs d's handler and returns what to tell the server.
func (p *Dispatcher) Handle(ctx context.Context, d *consume.Delivery) consume.Settlement {
	result := Result{Subject: d.Subject, Header: d.Header, Attempt: d.Attempt}
	route, routed := p.routes.Find(d.Subject)
	if routed {
		result.Pattern = route.Pattern
	}
	switch limit := p.limit(d); {
	case d.Attempt > 1 && p.givenUp.has(d.Sequence, d.StoredAt):
		return p.leave(d)
	case !routed && p.isMeantForOthers(d):
		result.Outcome = Skipped
		p.report(result)
		return consume.Ack
	case routed && p.isObsolete(ctx, d):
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
	return p.settle(ctx, d, route, result)
}

func (p *Dispatcher) isObsolete(ctx context.Context, d *consume.Delivery) bool {
	if p.Obsolete == nil {
		return false
	}
	reason := p.Obsolete(ctx, d)
	if reason != "" {
		p.Log.Debug("message skipped: "+reason, "subject", d.Subject)
	}
	return reason != ""
}

// Call runs the handler within its timeout, and makes an error of its panic.
func (r *Route) Call(ctx context.Context, d *consume.Delivery) (err error) {
	defer graceful.Recover(&err)
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.Timeout)
		defer cancel()
	}
	return r.Run(ctx, d)
}

// settle acts on a result. The route is nil for a message without a handler.
func (p *Dispatcher) settle(ctx context.Context, d *consume.Delivery, route *Route, result Result) consume.Settlement {
	policy := p.policy(d, route)
	next := decide(result.Err, d.Attempt, policy)
	switch {
	case next.outcome == Acked:
		route.Breaker.Succeeded(d.Sequence)
	case next.outcome != Dropped && ctx.Err() != nil:
		// Stop ran out of time, and the message is not to blame.
		next = decision{outcome: Retried}
	case next.plain && route != nil && route.Breaker.Holds(p.failure(heldDelivery{d, policy}, d, result, policy)):
		next.outcome = Held
	}
	if next.outcome == DeadLettered {
		return p.deadLetter(ctx, d, result)
	}
	result.Outcome = next.outcome
	p.report(result)
	switch next.outcome {
	case Acked:
		return consume.Ack
	case Dropped:
		return consume.Term(wire.Dropped + wire.Line(Reason(result.Err), 256))
	case Held:
		return consume.Later
	}
	return d.Nak(next.delay)
}

func (p *Dispatcher) policy(d *consume.Delivery, route *Route) Policy {
	if route == nil {
		return Policy{Attempts: p.limit(d), Retry: p.Retry}
	}
	return Policy{Attempts: p.limit(d), Retry: route.Retry}
}

func (p *Dispatcher) failure(m outage.Message, d *consume.Delivery, result Result, policy Policy) outage.Failure {
	f := outage.Failure{
		Message: m, Sequence: d.Sequence, Attempt: d.Attempt, Counts: d.Counts,
		Reason: wire.Line(Reason(result.Err), 256), Limit: policy.defaultOutageLimit(),
	}
	if p.OutageLimit != nil {
		f.Limit = *p.OutageLimit
	}
	return f
}

// heldDelivery is a delivery while a breaker holds it.
type heldDelivery struct {
	*consume.Delivery
	policy Policy
}

// HandBack costs the message a delivery. The delay keeps a rolling restart during
// an outage from passing it from replica to replica until it has none left.
func (h heldDelivery) HandBack() { h.Settle(h.Nak(h.policy.delayAfter(math.MaxInt))) }

// IsLast reports whether d is its message's last attempt.
func (p *Dispatcher) IsLast(d *consume.Delivery) bool { return p.policy(d, nil).isLast(d.Attempt) }

func (p *Dispatcher) limit(d *consume.Delivery) int {
	if limit := d.Binding.Consumer.Config.MaxDeliver; limit > 0 {
		return limit
	}
	return p.Attempts
}

// isMeantForOthers reports whether a message without a handler came only because
// the owner of a consumer on a log chose a wider filter than the handlers need.
// Any other filter, and one that we have not seen yet, may be there for the
// handler of a newer replica.
func (p *Dispatcher) isMeantForOthers(d *consume.Delivery) bool {
	if !p.Bound || d.Binding.Stream.Config.Retention == natsjs.WorkQueuePolicy {
		return false
	}
	admitted := false
	for _, filter := range natsconfig.Filters(d.Binding.Consumer.Config) {
		if !subject.Contains(filter, d.Subject) {
			continue
		}
		_, _, servesUs := subject.FirstOverlap([]string{filter}, p.patterns)
		if !servesUs {
			return false
		}
		admitted = true
	}
	return admitted
}

func (p *Dispatcher) deadLetter(ctx context.Context, d *consume.Delivery, result Result) consume.Settlement {
	l := p.letter(d.Binding, link.Stored{
		Subject: d.Subject, Header: d.Header, Data: d.Data, Sequence: d.Sequence, Time: d.StoredAt,
	}, result)
	result.Outcome = DeadLettered
	if p.Recheck != nil && d.Header["x-dead-letter-reason"] != nil {
		p.Recheck()
	}
	switch err := p.offer(ctx, l); {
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

// offer makes the first try at storing a letter.
func (p *Dispatcher) offer(ctx context.Context, l letter.Letter) error {
	err := p.DeadLetters.Try(ctx, l)
	if p.Abandoned != nil {
		p.Abandoned(l.Header)
	}
	return err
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
		Terminated: VerdictOf(result.Err) == DeadLettered,
	}
}

func (p *Dispatcher) report(r Result) {
	switch r.Outcome {
	case Retried:
		p.Log.Warn("message failed; it will be retried", "subject", r.Subject, "attempt", r.Attempt, "error", Reason(r.Err))
	case Dropped:
		p.Log.Info("message dropped by its handler", "subject", r.Subject, "reason", Reason(r.Err))
	case Held:
		p.Log.Debug("message failed during an outage; it is held", "subject", r.Subject, "error", Reason(r.Err))
	case Skipped:
		if r.Pattern == "" {
			p.Log.Debug("message skipped: no handler takes it, and it is meant for others", "subject", r.Subject)
		}
	case Acked, DeadLettered: // DeadLetters logs the latter
	}
	if p.Observe != nil {
		p.Observe(r)
	}
}
