package jetstream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/consume"
	"github.com/jetbind/jetbind/internal/dispatch"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/provisioning"
)

// reminderInterval is how often a loop that stays down says so again.
const reminderInterval = time.Minute

var errDeleteMarker = Drop("it is the server's marker of a subject whose messages have expired")

// loop is the consumption of one kind on one connection.
type loop struct {
	connection *connection
	kind       *kind
	stream     provisioning.Stream
	stop       func(context.Context) error
	stopOnce   sync.Once
	lag        func() consume.Lag // nil for commands in core mode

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
	c.watchDrift(chores)
	c.watchMigrations(chores)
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

func (c *connection) newDeadLetters() *dispatch.DeadLetters {
	var writer *letter.Writer
	if s := c.planned(provisioning.KindDLQ); s.Name() != "" {
		writer = &letter.Writer{API: *c.api.Load(), Stream: s.Name(), Mend: func(ctx context.Context) error {
			_, err := c.rebind(ctx, s)
			return err
		}}
	}
	var callback func(context.Context, letter.Letter) error
	if f := c.run.module.onDeadLetter; f != nil {
		callback = func(ctx context.Context, l letter.Letter) error { return f(ctx, dlq.Letter(l)) }
	}
	return dispatch.NewDeadLetters(writer, callback, c.log)
}

func (l *loop) newDispatcher(deadLetters *dispatch.DeadLetters) *dispatch.Dispatcher {
	c, m := l.connection, l.connection.run.module
	config := l.kind.config(c.connectionSettings)
	d := &dispatch.Dispatcher{Service: m.service, Retry: orElse(config.Retry, defaultRetry), DeadLetters: deadLetters, Log: c.log}
	if l.stream.Consumer != nil {
		d.Attempts = l.stream.Consumer.Attempts
	}
	template := Message[[]byte]{
		Kind: l.kind.name, Connection: c.name, Stream: l.status.Stream, Consumer: l.status.Consumer,
		prefix: l.kind.prefix(m.service, config.SubjectPrefix),
	}
	for _, h := range m.handlersOf(c.connectionSettings, l.kind) {
		invoke := m.wrapped(h, c.Codec)
		d.Routes.Put(template.prefix+h.pattern, &dispatch.Route{
			Pattern: h.pattern, Timeout: *cmp.Or(h.timeout, &config.Timeout), Retry: orElse(h.retry, d.Retry),
			Run: func(ctx context.Context, delivery *consume.Delivery) error {
				if len(delivery.Data) == 0 && delivery.Header["Nats-Marker-Reason"] != nil {
					return errDeleteMarker
				}
				msg := template
				msg.Data, msg.Subject, msg.Header, msg.Pattern = delivery.Data, delivery.Subject, delivery.Header, h.pattern
				msg.Attempt, msg.Sequence, msg.StoredAt = delivery.Attempt, delivery.Sequence, delivery.StoredAt
				return invoke(ctx, c.Codec, msg)
			},
		})
	}
	if len(m.hooks.result) > 0 {
		d.Observe = func(r dispatch.Result) {
			m.hooks.result.call(c.log, Result{
				Connection: c.name, Kind: l.kind.name, Stream: template.Stream, Pattern: r.Pattern, Subject: r.Subject,
				Attempt: r.Attempt, Outcome: Outcome(r.Outcome), Err: r.Err, Duration: r.Duration,
			})
		}
	}
	return d
}

// orElse tells an unset list from an empty one.
func orElse[T any](list, fallback []T) []T {
	if list == nil {
		return fallback
	}
	return list
}

// consume starts the pull loop of a durable consumer, and the rescue beside it.
func (l *loop) consume(d *dispatch.Dispatcher, handle func(context.Context, *consume.Delivery) consume.Settlement) error {
	c := l.connection
	binding, err := bindingOf(l.stream, c.lastSnapshot())
	if err != nil {
		return err
	}
	config := l.kind.config(c.connectionSettings)
	longest := max(defaultMaxKeepAlive, config.Timeout)
	for _, h := range c.run.module.handlersOf(c.connectionSettings, l.kind) {
		longest = max(longest, *cmp.Or(h.timeout, &longest))
	}
	pulling, err := consume.Start(c.run.life, consume.Options{
		API:          *c.api.Load(),
		Concurrency:  cmp.Or(config.Concurrency, defaultConcurrency),
		KeepAlive:    config.AckExtension.Interval,
		MaxKeepAlive: cmp.Or(config.AckExtension.MaxDuration, longest),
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

func (l *loop) health() LoopHealth {
	l.mu.Lock()
	h := l.status
	l.mu.Unlock()
	if l.lag != nil {
		lag := l.lag()
		h.Pending, h.InFlight = lag.Pending, lag.InFlight
	}
	return h
}
