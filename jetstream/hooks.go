package jetstream

import (
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/engine"
)

// Hooks are told what a Module does. Any may be nil. They are called
// concurrently, on the Module's own goroutines, and must not block.
type Hooks struct {
	// OnState is told when the Module starts, runs, begins to stop and has
	// stopped. It may call [Module.Stop].
	OnState func(State)
	// OnConnection is told when a connection comes up or breaks.
	OnConnection func(ConnectionHealth)
	// OnLoop is told when a loop's state changes.
	OnLoop func(LoopHealth)
	// OnResult is told what became of each delivery, but for those that Stop hands back unstarted.
	OnResult func(Result)
	// OnFinding is told of each finding of the binder, when it first appears.
	OnFinding func(binder.Finding)
	// OnSchedule is told when a declared schedule is written or cancelled.
	OnSchedule func(ScheduleChange)
	// OnError is told of errors that the server reports outside any request.
	OnError func(connection string, err error)
	// OnCodecError is told of each [ErrCodec] while the Module runs, in a handler's
	// message or in a send. For a send it runs on the sender's goroutine.
	OnCodecError func(connection string, err error)
}

// Outcome is what became of one delivery.
type Outcome string

const (
	// Acked means that the handler succeeded.
	Acked Outcome = "acked"
	// Retried means that the message will be delivered again.
	Retried Outcome = "retried"
	// DeadLettered means that it failed for good. With the DLQ on, its letter is stored.
	DeadLettered Outcome = "dead-lettered"
	// Failed means that a command was answered with an error.
	Failed Outcome = "failed"
	// Dropped means that the handler returned [Drop], or that the caller of a
	// core command could not be answered.
	Dropped Outcome = "dropped"
	// Skipped means that no handler matches, and that the message came only because
	// a bound consumer on a log has a wider filter than the handlers need. It
	// is also the outcome of a tick that a newer one replaces.
	Skipped Outcome = "skipped"
	// Held means that the handler failed during what looks like an outage. The
	// service keeps the message and runs it again, for the same attempt.
	Held Outcome = "held"
)

// Result tells what became of one delivery.
type Result struct {
	Connection string
	// Subscription is as in [Message].
	Subscription string
	Kind         Kind
	Stream       string
	// Pattern is empty if no handler matches.
	Pattern string
	Subject string
	// Header is the message's. Do not change it.
	Header  Header
	Attempt int
	Outcome Outcome
	// Err is why the message was not acked.
	Err error
	// Duration is how long the handler ran, with its middleware.
	Duration time.Duration
}

// ScheduleChange tells what reconciling did with a declared schedule.
type ScheduleChange struct {
	Connection string
	Pattern    string
	Action     ScheduleAction
}

// ScheduleAction is what reconciling did.
type ScheduleAction string

// The actions.
const (
	ScheduleCreated   ScheduleAction = "created"
	ScheduleUpdated   ScheduleAction = "updated"
	ScheduleCancelled ScheduleAction = "cancelled"
)

// Observe adds hooks. It panics once the Module has been started.
func (m *Module) Observe(hooks Hooks) {
	m.engine.Observe(func(all *engine.Hooks) {
		all.State.Add(converting(hooks.OnState, func(s engine.State) State { return State(s) }))
		all.Connection.Add(converting(hooks.OnConnection, connectionHealthOf))
		all.Subscription.Add(converting(hooks.OnLoop, loopHealthOf))
		all.Result.Add(converting(hooks.OnResult, resultOf))
		all.Schedule.Add(converting(hooks.OnSchedule, scheduleChangeOf))
		all.Finding.Add(hooks.OnFinding)
		all.ServerError.Add(errorHook(hooks.OnError))
		all.CodecError.Add(errorHook(hooks.OnCodecError))
	})
}
