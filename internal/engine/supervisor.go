package engine

import (
	"context"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
)

const (
	shortestRebindDelay = 50 * time.Millisecond
	longestRebindDelay  = time.Second
	// A source that has worked for this long starts again from the shortest delay.
	steadyAfter = 2 * longestRebindDelay
)

// supervised is the part of a source that its supervisor uses.
type supervised interface {
	// Watch returns the source's next fault, or nil when ctx ends.
	Watch(ctx context.Context) error
	// Rebind makes one try at getting the source going again after a fault.
	Rebind(ctx context.Context) error
}

// supervise heals a source until ctx ends. It reports each fault; the source itself
// says when it has recovered, as only it can tell when messages flow again.
func supervise(ctx context.Context, s supervised, report func(fault error), awaitConnection func(context.Context) error) {
	delay := backoff.Backoff{Min: shortestRebindDelay, Max: longestRebindDelay}
	for ctx.Err() == nil {
		began := time.Now()
		fault := s.Watch(ctx)
		if time.Since(began) > steadyAfter {
			delay.Reset()
		}
		for fault != nil && ctx.Err() == nil {
			report(fault)
			if !delay.Wait(ctx) {
				return
			}
			_ = awaitConnection(ctx) // Rebind meets the same error.
			fault = s.Rebind(ctx)
		}
	}
}
