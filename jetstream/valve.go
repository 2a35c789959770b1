package jetstream

import (
	"fmt"

	"github.com/jetbind/jetbind/internal/engine/gate"
)

var errValvePaused = fmt.Errorf("%w by a valve", gate.ErrPaused)

// Valve pauses or slows the handlers that are registered [WithValve], as when
// what they depend on is down. The messages wait in their stream, and lose no attempt.
//
// It acts on this replica, and on a handler's whole consumer: the other handlers
// of the same kind and connection wait too. The zero value is open. A Valve is
// safe for concurrent use, also by its handlers, and must not be copied.
type Valve struct{ gate gate.Gate }

// WithValve puts the handler behind v. Several handlers, of any kind but
// commands, can share a valve and its rate.
func WithValve(v *Valve) HandleOption {
	return HandleOption{func(h *handler) {
		if v == nil {
			h.Mistakes = append(h.Mistakes, "a valve is nil")
			return
		}
		h.Valved, h.gates = true, append(h.gates, &v.gate)
	}}
}

// Pause stops the fetching and returns at once. What was fetched, or arrives for
// a request of the last second, is still handled. The service is degraded
// meanwhile, and still ready.
func (v *Valve) Pause() { v.gate.Shut(errValvePaused) }

// Resume undoes [Valve.Pause].
func (v *Valve) Resume() { v.gate.Open() }

// SetRate allows so many messages a second, retries included, in bursts of a
// tenth of that. 0 is no limit.
func (v *Valve) SetRate(perSecond float64) { v.gate.Limit(perSecond) }
