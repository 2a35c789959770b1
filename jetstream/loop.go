package jetstream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/consume"
	"github.com/jetbind/jetbind/internal/dispatch"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/provisioning"
)

// reminderInterval is how often a loop that stays down says so again.
const reminderInterval = time.Minute

// loop is the consumption of one kind on one connection.
type loop struct {
	connection    *connection
	kind          *kind
	stream        provisioning.Stream
	stop          func(context.Context) error
	stopOnce      sync.Once
	lag           func() consume.Lag // nil for commands in core mode
	orderedValves consume.Valves
	server        *rpc.Server // nil for all but those

	mu     sync.Mutex
	status LoopHealth
	logged time.Time
}

// prepare takes the steps of a boot that the server can refuse. The handlers of
// the loops that it starts wait for the rest of the boot.
func (c *connection) prepare(ctx context.Context) error {
	deadLetters, chores := c.newDeadLetters(), newChores(c.run.life)
	c.mu.Lock()
	c.deadLetters, c.chores, c.loops = deadLetters, chores, nil
	c.mu.Unlock()
	if err := errors.Join(c.keepSchedules(ctx, chores), c.announce(ctx, chores)); err != nil {
		return c.bootError(err)
	}
	c.watchExpiry(ctx, chores)
	c.watchStreams(chores)
	c.watchDrift(chores)
	c.watchMigrations(chores)
	chores.run(c.watchLameDuck)
	return c.startLoops(ctx, false)
}

// startLoops starts the loops that have a durable consumer, or the others.
func (c *connection) startLoops(ctx context.Context, durable bool) error {
	for _, k := range []*kind{orderedKind, commandKind, eventKind, broadcastKind, scheduleKind} {
		l := &loop{connection: c, kind: k, stream: c.planned(k.name)}
		if len(c.run.module.handlersOf(c.connectionSettings, k)) == 0 || durable != (l.stream.Consumer != nil) {
			continue
		}
		l.status = LoopHealth{Connection: c.name, Kind: k.name, Stream: l.stream.Name()}
		if l.stream.Consumer != nil {
			l.status.Consumer = l.stream.Consumer.Name()
		}
		if err := l.start(ctx, l.newDispatcher(c.deadLetters)); err != nil {
			return c.bootError(err)
		}
		c.mu.Lock()
		c.loops = append(c.loops, l)
		c.mu.Unlock()
	}
	return nil
}

// planned returns the connection's stream of a kind, or the zero Stream.
func (c *connection) planned(kind Kind) provisioning.Stream {
	for _, s := range c.plan.Streams {
		if s.Kind == kind {
			return s
		}
	}
	return provisioning.Stream{}
}

func (l *loop) start(ctx context.Context, d *dispatch.Dispatcher) error {
	c := l.connection
	switch {
	case l.kind == orderedKind:
		return l.consumeInOrder(ctx, d)
	case l.kind != commandKind:
		return l.consume(d, d.Handle)
	case c.RPC.Mode == RPCCore:
		return l.serve(c.commands(d))
	}
	return l.consume(d, c.commands(d).HandleStored)
}

func (c *connection) stopLoops(ctx context.Context) error {
	if _, bounded := ctx.Deadline(); c.ShutdownTimeout > 0 || !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(c.ShutdownTimeout, defaultShutdown))
		defer cancel()
	}
	c.mu.Lock()
	loops, chores := c.loops, c.chores
	c.mu.Unlock()
	if chores == nil {
		return nil
	}
	err := each(loops, func(l *loop) (err error) {
		l.stopOnce.Do(func() { err = l.stop(ctx) })
		return err
	})
	return c.wrap(errors.Join(err, chores.stop(ctx)))
}

// consume starts the pull loop of a durable consumer, and the rescue beside it.
func (l *loop) consume(d *dispatch.Dispatcher, handle func(context.Context, *consume.Delivery) consume.Settlement) error {
	c := l.connection
	binding, err := bindingOf(l.stream, c.lastSnapshot())
	if err != nil {
		return err
	}
	config := l.kind.config(c.connectionSettings)
	longest, gathering := max(defaultMaxKeepAlive, config.Timeout), time.Duration(0)
	for _, h := range c.run.module.handlersOf(c.connectionSettings, l.kind) {
		longest = max(longest, *cmp.Or(h.timeout, &longest))
		if h.batch != nil {
			gathering = max(gathering, h.batch.Wait)
		}
	}
	pulling, err := consume.Start(c.run.life, consume.Options{
		API:          *c.api.Load(),
		Concurrency:  cmp.Or(config.Concurrency, defaultConcurrency),
		KeepAlive:    config.AckExtension.Interval,
		MaxKeepAlive: cmp.Or(config.AckExtension.MaxDuration, longest) + gathering,
		Valves:       append(l.valves(), &c.leaving),
		Attempts:     d.Attempts,
		Handle:       handle,
		Report:       l.report,
		Log:          c.log,
		Bind: func(ctx context.Context) (*consume.Binding, error) {
			snapshot, err := c.rebind(ctx, l.stream)
			if err != nil {
				return nil, err
			}
			c.chores.hurry() // a recreated stream has lost its schedules
			return bindingOf(l.stream, snapshot)
		},
	}, binding)
	if err != nil {
		return err
	}
	rescuer := &dispatch.Rescuer{Dispatcher: d, API: pulling.API, Binding: pulling.Binding}
	c.chores.run(rescuer.Run)
	l.stop, l.lag = pulling.Stop, pulling.Lag
	return nil
}

// report takes nil when the loop consumes, and otherwise why it does not.
func (l *loop) report(fault error) {
	state, reason := LoopConsuming, ""
	if fault != nil {
		state, reason = LoopRecovering, brief(fault)
	}
	if _, refused := errors.AsType[*binder.Error](fault); refused {
		state = LoopWaiting
	} else if errors.Is(fault, consume.ErrPaused) {
		state = LoopPaused
	}

	l.mu.Lock()
	previous := l.status.State
	due := state != previous || fault != nil && time.Since(l.logged) > reminderInterval
	if l.status.State, l.status.Reason = state, reason; state != previous {
		l.status.Since = time.Now()
	}
	if due {
		l.logged = time.Now()
	}
	status := l.status
	l.mu.Unlock()

	log := l.connection.log
	switch {
	case due && fault != nil:
		log.Warn("not consuming", "kind", status.Kind, "state", state, "reason", reason)
	case due && previous != "":
		log.Info("consuming again", "kind", status.Kind)
	}
	if state != previous {
		l.connection.run.module.hooks.loop.call(log, status)
	}
}
