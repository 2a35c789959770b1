package engine

import (
	"log/slog"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/graceful"
)

// Hooks are told what a service does. They are sorted by event, so that an event
// without any costs nothing.
type Hooks struct {
	State        Hook[State]
	Connection   Hook[ConnectionHealth]
	Subscription Hook[SubscriptionHealth]
	Result       Hook[Result]
	Finding      Hook[binder.Finding]
	Schedule     Hook[ScheduleChange]
	ServerError  Hook[ConnectionError]
	CodecError   Hook[ConnectionError]
}

// ScheduleChange tells what reconciling did with a declared schedule.
type ScheduleChange struct{ Connection, Pattern, Action string }

// ConnectionError is an error, and the connection that it concerns.
type ConnectionError struct {
	Connection string
	Err        error
}

// Hook is the functions that are told of one sort of event.
type Hook[E any] []func(E)

// Add adds f, unless it is nil.
func (h *Hook[E]) Add(f func(E)) {
	if f != nil {
		*h = append(*h, f)
	}
}

// call tells every function, also if one of them panics.
func (h *Hook[E]) call(log *slog.Logger, event E) {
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
