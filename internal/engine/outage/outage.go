// Package outage tells a failure of what a handler depends on from the failures
// of single messages, and keeps the former from using up attempts.
//
// The two look the same, one message at a time, unless the handler says which it is.
// So when several different messages fail in a row, the handler's breaker opens.
// Failed messages are then held instead of retried, and probes, which cost no
// attempt, find out when the handler works again.
package outage

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ErrSuspected matches what a [Guard] reports while one of its breakers is open.
var ErrSuspected = errors.New("an outage is suspected")

const (
	// The pause between probes with held messages doubles from the first to the longest.
	firstProbePause   = 50 * time.Millisecond
	longestProbePause = time.Second

	// Fresh messages are let in too, since the held ones might all be poison. Each
	// one that fails is held as well, so the more there are, the longer the pause.
	// A run of 200 poison messages is passed in 5 s, and one of 1,000 in 2 min.
	shortestFreshPause = 10 * time.Millisecond
	freshPausePerHeld  = 250 * time.Microsecond
)

// Message is a failed message that a breaker holds. It calls one of the first two
// methods, once, and none may block.
type Message interface {
	// Rerun runs the handler again, for the same attempt. If counts is true, the
	// caller must pass that on in [Failure.Counts].
	Rerun(counts bool)
	// HandBack leaves the message to another replica, or to the next start.
	HandBack()
	// Released reports whether the message has gone to another replica meanwhile.
	Released() bool
}

// Failure is a handler call that ended in a plain error, as opposed to a verdict.
type Failure struct {
	Message  Message
	Sequence uint64
	Attempt  int
	Reason   string
	// Counts says that the handler has worked since this message was held, so the
	// failure is the message's own.
	Counts bool
	// Certain says that the handler has called the failure an outage.
	Certain bool
	// Limit is how long an outage that begins with this failure is waited out.
	Limit time.Duration
}

// Guard has the breakers of one consumer's handlers. Each handler has its own,
// because one that needs no database succeeds while its neighbour's is away.
type Guard struct {
	// Threshold is how many different messages must fail in a row.
	Threshold int
	// Throttle is told how many fresh messages to let in each second; 0 is any number.
	Throttle func(perSecond float64)
	// Report is told of the outage while there is one, and then nil.
	Report func(error)
	Log    *slog.Logger

	// throttled lets a success see, without the lock, that it has nothing to undo.
	throttled atomic.Bool

	mu     sync.Mutex // also guards the breakers
	open   []*Breaker
	closed bool
}

// Breaker watches the results of one handler.
type Breaker struct {
	guard *Guard
	name  string

	lastSuccess atomic.Uint64 // a sequence
	troubled    atomic.Bool   // something has failed since that success

	streak  []uint64 // the sequences that have failed in a row
	current *outage  // nil unless the breaker is open
	gaveUp  bool     // an outage outlasted its limit, and nothing has succeeded since
}

type outage struct {
	cause error
	held  []Message
	pause time.Duration
	probe *time.Timer
	limit *time.Timer
}

// NewBreaker returns the breaker of a handler, which reports name it by.
func (g *Guard) NewBreaker(name string) *Breaker { return &Breaker{guard: g, name: name} }

// Close hands back what is held, and from then on whatever would be.
func (g *Guard) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	for _, b := range g.open {
		b.current.stopTimers()
		for _, m := range b.current.held {
			m.HandBack()
		}
		b.current.held = nil
	}
}

// Succeeded ends the handler's outage, if it has one. The success of any handler
// lets fresh messages in at full speed, as not all of them fail.
func (b *Breaker) Succeeded(sequence uint64) {
	g := b.guard
	b.lastSuccess.Store(sequence)
	if !b.troubled.Load() && !g.throttled.Load() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	b.troubled.Store(false)
	b.streak = nil
	b.gaveUp = false
	if b.current != nil {
		g.Log.Info("the outage is over", "pattern", b.name, "held", len(b.current.held))
		b.end()
	}
	g.unthrottle()
}

// Hold offers the breaker a failed message, and reports whether it was taken. If
// not, the failure counts as an attempt.
func (b *Breaker) Hold(f Failure) bool {
	g := b.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if b.current == nil {
		b.count(f)
	}
	if b.current == nil || f.Counts {
		return false
	}
	if g.closed {
		f.Message.HandBack()
		return true
	}
	b.current.held = append(b.current.held, f.Message)
	g.throttle()
	return true
}

// count adds the failure to the streak, and opens the breaker if that is long enough.
func (b *Breaker) count(f Failure) {
	// Poison messages come due together, and would look like an outage. They are
	// known by having failed before, while a later message was handled.
	overtaken := !f.Certain && f.Attempt > 1 && f.Sequence < b.lastSuccess.Load()
	if f.Limit <= 0 || b.gaveUp || b.guard.closed || overtaken {
		return
	}
	b.troubled.Store(true)
	if !slices.Contains(b.streak, f.Sequence) {
		b.streak = append(b.streak, f.Sequence)
	}
	if f.Certain || len(b.streak) >= b.guard.Threshold {
		b.begin(f)
	}
}

func (b *Breaker) begin(f Failure) {
	g := b.guard
	o := &outage{pause: firstProbePause}
	evidence := fmt.Sprintf("%d messages in a row failed in the handler for %s, the last with", len(b.streak), b.name)
	if f.Certain {
		evidence = "the handler for " + b.name + " reports"
	}
	o.cause = fmt.Errorf("%w: %s: %s; until a message succeeds, or for %v, failed ones are held and use up no attempt",
		ErrSuspected, evidence, f.Reason, f.Limit)
	o.probe = time.AfterFunc(o.pause, b.during(o, o.probeOldest))
	o.limit = time.AfterFunc(f.Limit, b.during(o, b.giveUp))
	b.current = o
	g.open = append(g.open, b)
	g.throttle()
	g.Report(g.open[0].current.cause)
}

// during wraps a timer's step, which may fire just after the outage has ended.
func (b *Breaker) during(o *outage, step func()) func() {
	return func() {
		b.guard.mu.Lock()
		defer b.guard.mu.Unlock()
		if b.current == o && !b.guard.closed {
			step()
		}
	}
}

// probeOldest gives the held messages turns, as one that fails again rejoins at the back.
func (o *outage) probeOldest() {
	o.held = slices.DeleteFunc(o.held, Message.Released)
	if len(o.held) > 0 {
		o.held[0].Rerun(false)
		o.held = slices.Delete(o.held, 0, 1)
	}
	o.pause = min(2*o.pause, longestProbePause)
	o.probe.Reset(o.pause)
}

func (o *outage) stopTimers() {
	o.probe.Stop()
	o.limit.Stop()
}

func (b *Breaker) giveUp() {
	b.guard.Log.Error("a handler has failed for longer than outage_limit, so its failures count as attempts again",
		"pattern", b.name, "held", len(b.current.held))
	b.gaveUp = true
	b.end()
	b.guard.unthrottle()
}

// end runs the held messages again.
func (b *Breaker) end() {
	g, o := b.guard, b.current
	o.stopTimers()
	b.current = nil
	g.open = slices.DeleteFunc(g.open, func(other *Breaker) bool { return other == b })
	var remaining error
	if len(g.open) > 0 {
		remaining = g.open[0].current.cause
	}
	g.Report(remaining)
	for _, m := range o.held {
		m.Rerun(true)
	}
}

func (g *Guard) throttle() {
	held := 0
	for _, b := range g.open {
		held += len(b.current.held)
	}
	pause := max(time.Duration(held)*freshPausePerHeld, shortestFreshPause)
	g.throttled.Store(true)
	g.Throttle(1 / pause.Seconds())
}

func (g *Guard) unthrottle() {
	if g.throttled.Load() {
		g.throttled.Store(false)
		g.Throttle(0)
	}
}
