package gate

import (
	"context"
	"math"
	"time"
)

// Set is the gates of one subscription. The narrowest governs.
type Set []*Gate

// Allowance is what gates allow at one moment.
type Allowance struct {
	// Messages is how many may come now.
	Messages int
	// Wait says when to ask again while Messages is 0, unless a gate is Shut.
	Wait time.Duration
	Shut bool
}

// Pass counts the messages that have arrived, and says what may follow them.
func (s Set) Pass(arrived int) Allowance {
	all := Allowance{Messages: math.MaxInt}
	for _, g := range s {
		one := g.pass(arrived)
		all = Allowance{Messages: min(all.Messages, one.Messages), Wait: max(all.Wait, one.Wait), Shut: all.Shut || one.Shut}
	}
	return all
}

// Reason returns that of the first gate which has one, or nil.
func (s Set) Reason() error {
	for _, g := range s {
		g.mu.Lock()
		reason := g.reason
		g.mu.Unlock()
		if reason != nil {
			return reason
		}
	}
	return nil
}

// Watch sends on changed, without blocking, whenever a gate changes, until stop is called.
func (s Set) Watch(changed chan<- struct{}) (stop func()) {
	for _, g := range s {
		g.watch(changed)
	}
	return func() {
		for _, g := range s {
			g.unwatch(changed)
		}
	}
}

// Await returns once one message has passed, or reports false when ctx ends.
func (s Set) Await(ctx context.Context) bool {
	for ctx.Err() == nil {
		if s.Pass(0).Messages > 0 {
			s.Pass(1)
			return true
		}
		s.awaitChange(ctx)
	}
	return false
}

// awaitChange returns when a message may be able to pass, or ctx ends.
func (s Set) awaitChange(ctx context.Context) {
	changed := make(chan struct{}, 1)
	defer s.Watch(changed)()
	allowed := s.Pass(0)
	var due <-chan time.Time
	if !allowed.Shut {
		due = time.After(allowed.Wait)
	}
	select {
	case <-ctx.Done():
	case <-changed:
	case <-due:
	}
}
