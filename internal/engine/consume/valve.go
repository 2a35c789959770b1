package consume

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Valve pauses or slows the fetching of the loops that have it. Nothing waits in
// the service meanwhile, so no attempt is at risk. The zero value is open.
type Valve struct {
	mu       sync.Mutex
	closed   error
	limiter  *rate.Limiter // nil without a limit
	watchers map[chan<- struct{}]bool
}

// Shut stops the fetching. why, which the loops report, must match [ErrPaused].
func (v *Valve) Shut(why error) { v.change(func() { v.closed = why }) }

// Open undoes [Valve.Shut].
func (v *Valve) Open() { v.Shut(nil) }

// Limit allows so many messages a second, or any number if that is not above 0.
func (v *Valve) Limit(perSecond float64) {
	v.change(func() {
		// A moment's worth at once saves a pull for each message.
		limit, burst := rate.Limit(perSecond), int(max(min(perSecond*moment.Seconds(), maxAhead), 1))
		switch {
		case !(perSecond > 0) || math.IsInf(perSecond, 1):
			v.limiter = nil
		case v.limiter == nil:
			v.limiter = rate.NewLimiter(limit, burst)
		default:
			v.limiter.SetLimit(limit)
			v.limiter.SetBurst(burst)
		}
	})
}

func (v *Valve) change(edit func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	edit()
	for watcher := range v.watchers {
		nudge(watcher)
	}
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Valves are those of one loop, which the narrowest governs.
type Valves []*Valve

// watch nudges c at each change, until stop is called.
func (all Valves) watch(c chan<- struct{}) (stop func()) {
	each := func(edit func(*Valve)) {
		for _, v := range all {
			v.mu.Lock()
			edit(v)
			v.mu.Unlock()
		}
	}
	each(func(v *Valve) {
		if v.watchers == nil {
			v.watchers = map[chan<- struct{}]bool{}
		}
		v.watchers[c] = true
	})
	return func() { each(func(v *Valve) { delete(v.watchers, c) }) }
}

// flow is what valves allow at one moment.
type flow struct {
	// room is how many messages may come now. While it is 0, wait says when to
	// look again, unless closed says why not to.
	room   int
	wait   time.Duration
	closed error
}

// pass counts the messages that have come, and says what may follow them.
func (all Valves) pass(arrived int) flow {
	f := flow{room: math.MaxInt}
	for _, v := range all {
		v.mu.Lock()
		if v.closed != nil {
			f.room, f.closed = 0, v.closed
		}
		if l := v.limiter; l != nil {
			for range arrived {
				l.Reserve() // may run into debt, as when two loops spend one token
			}
			tokens := l.Tokens()
			f.room = min(f.room, int(max(tokens, 0)))
			f.wait = max(f.wait, time.Duration(min((1-tokens)/float64(l.Limit()), 60)*float64(time.Second)))
		}
		v.mu.Unlock()
	}
	return f
}

// Shut returns why one of the valves is, or nil.
func (all Valves) Shut() error { return all.pass(0).closed }

// Await returns once one message may be handled, or reports false when ctx ends.
// It tells report when a pause begins, and nil when that is over.
func (all Valves) Await(ctx context.Context, report func(error)) bool {
	if len(all) == 0 {
		return ctx.Err() == nil
	}
	changed := make(chan struct{}, 1)
	defer all.watch(changed)()
	for paused := false; ctx.Err() == nil; {
		f := all.pass(0)
		if paused != (f.closed != nil) {
			paused = !paused
			report(f.closed)
		}
		if f.room > 0 {
			all.pass(1)
			return true
		}
		var due <-chan time.Time
		if !paused {
			due = time.After(f.wait)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-due:
		}
	}
	return false
}
