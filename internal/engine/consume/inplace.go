package consume

import (
	"context"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/engine/gate"
)

// handleInPlace plays the server's part for a message that no consumer will deliver
// again: it counts the attempts, and waits out the delays between them. It returns
// when the message is done with, or when ctx ends. If that cuts short the wait after
// a [Later], it returns the channel on which the settlement is still to come.
func handleInPlace(ctx context.Context, d *Delivery, gates gate.Set, handle func(*Delivery) Settlement) (unsettled inPlace) {
	later := make(inPlace, 1)
	d.keeper, d.Attempt = later, 1
	for gates.Await(ctx) {
		s := handle(d)
		if s == Later {
			select {
			case s = <-later:
			case <-ctx.Done():
				return later
			}
		}
		if s == Later {
			continue // It is to run again, for the same attempt.
		}
		delay, isRetry := s.retryDelay()
		if !isRetry {
			return nil
		}
		backoff.Sleep(ctx, delay)
		d.Attempt++
	}
	return nil
}

// inPlace wakes the reader whose handler has returned [Later].
type inPlace chan Settlement

func (p inPlace) settleLater(_ *Delivery, s Settlement) { p <- s }

func (p inPlace) runAgain(d *Delivery, counts bool) {
	d.Counts = counts
	p <- Later
}
