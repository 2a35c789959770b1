package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/provisioning"
)

// stopGrace is how long past its deadline Stop waits for cancelled handlers to
// return and for their messages to be handed back.
const stopGrace = 4 * graceful.Grace

// run is a Module's life from one Start to the Stop that follows.
type run struct {
	module      *Module
	plan        provisioning.Plan
	connections []*connection
	began       time.Time
	send        SendFunc
	state       atomic.Value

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

func newRun(ctx context.Context, m *Module, plan provisioning.Plan) *run {
	r := &run{
		module: m, plan: plan, began: time.Now(), stopCalls: make(chan struct{}, 1),
		booted: make(chan struct{}), overdue: make(chan struct{}), stopped: make(chan struct{}),
	}
	r.life, r.endLife = context.WithCancel(context.WithoutCancel(ctx))
	r.send = m.sender()
	r.state.Store(Starting)
	for i, s := range m.connections {
		r.connections = append(r.connections, newConnection(r, s, plan.Connections[i]))
	}
	return r
}

func (r *run) currentState() State { return r.state.Load().(State) }

// enter tells the hooks of a state, and waits for them. A hook that calls Stop
// waits for the run in turn, so once Stop is called they get only a moment more.
func (r *run) enter(state State) {
	r.state.Store(state)
	if len(r.module.hooks.state) == 0 {
		return
	}
	select {
	case <-r.stopCalls: // it was made before the hooks began
	default:
	}
	told := make(chan struct{})
	go func() {
		defer close(told)
		r.module.hooks.state.call(r.module.log, state)
	}()
	select {
	case <-told:
	case <-r.stopCalls:
		graceful.Linger(told)
	}
}

func (r *run) start(ctx context.Context) error {
	r.enter(Starting)
	boot, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()

	critical := slices.DeleteFunc(slices.Clone(r.connections), func(c *connection) bool { return !c.critical() })
	err := r.boot(boot, critical)
	if err == nil {
		for _, c := range r.connections {
			if !c.critical() {
				r.background.Go(func() { r.bootEventually(c) })
			}
		}
		r.module.mu.Lock()
		r.module.everRan = true
		r.module.mu.Unlock()
		r.enter(Running)
	}
	close(r.booted)
	if err != nil {
		return errors.Join(fmt.Errorf("start %s: %w", r.plan.Service, err), r.stop(context.WithoutCancel(ctx)))
	}
	return nil
}

// boot lets no handler run until every one of the connections is proven.
func (r *run) boot(ctx context.Context, connections []*connection) error {
	outcome := &verdict{reached: make(chan struct{})}
	defer close(outcome.reached)
	err := r.dial(ctx, connections)
	if err != nil {
		return err
	}
	err = r.provision(ctx, connections)
	if err != nil {
		return err
	}
	err = each(connections, func(c *connection) error { return c.prepare(ctx, outcome) })
	if err != nil {
		return err
	}
	if r.life.Err() != nil {
		return fmt.Errorf("it was stopped during the boot: %w", context.Canceled)
	}
	outcome.passed = true
	for _, c := range connections {
		c.begin()
	}
	return nil
}

// verdict is the outcome of one boot. Core commands wait for it, as they arrive
// from the moment of their subscription.
type verdict struct {
	reached chan struct{}
	passed  bool
}

func (v *verdict) passes() bool {
	<-v.reached
	return v.passed
}

// bootEventually keeps trying a connection that the service can do without.
func (r *run) bootEventually(c *connection) {
	delay := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for logged := (time.Time{}); ; {
		err := r.boot(r.life, []*connection{c})
		if err != nil && r.life.Err() == nil {
			stopping, cancel := c.stopContext(r.life)
			_ = c.stopLoops(stopping) // those that were prepared; the boot's error says more
			cancel()
			if time.Since(logged) > reminderInterval {
				logged = time.Now()
				c.log.Warn("running degraded, without this connection", "error", brief(err))
			}
		}
		c.mu.Lock()
		if c.fault = err; err != nil {
			c.snapshot = provisioning.Snapshot{} // or its faults would be held against the others
		}
		c.mu.Unlock()
		if err == nil || !delay.Wait(r.life) {
			return
		}
	}
}

func (r *run) dial(ctx context.Context, connections []*connection) error {
	return each(connections, func(c *connection) error { return c.dial(ctx) })
}

// stop waits for the run to end, but never much longer than its deadline: the
// ending goes on in the background if something is stuck.
func (r *run) stop(ctx context.Context) error {
	nudge(r.stopCalls)
	r.stopOnce.Do(func() {
		r.endLife()
		go r.end(ctx)
	})
	select {
	case <-r.stopped:
		return r.stopErr
	case <-r.overdue:
		return fmt.Errorf("stop %s: it has not finished, and goes on in the background: %w", r.plan.Service, context.DeadlineExceeded)
	case <-ctx.Done():
	}
	// What was cancelled gets a moment to return, so that the error can say more.
	moment, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
	defer cancel()
	if graceful.Wait(moment, r.stopped) {
		return r.stopErr
	}
	return fmt.Errorf("stop %s: it has not finished, and goes on in the background: %w", r.plan.Service, ctx.Err())
}

// end is the one stop sequence of the run.
func (r *run) end(ctx context.Context) {
	deadlines := map[*connection]context.Context{}
	for _, c := range r.connections {
		deadline, cancel := c.stopContext(ctx)
		defer cancel()
		deadlines[c] = deadline
	}
	go r.watchDeadlines(deadlines)

	<-r.booted
	r.background.Wait()
	r.enter(Stopping)
	// A handler on one connection may send on another, so none closes early.
	r.stopErr = each(r.connections, func(c *connection) error { return c.stopLoops(deadlines[c]) })
	r.close()
	r.enter(Stopped)
	r.module.mu.Lock()
	r.module.run.Store(nil)
	r.module.mu.Unlock()
	close(r.stopped)
}

func (r *run) watchDeadlines(deadlines map[*connection]context.Context) {
	for _, deadline := range deadlines {
		<-deadline.Done()
	}
	late := time.NewTimer(stopGrace)
	defer late.Stop()
	select {
	case <-r.stopped:
	case <-late.C:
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
