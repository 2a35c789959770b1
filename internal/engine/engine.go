// Package engine runs a plan. It connects, proves the infrastructure, feeds each
// subscription's handlers, heals what breaks, and stops.
//
// Its types nest, and none has a pointer to the one that holds it:
//
//	Engine        a service, from its setup on
//	run           one Start and the Stop that follows
//	connection    one NATS system during a run
//	workload      all that one boot of a connection starts
//	subscription  one source of messages, with its supervisor, gates and routes
package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/send"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Options are what an [Engine] is made from.
type Options struct {
	Planner *planner.Planner
	Log     *slog.Logger
	// OnDeadLetter may be nil.
	OnDeadLetter func(context.Context, letter.Letter) error
	// EncodeError gives the body of a command's error reply, and reports whether the
	// handler meant the error for the caller.
	EncodeError func(payload.Codec, error) (body []byte, intended bool)
	// Seal is called at each start, when the setup can no longer change, and by [Engine.Seal].
	Seal func()
}

// service is the setup of an Engine. It does not change during a run, so the parts
// of the run read it without a lock.
type service struct {
	Options
	handlers map[planner.RouteID]Handler
	hooks    Hooks
	tasks    []Task
}

// Engine is one service. Its methods are safe for concurrent use.
type Engine struct {
	// run is the latest, which may have stopped. It is written under mu.
	run atomic.Pointer[run]

	mu      sync.Mutex
	service service
}

// New returns an Engine that is not started.
func New(o Options) *Engine {
	return &Engine{service: service{Options: o, handlers: map[planner.RouteID]Handler{}}}
}

// Setup makes a change to the service. It panics, naming the user's method, if the
// Engine is starting or has ever run.
func (e *Engine) Setup(method string, change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	latest := e.run.Load()
	if latest != nil && (latest.hasRun() || latest.isActive()) {
		panic("jetstream: " + method + " was called after Start")
	}
	change()
}

// Handle registers a handler. Mistakes in it are returned by [Engine.Plan].
func (e *Engine) Handle(planned planner.Handler, h Handler) {
	e.Setup("Handle", func() {
		id := e.service.Planner.Handle(planned)
		e.service.handlers[id] = h
	})
}

// Observe lets add extend the service's hooks.
func (e *Engine) Observe(add func(*Hooks)) {
	e.Setup("Observe", func() { add(&e.service.hooks) })
}

// Plan returns the plan for the handlers that are registered so far, with its schemas.
func (e *Engine) Plan() (plan.Plan, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.service.Planner.DescribedPlan()
}

// Start boots the service, and returns once it consumes.
func (e *Engine) Start(ctx context.Context) error {
	r, err := e.newRun(ctx)
	if err != nil {
		return err
	}
	return r.start(ctx)
}

// Run starts the service, and stops it when ctx ends.
func (e *Engine) Run(ctx context.Context) error {
	r, err := e.newRun(ctx)
	if err != nil {
		return err
	}
	err = r.start(ctx)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-r.stopped:
	}
	return r.stop(context.WithoutCancel(ctx))
}

func (e *Engine) newRun(ctx context.Context) (*run, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.active() != nil {
		return nil, errors.New("the module is already started")
	}
	planned, err := e.service.Planner.Plan()
	if err != nil {
		return nil, err
	}
	e.service.Seal()
	previous := e.run.Load()
	r := newRun(ctx, &e.service, planned)
	r.ran.Store(previous != nil && previous.hasRun())
	e.run.Store(r)
	return r, nil
}

// active returns the run that has not yet stopped, or nil.
func (e *Engine) active() *run {
	r := e.run.Load()
	if r == nil || !r.isActive() {
		return nil
	}
	return r
}

// Stop ends the current run, if there is one.
func (e *Engine) Stop(ctx context.Context) error {
	r := e.active()
	if r == nil {
		return nil
	}
	return r.stop(ctx)
}

// Check connects on its own, and judges the infrastructure without changing it.
func (e *Engine) Check(ctx context.Context) (binder.Report, error) {
	planned, err := e.Plan()
	if err != nil {
		return binder.Report{}, err
	}
	silent := &service{Options: Options{Planner: e.service.Planner, Log: slog.New(slog.DiscardHandler)}}
	r := newRun(ctx, silent, planned)
	defer r.close()
	err = dial(ctx, r.connections)
	if err != nil {
		return binder.Report{}, err
	}
	return r.check(ctx, r.connections)
}

// Sender returns the sending half of a connection, given by its place in the plan,
// or why nothing can be sent on it.
func (e *Engine) Sender(connection int) (*send.Conn, error) {
	r := e.active()
	if r == nil {
		return nil, send.ErrNotRunning
	}
	line, err := r.connections[connection].ready()
	if err != nil {
		return nil, err
	}
	return line.sender, nil
}
