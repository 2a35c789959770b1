package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/vitals"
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
	// Degraded says that something needs attention that is no reason to take the
	// replica out of service: a connection is degraded, or one that is not
	// critical is not ready.
	Degraded    bool               `json:"degraded"`
	State       State              `json:"state"`
	Connections []ConnectionHealth `json:"connections,omitempty"`
}

// ConnectionHealth is the condition of one connection.
type ConnectionHealth struct {
	Name     string `json:"name"`
	Critical bool   `json:"critical"`
	// Ready says that it is connected, and that no loop is recovering, waiting or
	// catching up.
	Ready bool `json:"ready"`
	// Degraded says that a loop is paused or probing, that a dead letter is
	// blocked, or that there is a warning. These befall all replicas at once, so
	// they do not affect Ready.
	Degraded bool `json:"degraded"`
	// Reason says why it is not ready, or else why it is degraded.
	Reason    string `json:"reason,omitempty"`
	Connected bool   `json:"connected"`
	// Server is the host and port that it is, or was last, connected to.
	Server string `json:"server,omitempty"`
	// BlockedDeadLetters counts the messages that wait for the DLQ to take them.
	BlockedDeadLetters int          `json:"blocked_dead_letters,omitempty"`
	Loops              []LoopHealth `json:"loops,omitempty"`
	// Warnings has what the loops' Warning fields say, with the cause of each.
	Warnings []Warning `json:"warnings,omitempty"`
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
	// LoopPaused means that the server or a [Valve] has paused the consumer. The
	// service is degraded, and still ready.
	LoopPaused LoopState = "paused"
	// LoopProbing means that every handler call fails, as in an outage. The loop
	// has stopped pulling, and tries a message now and then until one succeeds.
	// The service is degraded, and still ready.
	LoopProbing LoopState = "probing"
	// LoopCatchingUp means that an ordered loop has not yet handled all that its
	// stream held when the service started. The service is not ready.
	LoopCatchingUp LoopState = "catching-up"
)

// isReady reports whether a replica with a loop in this state should get traffic.
func (s LoopState) isReady() bool {
	return s == LoopConsuming || s == LoopPaused || s == LoopProbing
}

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
	// Warning says what needs attention in the loop's stream or in the DLQ, such
	// as work that does not move or a limit that is near. While it is set, the
	// service is degraded, and still ready.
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
		h.Degraded = h.Degraded || ch.Degraded || !ch.Ready && !ch.Critical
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

	h.Connected, _ = c.state()
	if !h.Connected && fault == nil {
		fault = outage
	}
	var unready, degraded string
	if fault != nil {
		unready = brief(fault)
	}
	h.Warnings = c.warnings.all()
	for _, l := range loops {
		lh, warnings := l.health()
		h.Warnings = append(h.Warnings, warnings...)
		lh.Warning = warningText(h.Warnings, lh.Kind)
		if !h.Connected && lh.State.isReady() { // the loop is about to learn of it
			lh.State, lh.Reason = LoopRecovering, unready
		}
		h.Loops = append(h.Loops, lh)

		reason := fmt.Sprintf("the %s loop is %s: %s", lh.Kind, lh.State, lh.Reason)
		if !lh.State.isReady() {
			unready = cmp.Or(unready, reason)
		} else if lh.State != LoopConsuming {
			degraded = cmp.Or(degraded, reason)
		}
	}
	if deadLetters != nil {
		var cause error
		h.BlockedDeadLetters, cause = deadLetters.Blocked()
		if cause != nil {
			degraded = cmp.Or(degraded, "the DLQ takes no dead letters: "+brief(cause))
		}
	}
	if len(h.Warnings) > 0 {
		degraded = cmp.Or(degraded, h.Warnings[0].Text)
	}
	h.Ready, h.Degraded, h.Reason = unready == "", degraded != "", cmp.Or(unready, degraded)
	return h
}

// health also returns the warnings that follow from what the loop itself has read.
func (l *loop) health() (LoopHealth, []Warning) {
	l.mu.Lock()
	h := l.status
	l.mu.Unlock()
	// An ordered loop meets its valves only with a message in hand.
	if why := l.orderedValves.Shut(); why != nil && h.State == LoopConsuming {
		h.State, h.Reason = LoopPaused, why.Error()
	}
	if l.lag == nil {
		return h, nil
	}
	lag := l.lag()
	h.Lag, h.InFlight, h.Redelivered, h.Pulls = lag.Pending, lag.InFlight, lag.Redelivered, lag.Pulls
	var warnings []Warning
	if lag.InHand > vitals.DefaultPatience && h.State != LoopPaused {
		text := fmt.Sprintf("one message has held up the sequence for %v", lag.InHand.Round(time.Second))
		warnings = append(warnings, Warning{Kind: h.Kind, Cause: vitals.Stalled, Text: text})
	}
	if lag.Oldest > 0 {
		text := fmt.Sprintf("a message has waited %v, and the stream deletes it unhandled at its max_age of %v", lag.Oldest.Round(time.Second), lag.MaxAge)
		warnings = append(warnings, Warning{Kind: h.Kind, Cause: CauseMaxAge, Text: text})
	}
	return h, warnings
}
