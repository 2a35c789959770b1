// Package jetstream is what a service imports to talk over NATS JetStream.
//
// Declare a contract once, and share it between sender and receiver:
//
//	const OrderPlaced jetstream.Topic[Order] = "orders.placed"
//
// Make a [Module] from a [Config], register handlers with the contracts' Subscribe
// and Handle methods, and call [Module.Run]. Send through a [Target].
//
// Every message that the server accepts is handled or becomes a dead letter.
// Delivery is at least once, so a handler may see a message again.
package jetstream

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/engine"
	"github.com/jetbind/jetbind/internal/planner"
)

// Module runs one service's handlers and sends its messages. Its methods are
// safe for concurrent use.
type Module struct {
	planner    *planner.Planner
	engine     *engine.Engine
	wrapHandle []func(HandlerFunc) HandlerFunc
	sender     sendChain
}

// NewModule validates cfg and keeps a copy of it. It uses no network. The error
// matches [ErrInvalidConfig] and names every key at fault.
func NewModule(cfg Config) (*Module, error) {
	p, err := newPlanner(cfg)
	if err != nil {
		return nil, err
	}
	m := &Module{planner: p}
	m.engine = engine.New(engine.Options{
		Planner:      p,
		Log:          cmp.Or(cfg.Logger, slog.Default()).With("service", cfg.Name),
		OnDeadLetter: cfg.OnDeadLetter,
		EncodeError:  encodeCommandError,
		Seal:         func() { m.sender.seal(p) },
	})
	return m, nil
}

// Name is the service's name, as the config gives it.
func (m *Module) Name() string { return m.planner.Service() }

// Run starts the Module and, when ctx ends, stops it gracefully. It returns nil
// after a clean stop, also one that a call to [Module.Stop] made.
func (m *Module) Run(ctx context.Context) error { return m.engine.Run(ctx) }

// Start connects, checks and provisions the infrastructure, and begins to
// consume. If it fails, no handler has run, nothing is left running, and it can
// be called again. ctx bounds only the boot; handlers get its values.
func (m *Module) Start(ctx context.Context) error { return m.engine.Start(ctx) }

// Stop ends the pulling, lets the handlers finish what was fetched, and flushes
// their acks; meanwhile they can still send. At the deadline, which is the
// earlier of ctx's and shutdown_timeout, it cancels their contexts, hands the
// rest back to the server and returns an error that matches
// [context.DeadlineExceeded].
//
// It returns within a second of the deadline, whatever is stuck. It is safe in
// any state, from [Hooks.OnState], and more than once. A handler that calls it waits
// for itself until the deadline, so should do that on another goroutine.
func (m *Module) Stop(ctx context.Context) error { return m.engine.Stop(ctx) }

// WaitCaughtUp returns once the named subscription has caught up: every message on its
// subjects that was stored before the call has been handled, dropped or dead-lettered,
// by this replica or another. Call it after Start, and before serving from a read model
// that must be whole. "event" and "broadcast" name the subscriptions of those kinds.
//
// It waits through outages, and for a stream that does not exist yet, until ctx ends.
// A message that waits for a retry holds it up.
func (m *Module) WaitCaughtUp(ctx context.Context, subscription string) error {
	return m.engine.WaitCaughtUp(ctx, subscription)
}

// Check reports whether the infrastructure fits, as Start would find it. It
// changes nothing and runs no handler. The error says that the check could not
// be made; for its verdict, see [binder.Report.Err].
func (m *Module) Check(ctx context.Context) (binder.Report, error) { return m.engine.Check(ctx) }
