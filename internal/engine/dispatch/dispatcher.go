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

// Dispatcher handles the deliveries of one subscription.
type Dispatcher struct {
	Service string
	// Policy is for messages without a handler. Its Attempts is the limit for all
	// messages where the server has none.
	Policy Policy
	// OutageLimit is nil for the default, which follows from each route's retries.
	OutageLimit *time.Duration
	// Bound says that someone else chose the consumer's filters.
	Bound bool
	// Private says that each replica reads every message, through a consumer of its own.
	Private bool
	// Partitioned says that the consumer is one of several that each read every message.
	Partitioned bool
	DeadLetters *DeadLetters
	// Recheck is called when a dead letter is delivered, which may mean that the
	// infrastructure now feeds the service its own. It may be nil.
	Recheck func()
	// Obsolete says why a message needs no handling, or returns "". It may be nil.
	Obsolete func(context.Context, *consume.Delivery) string
	// Abandoned is told the headers of each message that has failed for good. It may be nil.
	Abandoned func(nats.Header)
	// Amend may change each dead letter before it is stored. It may be nil.
	Amend func(*letter.Letter)
	// Observe is told each result. It may be nil, which saves timing the handlers.
	Observe func(Result)
	Log     *slog.Logger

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

// Handle runs d's handler and returns what is to become of the message.
func (p *Dispatcher) Handle(ctx context.Context, d *consume.Delivery) consume.Settlement {
	result := resultOf(d)
	route, routed := p.routes.Find(d.Subject)
	if routed {
		result.Pattern = route.Pattern
	}
	limit := d.Binding.Attempts(p.Policy.Attempts)
	switch {
	case d.Attempt > 1 && p.givenUp.has(d.Sequence, d.StoredAt):
		return p.leave(d)
	case !routed && p.isMeantForOthers(d):
		return p.skip(result, "no handler takes it, and it is meant for others")
	case routed && p.Obsolete != nil && !d.IsGuest():
		reason := p.Obsolete(ctx, d)
		if reason != "" {
			return p.skip(result, reason)
		}
	}
	switch {
	case limit > 0 && d.Attempt > limit:
		result.Attempt, result.Err = limit, errExhausted
		return p.deadLetter(ctx, d, result)
	case routed:
		result.Duration, result.Err = p.call(ctx, route, d)
	default:
		result.Err = fmt.Errorf("%w for %s", ErrNoHandler, d.Subject)
	}
	return p.settle(ctx, d, route, result)
}

func resultOf(d *consume.Delivery) Result {
	return Result{Subject: d.Subject, Header: d.Header, Attempt: d.Attempt}
}

func (p *Dispatcher) skip(result Result, reason string) consume.Settlement {
	p.Log.Debug("message skipped: "+reason, "subject", result.Subject)
	result.Outcome = Skipped
	p.report(result)
	return consume.Ack
}

// call runs the handler, and times it if anyone will be told.
func (p *Dispatcher) call(ctx context.Context, route *Route, d *consume.Delivery) (time.Duration, error) {
	if p.Observe == nil {
		return 0, route.call(ctx, d)
	}
	began := time.Now()
	err := route.call(ctx, d)
	return time.Since(began), err
}

// call runs the handler within its timeout, and makes an error of its panic.
func (r *Route) call(ctx context.Context, d *consume.Delivery) (err error) {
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
	case next.plain && route != nil:
		held := route.Breaker.Hold(p.failure(d, result, policy))
		if held {
			next.outcome = Held
		}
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
	policy := Policy{Attempts: d.Binding.Attempts(p.Policy.Attempts), Retry: p.Policy.Retry}
	if route != nil {
		policy.Retry = route.Retry
	}
	return policy
}

// IsLast reports whether d is its message's last attempt.
func (p *Dispatcher) IsLast(d *consume.Delivery) bool { return p.policy(d, nil).isLast(d.Attempt) }

func (p *Dispatcher) failure(d *consume.Delivery, result Result, policy Policy) outage.Failure {
	f := outage.Failure{
		Message: heldDelivery{d, policy}, Sequence: d.Sequence, Attempt: d.Attempt, Counts: d.Counts,
		Reason: wire.Line(Reason(result.Err), 256), Limit: policy.defaultOutageLimit(),
		Certain: find[*Outage](result.Err) != nil,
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

// isMeantForOthers reports whether a message without a handler came only because a
// filter on a log is wider than the handlers need. On a shared consumer we can be
// sure of that only if its owner chose the filter. Any other filter, and one that
// we have not seen yet, may be there for the handler of a newer replica.
func (p *Dispatcher) isMeantForOthers(d *consume.Delivery) bool {
	if p.Private {
		return true
	}
	if !p.Bound || d.IsGuest() || d.Binding.Stream.Config.Retention == natsjs.WorkQueuePolicy {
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

func (p *Dispatcher) report(r Result) {
	switch r.Outcome {
	case Retried:
		p.Log.Warn("message failed; it will be retried", "subject", r.Subject, "attempt", r.Attempt, "error", Reason(r.Err))
	case Dropped:
		p.Log.Info("message dropped by its handler", "subject", r.Subject, "reason", Reason(r.Err))
	case Held:
		p.Log.Debug("message failed during an outage; it is held", "subject", r.Subject, "error", Reason(r.Err))
	}
	if p.Observe != nil {
		p.Observe(r)
	}
}
