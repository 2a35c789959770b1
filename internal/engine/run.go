package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// stopGrace is how long past its deadline a stop waits for cancelled handlers to
// return and for their messages to be handed back.
const stopGrace = 4 * graceful.Grace

// State is where a service is in its life.
type State string

// The states, in order.
const (
	Starting State = "starting"
	Running  State = "running"
	Stopping State = "stopping"
	Stopped  State = "stopped"
)

// run is a service's life from one Start to the Stop that follows.
type run struct {
	service     *service
	plan        plan.Plan
	connections []*connection
	tasks       []runningTask // set before booted is closed
	state       atomic.Value
	// ran says that this run, or an earlier one, has got through its boot.
	ran atomic.Bool

	// life has the values of Start's context, and ends when Stop begins.
	life       context.Context
	endLife    context.CancelFunc
	booted     chan struct{}
	background sync.WaitGroup // the boots of connections that are not critical
	stopCalls  chan struct{}  // nudged by each call of Stop
	stopOnce   sync.Once
	overdue    chan struct{} // closed when the stop has outlasted its deadline
	stopped    chan struct{}
	stopErr    error // set before stopped is closed
}

func newRun(ctx context.Context, s *service, planned plan.Plan) *run {
	r := &run{
		service: s, plan: planned, stopCalls: make(chan struct{}, 1),
		booted: make(chan struct{}), overdue: make(chan struct{}), stopped: make(chan struct{}),
	}
	r.life, r.endLife = context.WithCancel(context.WithoutCancel(ctx))
	r.state.Store(Starting)
	for i, settings := range s.Planner.Connections() {
		r.connections = append(r.connections, newConnection(r.life, s, settings, planned.Connections[i]))
	}
	return r
}

func (r *run) hasRun() bool { return r.ran.Load() }

func (r *run) isActive() bool {
	select {
	case <-r.stopped:
		return false
	default:
		return true
	}
}

// enter tells the hooks of a state, and waits for them. A hook that calls Stop
// waits for the run in turn, so once Stop is called they get only a moment more.
func (r *run) enter(state State) {
	r.state.Store(state)
	select {
	case <-r.stopCalls: // This call was made before the hooks began, so not by them.
	default:
	}
	told := graceful.Go(func() { r.service.hooks.State.call(r.service.Log, state) })
	select {
	case <-told:
	case <-r.stopCalls:
		graceful.Linger(told)
	}
}

// start boots the critical connections, and leaves the others to the background.
func (r *run) start(ctx context.Context) error {
	r.enter(Starting)
	boot, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()

	var critical, optional []*connection
	for _, c := range r.connections {
		if c.Critical {
			critical = append(critical, c)
		} else {
			optional = append(optional, c)
		}
	}
	err := r.boot(boot, critical)
	if err != nil {
		close(r.booted)
		stopErr := r.stop(context.WithoutCancel(ctx))
		return errors.Join(fmt.Errorf("start %s: %w", r.plan.Service, err), stopErr)
	}
	for _, c := range optional {
		r.background.Go(func() { r.bootEventually(c) })
	}
	r.startTasks()
	r.ran.Store(true)
	r.enter(Running)
	close(r.booted)
	return nil
}

// stop waits for the run to end, but never much longer than its deadline: the
// ending goes on in the background if something is stuck.
func (r *run) stop(ctx context.Context) error {
	graceful.Nudge(r.stopCalls)
	r.stopOnce.Do(func() {
		r.endLife()
		go r.end(ctx)
	})
	cause := context.DeadlineExceeded
	select {
	case <-r.stopped:
		return r.stopErr
	case <-r.overdue:
	case <-ctx.Done():
		cause = ctx.Err()
		// What was cancelled gets a moment to return, so that the error can say more.
		select {
		case <-r.stopped:
			return r.stopErr
		case <-time.After(stopGrace):
		}
	}
	return fmt.Errorf("stop %s: it has not finished, and goes on in the background: %w", r.plan.Service, cause)
}

// end stops the work of every connection and then the tasks, and closes the connections.
func (r *run) end(ctx context.Context) {
	deadlines := map[*connection]context.Context{}
	for _, c := range r.connections {
		deadline, cancel := c.stopDeadline(ctx)
		defer cancel()
		deadlines[c] = deadline
	}
	go r.watchDeadlines(deadlines)

	<-r.booted
	r.background.Wait()
	r.enter(Stopping)
	// A handler on one connection may send on another, so none closes early.
	r.stopErr = each(r.connections, func(c *connection) error { return c.stopWork(deadlines[c]) })
	r.stopErr = errors.Join(r.stopErr, r.stopTasks(deadlines))
	r.close()
	r.enter(Stopped)
	close(r.stopped)
}

func (r *run) watchDeadlines(deadlines map[*connection]context.Context) {
	for _, deadline := range deadlines {
		<-deadline.Done()
	}
	select {
	case <-r.stopped:
	case <-time.After(stopGrace):
		close(r.overdue)
	}
}

func (r *run) close() {
	r.endLife()
	for _, c := range r.connections {
		c.close()
	}
}

// each runs f on all the items at once, and joins the errors in their order.
func each[T any](items []T, f func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = f(item) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
