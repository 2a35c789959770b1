// Package graceful keeps the service going around work that is stuck or that panics.
package graceful

import (
	"context"
	"time"
)

// Grace is how long cancelled work gets to return.
const Grace = 250 * time.Millisecond

// Wait reports whether done is closed before ctx ends.
func Wait(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// Linger reports whether done is closed within [Grace].
func Linger(done <-chan struct{}) bool {
	ctx, cancel := context.WithTimeout(context.Background(), Grace)
	defer cancel()
	return Wait(ctx, done)
}

// Go runs f on a new goroutine, and returns a channel that is closed when f returns.
func Go(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

// Nudge wakes the reader of c, which has room for one signal. It never blocks: a
// reader that has yet to react to an earlier nudge needs no second one.
func Nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
