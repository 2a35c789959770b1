package engine

import (
	"log/slog"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/graceful"
)

// Hooks are told what a service does. Any may be nil.
type Hooks struct {
	OnState        func(State)
	OnConnection   func(ConnectionHealth)
	OnSubscription func(SubscriptionHealth)
	OnResult       func(Result)
	OnFinding      func(binder.Finding)
	OnSchedule     func(ScheduleChange)
	OnServerError  func(ServerError)
}

// ScheduleChange tells what reconciling did with a declared schedule.
type ScheduleChange struct{ Connection, Pattern, Action string }

// ServerError is an error that a server reported outside any request.
type ServerError struct {
	Connection string
	Err        error
}

// hooks has the hooks sorted by event, so that an event without any costs nothing.
type hooks struct {
	state        hook[State]
	connection   hook[ConnectionHealth]
	subscription hook[SubscriptionHealth]
	result       hook[Result]
	finding      hook[binder.Finding]
	schedule     hook[ScheduleChange]
	serverError  hook[ServerError]
}

func (h *hooks) add(more Hooks) {
	h.state.add(more.OnState)
	h.connection.add(more.OnConnection)
	h.subscription.add(more.OnSubscription)
	h.result.add(more.OnResult)
	h.finding.add(more.OnFinding)
	h.schedule.add(more.OnSchedule)
	h.serverError.add(more.OnServerError)
}

// hook is the functions that are told of one sort of event.
type hook[E any] []func(E)

func (h *hook[E]) add(f func(E)) {
	if f != nil {
		*h = append(*h, f)
	}
}

// call tells every function, also if one of them panics.
func (h *hook[E]) call(log *slog.Logger, event E) {
	for _, f := range *h {
		err := tell(f, event)
		if err != nil {
			log.Error("a hook failed", "error", err)
		}
	}
}

func tell[E any](f func(E), event E) (err error) {
	defer graceful.Recover(&err)
	f(event)
	return nil
}
