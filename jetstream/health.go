package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jetbind/jetbind/binder"
)

// State is where a Module is in its life.
type State string

// The states, in order. A stopped Module can be started again.
const (
	Starting State = "starting"
	Running  State = "running"
	Stopping State = "stopping"
	Stopped  State = "stopped"
)

// Health is a Module's condition at one moment.
type Health struct {
	// Live says that the Module is started, and that no critical connection is
	// closed for good. It mends every other fault by itself.
	Live bool `json:"live"`
	// Ready says that the Module is running and every critical connection is ready.
	Ready bool `json:"ready"`
	// Degraded says that a connection that is not critical is not ready.
	Degraded    bool               `json:"degraded"`
	State       State              `json:"state"`
	Connections []ConnectionHealth `json:"connections,omitempty"`
}

// ConnectionHealth is the condition of one connection.
type ConnectionHealth struct {
	Name     string `json:"name"`
	Critical bool   `json:"critical"`
	// Ready says that it is connected, that every loop consumes, and that no dead
	// letter is blocked. Otherwise, Reason says why not.
	Ready     bool   `json:"ready"`
	Reason    string `json:"reason,omitempty"`
	Connected bool   `json:"connected"`
	// Server is the host and port that it is, or was last, connected to.
	Server string `json:"server,omitempty"`
	// BlockedDeadLetters counts the messages that wait for the DLQ to take them.
	BlockedDeadLetters int          `json:"blocked_dead_letters,omitempty"`
	Loops              []LoopHealth `json:"loops,omitempty"`
	// Findings are those of the latest check of the infrastructure.
	Findings []binder.Finding `json:"findings,omitempty"`
}

// LoopState says whether a loop consumes.
type LoopState string

const (
	// LoopConsuming is the only healthy state.
	LoopConsuming LoopState = "consuming"
	// LoopRecovering means that the loop met a fault, which it is mending.
	LoopRecovering LoopState = "recovering"
	// LoopWaiting means that someone else must mend the infrastructure.
	LoopWaiting LoopState = "waiting"
	// LoopPaused means that the server or a [Valve] has paused the consumer.
	LoopPaused LoopState = "paused"
	// LoopProbing means that every handler call fails, as in an outage. The loop
	// has stopped pulling, and tries a message now and then until one succeeds.
	LoopProbing LoopState = "probing"
	// LoopCatchingUp means that an ordered loop has not yet handled all that its
	// stream held when the service started.
	LoopCatchingUp LoopState = "catching-up"
)

// LoopHealth is the condition of the loop that consumes one kind of message.
type LoopHealth struct {
	Connection string    `json:"connection"`
	Kind       Kind      `json:"kind"`
	Stream     string    `json:"stream,omitempty"`
	Consumer   string    `json:"consumer,omitempty"`
	State      LoopState `json:"state"`
	// Reason says why the loop does not consume.
	Reason string `json:"reason,omitempty"`
	// Since is when it entered the state.
	Since time.Time `json:"since"`
	// Lag counts the messages that wait in the stream for the consumer, and
	// InFlight those that are delivered and not settled, retries included. Both
	// are for all replicas together, and are read every 5 s while the server
	// answers. An ordered loop counts for itself, as of its latest message.
	Lag      uint64 `json:"lag"`
	InFlight int    `json:"in_flight"`
	// Redelivered counts those in flight that were delivered more than once, and
	// Pulls the requests for messages that wait at the server.
	Redelivered int `json:"redelivered"`
	Pulls       int `json:"pulls"`
	// Warning is set while an unhandled message has reached three quarters of its
	// stream's max_age. It does not affect readiness.
	Warning string `json:"warning,omitempty"`
}

// Health reports what the Module knows, without a network call.
func (m *Module) Health() Health {
	r := m.run.Load()
	if r == nil {
		return Health{State: Stopped}
	}
	h := Health{State: r.currentState()}
	h.Live, h.Ready = h.State != Stopped, h.State == Running
	for _, c := range r.connections {
		ch := c.health()
		if _, closed := c.state(); closed && ch.Critical && h.State == Running {
			h.Live = false
		}
		h.Connections = append(h.Connections, ch)
		h.Ready = h.Ready && (ch.Ready || !ch.Critical)
		h.Degraded = h.Degraded || !ch.Ready && !ch.Critical
	}
	return h
}

func (c *connection) state() (up, closed bool) {
	if api := c.api.Load(); api != nil {
		return api.State()
	}
	return false, false
}

func (c *connection) health() ConnectionHealth {
	c.mu.Lock()
	h := ConnectionHealth{Name: c.name, Critical: c.critical(), Server: c.server, Findings: slices.Clone(c.findings)}
	loops, deadLetters, fault := c.loops, c.deadLetters, cmp.Or(c.fault, c.scheduleFault)
	outage := cmp.Or(c.outage, ErrDisconnected)
	c.mu.Unlock()

	if h.Connected, _ = c.state(); !h.Connected && fault == nil {
		fault = outage
	}
	if fault != nil {
		h.Reason = brief(fault)
	}
	for _, l := range loops {
		lh := l.health()
		if !h.Connected && lh.State == LoopConsuming { // the loop is about to learn of it
			lh.State, lh.Reason = LoopRecovering, h.Reason
		}
		if h.Loops = append(h.Loops, lh); lh.State != LoopConsuming && h.Reason == "" {
			h.Reason = "the " + string(lh.Kind) + " loop is " + string(lh.State) + ": " + lh.Reason
		}
	}
	if deadLetters != nil {
		var cause error
		if h.BlockedDeadLetters, cause = deadLetters.Blocked(); cause != nil && h.Reason == "" {
			h.Reason = "the DLQ takes no dead letters: " + brief(cause)
		}
	}
	h.Ready = h.Reason == ""
	return h
}

func (l *loop) health() LoopHealth {
	l.mu.Lock()
	h := l.status
	l.mu.Unlock()
	// An ordered loop meets its valves only with a message in hand.
	if why := l.orderedValves.Shut(); why != nil && h.State == LoopConsuming {
		h.State, h.Reason = LoopPaused, why.Error()
	}
	if l.lag != nil {
		lag := l.lag()
		h.Lag, h.InFlight, h.Redelivered, h.Pulls = lag.Pending, lag.InFlight, lag.Redelivered, lag.Pulls
		if lag.Oldest > 0 {
			h.Warning = fmt.Sprintf("a message has waited %v, and the stream deletes it unhandled at its max_age of %v", lag.Oldest.Round(time.Second), lag.MaxAge)
		}
	}
	h.Warning = strings.Join(slices.DeleteFunc([]string{h.Warning, l.connection.warnings.of(h.Kind)}, func(text string) bool { return text == "" }), "; ")
	return h
}
