package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/engine/outage"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// source is how a subscription's messages arrive: from a durable consumer, an
// ordered reader or a queue group. The methods are listed in the order of their calls.
type source interface {
	// Start begins to take messages, until running ends. It is not called if the boot fails.
	Start(running context.Context)
	supervised
	// Drain returns once every message that was taken is done with.
	Drain(deadline context.Context)
	// Halt lets no further handler start, and reports whether a message was still in hand.
	Halt() bool
	// Close gives back what is left, and makes sure that the server has heard everything.
	Close(deadline context.Context) error
	// Lag may be called at any time.
	Lag() consume.Lag
}

// subscription is a [plan.Subscription] at work.
type subscription struct {
	plan.Subscription
	source source
	status *status
	gates  gate.Set
	guard  *outage.Guard
	// obsolete says why a tick needs no handling. It is nil for other messages.
	obsolete func(context.Context, *consume.Delivery) string

	// backfills feed the handlers that were added after the consumer had begun.
	backfills []*backfill

	// begun is closed when the boot has passed.
	begun chan struct{}
	// running ends when the stop begins, and handlers at its deadline.
	running        context.Context
	stopRunning    context.CancelFunc
	handlers       context.Context
	cancelHandlers context.CancelFunc
	watchers       sync.WaitGroup
}

func (s *subscription) begin(api link.API) {
	close(s.begun)
	s.source.Start(s.running)
	s.status.announce()
	s.watchers.Go(func() { supervise(s.running, s.source, s.status.setFault, api.AwaitConnection) })
	s.watchers.Go(func() { s.status.followGates(s.running) })
	for _, b := range s.backfills {
		s.watchers.Go(b.run)
	}
}

// awaitBegin reports whether the boot has passed. It is for a source that gets
// messages from the moment that it is opened.
func (s *subscription) awaitBegin() bool {
	select {
	case <-s.begun:
		return true
	default:
	}
	select {
	case <-s.begun:
		return true
	case <-s.running.Done():
		return false
	}
}

// stop is the one stop sequence, whatever the source. What was fetched is finished
// first. Only at the deadline are handlers cancelled and messages handed back.
func (s *subscription) stop(deadline context.Context) error {
	s.stopRunning()
	s.guard.Close()
	drained := graceful.Go(func() {
		s.watchers.Wait()
		s.source.Drain(deadline)
	})
	graceful.Wait(deadline, drained)

	interrupted := s.source.Halt()
	s.cancelHandlers()
	graceful.Linger(drained)

	err := s.source.Close(deadline)
	if !interrupted {
		return err
	}
	late := fmt.Errorf("subscription %s: its handlers were cancelled, and its unfinished messages handed back: %w", s.Name, context.DeadlineExceeded)
	return errors.Join(late, err)
}
