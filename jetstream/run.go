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
	"github.com/jetbind/jetbind/provisioning"
)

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
	refused    bool           // set before booted is closed
	background sync.WaitGroup // the boots of connections that are not critical
	stopOnce   sync.Once
	stopped    chan struct{}
	stopErr    error
}

func newRun(ctx context.Context, m *Module, plan provisioning.Plan) *run {
	r := &run{module: m, plan: plan, began: time.Now(), booted: make(chan struct{}), stopped: make(chan struct{})}
	r.life, r.endLife = context.WithCancel(context.WithoutCancel(ctx))
	r.send = m.sender()
	r.state.Store(Starting)
	for i, s := range m.connections {
		r.connections = append(r.connections, newConnection(r, s, plan.Connections[i]))
	}
	return r
}

func (r *run) currentState() State { return r.state.Load().(State) }

func (r *run) enter(state State) {
	r.state.Store(state)
	r.module.hooks.state.call(r.module.log, state)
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
	r.refused = err != nil
	close(r.booted)
	if err != nil {
		return errors.Join(fmt.Errorf("start %s: %w", r.plan.Service, err), r.stop(context.WithoutCancel(ctx)))
	}
	return nil
}

// boot lets no handler run until every one of the connections is proven.
func (r *run) boot(ctx context.Context, connections []*connection) error {
	if err := r.dial(ctx, connections); err != nil {
		return err
	}
	if err := r.provision(ctx, connections); err != nil {
		return err
	}
	if err := each(connections, func(c *connection) error { return c.prepare(ctx) }); err != nil {
		return err
	}
	return each(connections, func(c *connection) error { return c.startLoops(ctx, true) })
}

// awaitBoot reports whether Start succeeded. One that fails runs no handler.
func (r *run) awaitBoot() bool {
	<-r.booted
	return !r.refused
}

// bootEventually keeps trying a connection that the service can do without.
func (r *run) bootEventually(c *connection) {
	delay := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for logged := (time.Time{}); ; {
		err := r.boot(r.life, []*connection{c})
		if err != nil && r.life.Err() == nil {
			_ = c.stopLoops(r.life) // those that did start; the boot's error says more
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

func (r *run) stop(ctx context.Context) error {
	first := false
	r.stopOnce.Do(func() { first = true })
	if !first {
		select {
		case <-r.stopped:
			return r.stopErr
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	r.endLife()
	<-r.booted
	r.background.Wait()
	r.enter(Stopping)
	// A handler on one connection may send on another, so none closes early.
	r.stopErr = each(r.connections, func(c *connection) error { return c.stopLoops(ctx) })
	r.close()
	r.enter(Stopped)
	r.module.mu.Lock()
	r.module.run.Store(nil)
	r.module.mu.Unlock()
	close(r.stopped)
	return r.stopErr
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
