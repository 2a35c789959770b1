package jetstream

import (
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/internal/engine/consume"
)

var errValvePaused = fmt.Errorf("%w by a valve", consume.ErrPaused)

// Valve pauses or slows the handlers that are registered [WithValve], as when
// what they depend on is down. The messages wait in their stream, and lose no attempt.
//
// It acts on this replica, and on a handler's whole consumer: the other handlers
// of the same kind and connection wait too. The zero value is open. A Valve is
// safe for concurrent use, also by its handlers, and must not be copied.
type Valve struct{ valve consume.Valve }

// WithValve puts the handler behind v. Several handlers, of any kind but
// commands, can share a valve and its rate.
func WithValve(v *Valve) HandleOption {
	var inner *consume.Valve
	if v != nil {
		inner = &v.valve
	}
	return HandleOption{func(h *handler) { h.valves = append(h.valves, inner) }}
}

// Pause stops the fetching and returns at once. What was fetched, or arrives for
// a request of the last second, is still handled. The service is degraded
// meanwhile, and still ready.
func (v *Valve) Pause() { v.valve.Shut(errValvePaused) }

// Resume undoes [Valve.Pause].
func (v *Valve) Resume() { v.valve.Open() }

// SetRate allows so many messages a second, retries included, in bursts of a
// tenth of that. 0 is no limit.
func (v *Valve) SetRate(perSecond float64) { v.valve.Limit(perSecond) }

// valves returns those of the loop's handlers, each once.
func (l *loop) valves() (valves consume.Valves) {
	for _, h := range l.connection.run.module.handlersOf(l.connection.connectionSettings, l.kind) {
		for _, v := range h.valves {
			if !slices.Contains(valves, v) {
				valves = append(valves, v)
			}
		}
	}
	return valves
}
