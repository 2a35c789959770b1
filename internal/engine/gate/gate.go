// Package gate holds the reasons not to take a message now: a valve that the user
// has paused, a rate limit, a suspected outage, a move to another server.
//
// A gate shows in health, but is no fault. Nothing needs healing and the service
// stays ready. The messages wait in their stream, so none loses an attempt.
package gate

import (
	"errors"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/jetbind/jetbind/internal/graceful"
)

// ErrPaused matches the reason of every gate that is shut.
var ErrPaused = errors.New("the consumer is paused")

const (
	// A rate limit lets through a tenth of a second's messages at once, up to
	// largestBurst, which saves a pull for each message.
	burstShare   = 0.1
	largestBurst = 2000
)

// Gate pauses or slows the subscriptions that have it. The zero value is open.
type Gate struct {
	mu       sync.Mutex
	shut     bool
	reason   error
	limiter  *rate.Limiter // nil without a limit
	watchers map[chan<- struct{}]bool
}

// Shut lets nothing through until [Gate.Open]. The reason must match [ErrPaused].
func (g *Gate) Shut(reason error) {
	g.change(func() { g.shut, g.reason = true, reason })
}

// Open undoes [Gate.Shut].
func (g *Gate) Open() { g.Explain(nil) }

// Explain gives a reason for health without shutting the gate. It is for a
// hindrance that acts elsewhere, or only through [Gate.Limit]. A nil reason ends it.
func (g *Gate) Explain(reason error) {
	g.change(func() { g.shut, g.reason = false, reason })
}

// Limit allows so many messages a second, or any number if that is not above 0.
func (g *Gate) Limit(perSecond float64) {
	unlimited := perSecond <= 0 || math.IsNaN(perSecond) || math.IsInf(perSecond, 1)
	burst := int(max(min(perSecond*burstShare, largestBurst), 1))
	g.change(func() {
		switch {
		case unlimited:
			g.limiter = nil
		case g.limiter == nil:
			g.limiter = rate.NewLimiter(rate.Limit(perSecond), burst)
		default:
			g.limiter.SetLimit(rate.Limit(perSecond))
			g.limiter.SetBurst(burst)
		}
	})
}

func (g *Gate) change(edit func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	edit()
	for watcher := range g.watchers {
		graceful.Nudge(watcher)
	}
}

func (g *Gate) watch(changed chan<- struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watchers == nil {
		g.watchers = map[chan<- struct{}]bool{}
	}
	g.watchers[changed] = true
}

func (g *Gate) unwatch(changed chan<- struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.watchers, changed)
}

// pass counts the messages that have arrived, and says what may follow them.
func (g *Gate) pass(arrived int) Allowance {
	g.mu.Lock()
	defer g.mu.Unlock()
	allowed := Allowance{Messages: math.MaxInt}
	if g.limiter != nil {
		for range arrived {
			g.limiter.Reserve() // This may run into debt, as when two subscriptions spend one token.
		}
		tokens := g.limiter.Tokens()
		secondsToNext := min((1-tokens)/float64(g.limiter.Limit()), 60)
		allowed = Allowance{Messages: int(max(tokens, 0)), Wait: time.Duration(secondsToNext * float64(time.Second))}
	}
	if g.shut {
		return Allowance{Shut: true}
	}
	return allowed
}
