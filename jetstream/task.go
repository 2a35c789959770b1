package jetstream

import (
	"context"
	"time"

	"github.com/jetbind/jetbind/internal/engine"
)

// Task is work of your own that goes on for as long as a Module runs, such as the
// relay of an outbox.
type Task struct {
	// Name tells the task from the Module's others, in health and metrics.
	Name string
	// Run is called on a goroutine of its own after each boot. It must return when ctx
	// ends, which is during [Module.Stop], once the handlers have finished.
	Run func(ctx context.Context)
	// Flush, which may be nil, is called when Run has returned. The Module can still
	// send, and ctx ends at Stop's deadline. Stop returns its error.
	Flush func(ctx context.Context) error
	// Health, which may be nil, is called by [Module.Health]. It must not block.
	Health func() TaskHealth
}

// TaskHealth is the condition of a [Task].
type TaskHealth struct {
	// Name is filled in by the Module.
	Name string `json:"name"`
	// Backlog counts the items that wait for the task, and Oldest is how long the
	// oldest of them has waited.
	Backlog int64         `json:"backlog"`
	Oldest  time.Duration `json:"oldest_ns"`
	// Parked counts the items that the task has set aside for an operator.
	Parked int64 `json:"parked"`
	// Warning says what needs attention. While it is set, the service is degraded,
	// and still ready.
	Warning string `json:"warning,omitempty"`
}

// Attach adds a task. The error matches [ErrInvalidConfig] if it lacks Name or Run, or
// if its name is taken. Attach panics once the Module has been started.
func (m *Module) Attach(task Task) error {
	attached := engine.Task{Name: task.Name, Run: task.Run, Flush: task.Flush}
	if task.Health != nil {
		attached.Health = func() engine.TaskHealth { return engine.TaskHealth(task.Health()) }
	}
	return m.engine.Attach(attached)
}
