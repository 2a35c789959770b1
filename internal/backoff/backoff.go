// Package backoff spaces out the tries of an operation that keeps failing.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff doubles its delay from Min to Max. Each delay is jittered down by up
// to half, so that replicas that fail together do not retry together.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// Wait sleeps for the next delay. It reports false if ctx ended first.
func (b *Backoff) Wait(ctx context.Context) bool {
	b.last = min(max(2*b.last, b.Min), b.Max)
	return Sleep(ctx, b.last-rand.N(b.last/2+1))
}

// Reset makes the next delay the shortest again.
func (b *Backoff) Reset() { b.last = 0 }

// Sleep waits for d. It reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
