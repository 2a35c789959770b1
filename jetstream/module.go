// Package jetstream is what a service imports to talk over NATS JetStream.
//
// Declare a contract once, and share it between sender and receiver:
//
//	const OrderCreated jetstream.Event[Order] = "order.created"
//
// Make a [Module] from a [Config], register handlers with the contracts' Handle
// methods, and call [Module.Run]. Send through a [Target].
//
// Every message that the server accepts is handled or becomes a dead letter.
// Delivery is at least once, so a handler may see a message again.
package jetstream

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/configfile"
)

// Module runs one service's handlers and sends its messages. Its methods are
// safe for concurrent use.
type Module struct {
	*settings
	log          *slog.Logger
	onDeadLetter func(context.Context, dlq.Letter) error
	// run is nil while the Module is stopped. It is written under mu.
	run atomic.Pointer[run]

	// What mu guards does not change during a run, which reads it freely.
	mu           sync.Mutex
	everRan      bool
	handlers     []*handler
	registered   map[handlerKey]bool
	declarations []declaration
	mistakes     configfile.Problems
	wrapHandle   []func(HandlerFunc) HandlerFunc
	wrapSend     []func(SendFunc) SendFunc
	hooks        hookSet
}

// NewModule validates cfg and keeps a copy of it. It uses no network. The error
// matches [ErrInvalidConfig] and names every key at fault.
func NewModule(cfg Config) (*Module, error) {
	s, err := resolve(cfg)
	if err != nil {
		return nil, err
	}
	return &Module{
		settings:     s,
		log:          cmp.Or(cfg.Logger, slog.Default()).With("service", cfg.Name),
		onDeadLetter: cfg.OnDeadLetter,
		registered:   map[handlerKey]bool{},
	}, nil
}

func (m *Module) lockForSetup(method string) (unlock func()) {
	m.mu.Lock()
	if m.everRan || m.run.Load() != nil {
		m.mu.Unlock()
		panic("jetstream: " + method + " was called after Start")
	}
	return m.mu.Unlock
}

// Run starts the Module and, when ctx ends, stops it gracefully. It returns nil
// after a clean stop, also one that a call to [Module.Stop] made.
func (m *Module) Run(ctx context.Context) error {
	r, err := m.start(ctx)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-r.stopped:
	}
	return r.stop(context.WithoutCancel(ctx))
}

// Start connects, checks and provisions the infrastructure, and begins to
// consume. If it fails, no handler has run, nothing is left running, and it can
// be called again. ctx bounds only the boot; handlers get its values.
func (m *Module) Start(ctx context.Context) error {
	_, err := m.start(ctx)
	return err
}

func (m *Module) start(ctx context.Context) (*run, error) {
	m.mu.Lock()
	plan, err := m.plan()
	if m.run.Load() != nil {
		err = errors.New("the module is already started")
	}
	if err != nil {
		m.mu.Unlock()
		return nil, err
	}
	r := newRun(ctx, m, plan)
	m.run.Store(r)
	m.mu.Unlock()
	return r, r.start(ctx)
}

// Stop ends the pulling, lets the handlers finish what was fetched, and flushes
// their acks; meanwhile they can still send. At the deadline, which is the
// earlier of ctx's and shutdown_timeout, it cancels their contexts, hands the
// rest back to the server and returns an error that matches
// [context.DeadlineExceeded].
//
// It returns within a second of the deadline, whatever is stuck. It is safe in
// any state, from [Hooks.OnState], and more than once. A handler that calls it waits
// for itself until the deadline, so should do that on another goroutine.
func (m *Module) Stop(ctx context.Context) error {
	if r := m.run.Load(); r != nil {
		return r.stop(ctx)
	}
	return nil
}

// Check reports whether the infrastructure fits, as Start would find it. It
// changes nothing and runs no handler. The error says that the check could not
// be made; for its verdict, see [binder.Report.Err].
func (m *Module) Check(ctx context.Context) (binder.Report, error) {
	plan, err := m.Plan()
	if err != nil {
		return binder.Report{}, err
	}
	silent := &Module{settings: m.settings, log: slog.New(slog.DiscardHandler)}
	r := newRun(ctx, silent, plan)
	defer r.close()
	if err := r.dial(ctx, r.connections); err != nil {
		return binder.Report{}, err
	}
	return r.check(ctx, r.connections)
}
