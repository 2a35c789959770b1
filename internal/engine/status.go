package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/engine/gate"
)

// reminderInterval is how often something that stays down says so again in the log.
const reminderInterval = time.Minute

const catchingUp = "it has not yet handled all that the stream held at the start"

// Condition says whether a subscription consumes. jetstream documents the values for users.
type Condition string

// The conditions. Under the first five a replica is ready.
const (
	Consuming  Condition = "consuming"
	StandingBy Condition = "standing-by"
	Paused     Condition = "paused"
	Probing    Condition = "probing"
	Awaiting   Condition = "awaiting"
	Recovering Condition = "recovering"
	Waiting    Condition = "waiting"
	CatchingUp Condition = "catching-up"
)

func (c Condition) isHealthy() bool { return c == Consuming || c == StandingBy }

func (c Condition) isReady() bool {
	return c.isHealthy() || c == Paused || c == Probing || c == Awaiting
}

// status follows the condition of one subscription, and tells the log and the hooks
// when that changes.
type status struct {
	origin   Origin
	gates    gate.Set
	log      *slog.Logger
	onChange Hook[SubscriptionHealth]

	mu       sync.Mutex
	fault    error
	behind   bool
	standing string // why it stands by, if it does
	told     Condition
	since    time.Time
	logged   time.Time
}

func (s *status) setFault(fault error) { s.update(func() { s.fault = fault }) }

// announce tells of the condition, if it is not the one that was last told.
func (s *status) announce() { s.update(func() {}) }

func (s *status) recovered() { s.setFault(nil) }

func (s *status) caughtUp() { s.update(func() { s.behind = false }) }

func (s *status) setStanding(reason string) { s.update(func() { s.standing = reason }) }

// followGates tells of each gate that closes or opens, until ctx ends.
func (s *status) followGates(ctx context.Context) {
	changed := make(chan struct{}, 1)
	defer s.gates.Watch(changed)()
	for {
		s.announce()
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
	}
}

// condition gives the most serious of those that apply, and the reason for it.
func (s *status) condition() (Condition, string) {
	_, refused := errors.AsType[*binder.Error](s.fault)
	hindrance := s.gates.Reason()
	switch {
	case refused:
		return Waiting, brief(s.fault)
	case errors.Is(s.fault, errAwaited):
		return Awaiting, s.fault.Error()
	case s.fault != nil:
		return Recovering, brief(s.fault)
	case s.behind && hindrance != nil:
		return CatchingUp, catchingUp + "; " + hindrance.Error()
	case s.behind:
		return CatchingUp, catchingUp
	case errors.Is(hindrance, gate.ErrPaused):
		return Paused, hindrance.Error()
	case hindrance != nil:
		return Probing, hindrance.Error()
	case s.standing != "":
		return StandingBy, s.standing
	}
	return Consuming, ""
}

func (s *status) health() SubscriptionHealth {
	s.mu.Lock()
	defer s.mu.Unlock()
	condition, reason := s.condition()
	return SubscriptionHealth{Origin: s.origin, Condition: condition, Reason: reason, Since: cmp.Or(s.since, time.Now())}
}

func (s *status) update(change func()) {
	s.mu.Lock()
	change()
	previous := s.told
	condition, reason := s.condition()
	if condition != previous {
		s.told, s.since = condition, time.Now()
	}
	worthLogging := condition != previous || !condition.isHealthy() && time.Since(s.logged) > reminderInterval
	if worthLogging {
		s.logged = time.Now()
	}
	h := SubscriptionHealth{Origin: s.origin, Condition: condition, Reason: reason, Since: s.since}
	s.mu.Unlock()

	if worthLogging {
		s.logChange(previous, h)
	}
	if condition != previous {
		s.onChange.call(s.log, h)
	}
}

func (s *status) logChange(previous Condition, h SubscriptionHealth) {
	log := s.log.With("subscription", h.Subscription)
	if h.Partition > 0 {
		log = log.With("partition", h.Partition)
	}
	switch {
	case h.Condition == StandingBy:
		log.Info("standing by", "reason", h.Reason)
	case h.Condition == CatchingUp:
		log.Info("catching up", "reason", h.Reason)
	case h.Condition != Consuming:
		log.Warn("not consuming", "state", h.Condition, "reason", h.Reason)
	case previous == CatchingUp:
		log.Info("caught up")
	case previous == StandingBy:
		log.Info("taking over")
	case previous == Awaiting:
		log.Info("consuming, now that the stream exists")
	case previous != "":
		log.Info("consuming again")
	}
}
