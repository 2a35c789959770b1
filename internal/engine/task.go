package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/planner"
)

// Task is the user's own work that lasts as long as a run. jetstream documents the
// fields of this type, and of the next, for users.
type Task struct {
	Name   string
	Run    func(context.Context)
	Flush  func(context.Context) error
	Health func() TaskHealth
}

// TaskHealth is the condition of one task.
type TaskHealth struct {
	Name    string
	Backlog int64
	Oldest  time.Duration
	Parked  int64
	Warning string
}

// Attach adds a task to every run.
func (e *Engine) Attach(task Task) (err error) {
	e.Setup("Attach", func() {
		isTaken := slices.ContainsFunc(e.service.tasks, func(other Task) bool { return other.Name == task.Name })
		switch {
		case task.Name == "" || task.Run == nil:
			err = fmt.Errorf("%w: a Task needs a Name and a Run function", planner.ErrInvalidConfig)
		case isTaken:
			err = fmt.Errorf("%w: the Module already has a task named %q; give this one another Name", planner.ErrInvalidConfig, task.Name)
		default:
			e.service.tasks = append(e.service.tasks, task)
		}
	})
	return err
}

// runningTask is a task during one run.
type runningTask struct {
	Task
	cancel context.CancelFunc
	ended  <-chan struct{}
}

// startTasks gives the tasks a context that outlasts the handlers, which may still
// make work for them while the service stops.
func (r *run) startTasks() {
	for _, task := range r.service.tasks {
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.life))
		r.tasks = append(r.tasks, runningTask{Task: task, cancel: cancel, ended: graceful.Go(func() { task.Run(ctx) })})
	}
}

// stopTasks allows the tasks as much time as the connection with the latest deadline.
func (r *run) stopTasks(deadlines map[*connection]context.Context) error {
	var latest context.Context
	for _, candidate := range deadlines {
		if latest == nil || deadlineOf(candidate).After(deadlineOf(latest)) {
			latest = candidate
		}
	}
	return each(r.tasks, func(t runningTask) error {
		err := t.stop(latest)
		if err != nil {
			return fmt.Errorf("stop the task %s: %w", t.Name, err)
		}
		return nil
	})
}

func deadlineOf(ctx context.Context) time.Time {
	at, _ := ctx.Deadline() // Every context of a stop has one.
	return at
}

func (t runningTask) stop(deadline context.Context) error {
	t.cancel()
	var err error
	stopped := graceful.Go(func() {
		<-t.ended
		if t.Flush != nil {
			err = t.Flush(deadline)
		}
	})
	if graceful.Wait(deadline, stopped) || graceful.Linger(stopped) {
		return err
	}
	return fmt.Errorf("it did not return: %w", context.DeadlineExceeded)
}

func (s *service) taskHealth() (all []TaskHealth) {
	for _, task := range s.tasks {
		var h TaskHealth
		if task.Health != nil {
			h = task.Health()
		}
		h.Name = task.Name
		all = append(all, h)
	}
	return all
}
