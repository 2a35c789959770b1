package jetstream

import (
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
	// replica out of service: a connection is degraded, one that is not
	// critical is not ready, or a task has a warning.
	Degraded    bool               `json:"degraded"`
	State       State              `json:"state"`
	Connections []ConnectionHealth `json:"connections,omitempty"`
	Tasks       []TaskHealth       `json:"tasks,omitempty"`
}

// ConnectionHealth is the condition of one connection.
type ConnectionHealth struct {
	Name     string `json:"name"`
	Critical bool   `json:"critical"`
	// Ready says that it is connected, and that no loop is recovering, waiting or
	// catching up.
	Ready bool `json:"ready"`
	// Degraded says that a loop is paused, probing or awaiting, that a dead letter is
	// blocked, or that there is a warning. These befall all replicas at once, so
	// they do not affect Ready.
	Degraded bool `json:"degraded"`
	// Reason says why it is not ready, or else why it is degraded.
	Reason    string `json:"reason,omitempty"`
	Connected bool   `json:"connected"`
	// Server is the host and port that it is, or was last, connected to.
	Server string `json:"server,omitempty"`
	// Latency is how long the server took to answer the latest ping, which is sent
	// every 5 s and queues behind the connection's other traffic. It is 0 if that ping
	// got no answer, or if none has been answered since the connection came up.
	Latency time.Duration `json:"latency_ns,omitempty"`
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
	// LoopConsuming is the healthy state.
	LoopConsuming LoopState = "consuming"
	// LoopStandingBy is as healthy. It means that the handlers have [OrderBy], and that
	// another replica works on the loop's partition.
	LoopStandingBy LoopState = "standing-by"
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
	// LoopAwaiting means that the subscription's stream does not exist, and that another
	// service is to create it. The service is degraded, and still ready.
	LoopAwaiting LoopState = "awaiting"
	// LoopCatchingUp means that an ordered loop has not yet handled all that its
	// stream held when the service started. The service is not ready.
	LoopCatchingUp LoopState = "catching-up"
)

// LoopHealth is the condition of the loop that consumes one subscription's messages.
type LoopHealth struct {
	Connection string `json:"connection"`
	// Subscription is as in [Message].
	Subscription string    `json:"subscription"`
	Kind         Kind      `json:"kind"`
	Stream       string    `json:"stream,omitempty"`
	Consumer     string    `json:"consumer,omitempty"`
	State        LoopState `json:"state"`
	// Partition counts from 1 if the handlers have [OrderBy], and is otherwise 0. Each
	// partition has a loop of its own.
	Partition int `json:"partition,omitempty"`
	// Reason says why the loop does not consume.
	Reason string `json:"reason,omitempty"`
	// Since is when it entered the state.
	Since time.Time `json:"since"`
	// Lag counts the messages that wait in the stream for the consumer, and
	// InFlight those that are delivered and not settled, retries included. Both
	// are for all replicas together, and are read every 5 s while the server
	// answers. An ordered loop counts for itself, as of its latest message, and
	// so does a loop of core commands, as of now.
	Lag      uint64 `json:"lag"`
	InFlight int    `json:"in_flight"`
	// Position is the sequence up to which an ordered loop is done with its stream.
	Position uint64 `json:"position,omitempty"`
	// Redelivered counts those in flight that were delivered more than once, and
	// Pulls the requests for messages that wait at the server.
	Redelivered int `json:"redelivered"`
	Pulls       int `json:"pulls"`
	// Warning says what needs attention in the loop's stream or in the DLQ, such
	// as work that does not move or a limit that is near. While it is set, the
	// service is degraded, and still ready.
	Warning string `json:"warning,omitempty"`
}

// Warning is something in a stream that needs attention.
type Warning struct {
	// Kind is that of the stream. A warning about the DLQ concerns every loop.
	Kind   Kind   `json:"kind"`
	Stream string `json:"stream,omitempty"`
	// Subscription is empty if the warning concerns all that read the stream.
	Subscription string `json:"subscription,omitempty"`
	// Cause is a short, stable name for the sort of trouble, fit for a metric's
	// label. The manual's page on operations lists them.
	Cause string `json:"cause"`
	// Text says what is wrong, and what to do about it.
	Text string `json:"text"`
}

// CauseMaxAge is the cause of a [Warning] that an unhandled message has reached
// three quarters of its stream's max_age.
const CauseMaxAge = vitals.MaxAge

// Health reports what the Module knows, without a network call.
func (m *Module) Health() Health { return healthOf(m.engine.Health()) }
