package jetstream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/engine/outage"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/provisioning"
)

// reminderInterval is how often a loop that stays down says so again.
const reminderInterval = time.Minute

const catchingUp = "it has not yet handled all that the stream held at the start"

// loop is the consumption of one kind on one connection.
type loop struct {
	connection    *connection
	kind          *kind
	stream        provisioning.Stream
	begin         func() // nil unless the loop has yet to be told to pull
	stop          func(context.Context) error
	stopOnce      sync.Once
	lag           func() consume.Lag // nil for commands in core mode
	orderedValves consume.Valves
	server        *rpc.Server // nil for all but those
	guard         *outage.Guard
	throttle      consume.Valve // the guard's
	recheck       func()        // nil without a durable consumer

	mu     sync.Mutex
	status LoopHealth
	logged time.Time
	// fault, outage and behind are what the status follows from.
	fault  error
	outage error
	behind bool
}

// prepare takes every step of a boot that can fail. No handler runs before the
// boot has passed and begin is called.
func (c *connection) prepare(ctx context.Context, boot *verdict) error {
	deadLetters, chores := c.newDeadLetters(), newChores(c.run.life)
	c.mu.Lock()
	c.deadLetters, c.chores, c.loops = deadLetters, chores, nil
	c.mu.Unlock()
	if err := errors.Join(c.keepSchedules(ctx, chores), c.announce(ctx, chores)); err != nil {
		return c.bootError(err)
	}
	chores.expiry = c.watchExpiry(ctx, chores)
	c.watchStreams(chores)
	c.watchDrift(chores)
	c.watchMigrations(chores)
	chores.run(c.watchLameDuck)
	return c.prepareLoops(ctx, boot)
}

// begin lets the loops pull.
func (c *connection) begin() {
	for _, l := range c.currentLoops() {
		if l.begin != nil {
			l.begin()
		}
	}
}

func (c *connection) currentLoops() []*loop {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.loops
}

func (c *connection) prepareLoops(ctx context.Context, boot *verdict) error {
	for _, k := range []*kind{orderedKind, commandKind, eventKind, broadcastKind, scheduleKind} {
		l := &loop{connection: c, kind: k, stream: c.planned(k.name)}
		if len(c.run.module.handlersOf(c.connectionSettings, k)) == 0 {
			continue
		}
		l.status = LoopHealth{Connection: c.name, Kind: k.name, Stream: l.stream.Name()}
		if l.stream.Consumer != nil {
			l.status.Consumer = l.stream.Consumer.Name()
		}
		err := l.prepare(ctx, boot, l.newDispatcher(c.deadLetters))
		if err != nil {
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

func (l *loop) prepare(ctx context.Context, boot *verdict, d *dispatch.Dispatcher) error {
	c := l.connection
	switch {
	case l.kind == orderedKind:
		return l.consumeInOrder(ctx, d)
	case l.kind != commandKind:
		return l.consume(ctx, d, d.Handle)
	case c.RPC.Mode == RPCCore:
		return l.serve(boot, c.commands(d))
	}
	commands := c.commands(d)
	d.Abandoned = commands.TellAbandoned
	return l.consume(ctx, d, commands.HandleStored)
}

// stopContext ends at the deadline for the connection's handlers.
func (c *connection) stopContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded && c.ShutdownTimeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, cmp.Or(c.ShutdownTimeout, defaultShutdown))
}

func (c *connection) stopLoops(ctx context.Context) error {
	c.mu.Lock()
	loops, chores := c.loops, c.chores
	c.mu.Unlock()
	if chores == nil {
		return nil
	}
	err := each(loops, func(l *loop) (err error) {
		l.stopOnce.Do(func() {
			l.guard.Close()
			err = l.stop(ctx)
		})
		return err
	})
	return c.wrap(errors.Join(err, chores.stop(ctx)))
}

// consume prepares the pull loop of a durable consumer, and the rescue beside it.
func (l *loop) consume(ctx context.Context, d *dispatch.Dispatcher, handle func(context.Context, *consume.Delivery) consume.Settlement) error {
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
	pulling, err := consume.New(c.run.life, consume.Options{
		API:          *c.api.Load(),
		Concurrency:  cmp.Or(config.Concurrency, defaultConcurrency),
		KeepAlive:    config.AckExtension.Interval,
		MaxKeepAlive: cmp.Or(config.AckExtension.MaxDuration, longest) + gathering,
		Valves:       append(l.valves(), &c.leaving, &l.throttle),
		Attempts:     d.Attempts,
		Handle:       handle,
		Report:       l.report,
		Warn:         l.warnOfReplies,
		Tolerates:    leavesConsumingSafe,
		Log:          c.log,
		Bind: func(ctx context.Context) (*consume.Binding, error) {
			snapshot, err := c.rebind(ctx, l.stream)
			if err != nil {
				return nil, err
			}
			c.chores.expiry.lookBeforePulling(ctx, l.kind.name)
			c.chores.hurry() // a recreated stream has lost its schedules
			return bindingOf(l.stream, snapshot)
		},
	}, binding)
	if err != nil {
		return err
	}
	if err := pulling.ConfineAcks(ctx); err != nil {
		return errors.Join(err, pulling.Stop(ctx))
	}
	rescuer := &dispatch.Rescuer{Dispatcher: d, API: pulling.API, Binding: pulling.Binding, Keeps: pulling.Keeps}
	d.Recheck = pulling.Recheck
	l.stop, l.lag, l.recheck = pulling.Stop, pulling.Lag, pulling.Recheck
	l.begin = func() {
		pulling.Start()
		c.chores.run(rescuer.Run)
	}
	return nil
}

func (l *loop) warnOfReplies(warning error) {
	text := ""
	if warning != nil {
		text = warning.Error()
		l.connection.log.Warn(text, "kind", l.kind.name)
	}
	l.connection.warnings.set(l.kind.name, "single-reply", text)
}

// report takes nil when the loop consumes, and otherwise why it does not.
func (l *loop) report(fault error) { l.update(func() { l.fault = fault }) }

func (l *loop) reportOutage(cause error) { l.update(func() { l.outage = cause }) }

func (l *loop) reportCaughtUp() { l.update(func() { l.behind = false }) }

// condition gives the most serious of the states that apply. Those that are not
// ready come first.
func (l *loop) condition() (state LoopState, reason string) {
	_, refused := errors.AsType[*binder.Error](l.fault)
	hindrance := cmp.Or(l.fault, l.outage)
	switch {
	case refused:
		return LoopWaiting, brief(l.fault)
	case l.fault != nil && !errors.Is(l.fault, consume.ErrPaused):
		return LoopRecovering, brief(l.fault)
	case l.behind && hindrance != nil:
		return LoopCatchingUp, catchingUp + "; " + brief(hindrance)
	case l.behind:
		return LoopCatchingUp, catchingUp
	case l.fault != nil:
		return LoopPaused, brief(l.fault)
	case l.outage != nil:
		return LoopProbing, brief(l.outage)
	}
	return LoopConsuming, ""
}

// update makes a change, and tells the log and the hooks if the state is another.
func (l *loop) update(change func()) {
	l.mu.Lock()
	change()
	previous := l.status.State
	state, reason := l.condition()
	l.status.State, l.status.Reason = state, reason
	if state != previous {
		l.status.Since = time.Now()
	}
	due := state != previous || state != LoopConsuming && time.Since(l.logged) > reminderInterval
	if due {
		l.logged = time.Now()
	}
	status := l.status
	l.mu.Unlock()

	log := l.connection.log
	switch {
	case !due:
	case state == LoopCatchingUp:
		log.Info("catching up", "kind", status.Kind, "reason", reason)
	case state != LoopConsuming:
		log.Warn("not consuming", "kind", status.Kind, "state", state, "reason", reason)
	case previous == LoopCatchingUp:
		log.Info("caught up", "kind", status.Kind)
	case previous != "":
		log.Info("consuming again", "kind", status.Kind)
	}
	if state != previous {
		l.connection.run.module.hooks.loop.call(log, status)
	}
}
