package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/endpoint"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/send"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const defaultShutdownTimeout = 10 * time.Second

// refusedCredentials are the errors with which a server turns a client away.
var refusedCredentials = []error{nats.ErrAuthorization, nats.ErrAuthExpired, nats.ErrAuthRevoked, nats.ErrAccountAuthExpired}

// connection is one NATS system during one run.
type connection struct {
	planner.Connection
	service        *service
	plan           plan.Connection
	life           context.Context // the run's
	log            *slog.Logger
	infrastructure *infrastructure
	lameDuck       chan struct{} // nudged when the server announces its shutdown

	line atomic.Pointer[line]     // nil until the first connect, and again after the run
	work atomic.Pointer[workload] // that of the latest boot, or nil

	latency atomic.Int64 // of the latest ping in nanoseconds, or 0 if that is not known

	mu        sync.Mutex
	server    string
	up        bool
	bootFault error // why it has not booted
	outage    error // why its latest reconnect failed
}

// line is an open connection, which nats.go keeps up by reconnecting.
type line struct {
	api           link.API
	sender        *send.Conn
	stopObserving func()
}

func newConnection(life context.Context, s *service, settings planner.Connection, planned plan.Connection) *connection {
	c := &connection{Connection: settings, service: s, plan: planned, life: life, log: s.Log, lameDuck: make(chan struct{}, 1)}
	if c.Named {
		c.log = c.log.With("connection", c.Name)
	}
	if !c.Critical {
		c.bootFault = errors.New("it has not connected yet")
	}
	c.infrastructure = &infrastructure{
		service: s.Planner.Service(), plan: planned, began: time.Now(), log: c.log, onFinding: s.hooks.Finding,
	}
	return c
}

// wrap names the connection in an error, if the service has names for them.
func (c *connection) wrap(err error) error {
	if err == nil || !c.Named {
		return err
	}
	return fmt.Errorf("connection %s: %w", c.Name, err)
}

// bootError words a denial, which only trying could find, as the binder would.
func (c *connection) bootError(err error) error {
	denied, isDenial := errors.AsType[*link.DeniedError](err)
	if !isDenial {
		return c.wrap(err)
	}
	snapshot := c.infrastructure.lastSnapshot()
	snapshot.Denied = []plan.Denial{{Subject: denied.Subject, Subscribe: denied.Subscribe}}
	return c.infrastructure.judge(c.plan, snapshot).Err()
}

// dial opens the line, unless an earlier boot has, and waits until it is up.
func (c *connection) dial(ctx context.Context) error {
	open := c.line.Load()
	if open != nil {
		return open.api.AwaitConnection(ctx)
	}
	l, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	ownStream := ""
	if len(c.plan.Streams) > 0 {
		ownStream = c.plan.Streams[0].Name()
	}
	open = &line{api: link.API{Link: l, Domain: c.plan.Domain}}
	open.sender = send.NewConn(open.api, c.service.Planner.Service(), ownStream, c.log)
	open.stopObserving = l.Observe(c.observe)
	c.line.Store(open)

	err = l.AwaitConnection(ctx)
	if err != nil {
		return err
	}
	if c.Endpoint.Conn != nil {
		// The boot asks nats.go about the server, which would block on a stalled connection.
		err = l.Flush(ctx)
		if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("the server does not answer on the given connection: %w", cmp.Or(ctx.Err(), err))
		}
	}
	c.observe(nil)
	// In a domain, other servers than the connected one may hold the streams.
	if c.plan.Domain == "" && l.OnFragileCluster() {
		c.log.Warn("a cluster before nats-server 2.12 can lose confirmed messages when a server is killed; upgrade the servers")
	}
	return nil
}

// acquire returns a link on the user's connection, or on a new one.
func (c *connection) acquire(ctx context.Context) (*link.Link, error) {
	if c.Endpoint.Conn != nil {
		return link.AcquireContext(ctx, c.Endpoint.Conn)
	}
	nc, err := connect(ctx, c.Endpoint, c.plan.InboxPrefix,
		nats.Name(wire.Identity(c.service.Planner.Service())),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.onAsyncError(err) }),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { c.noteOutage(err) }),
		nats.LameDuckModeHandler(func(*nats.Conn) { graceful.Nudge(c.lameDuck) }),
	)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", strings.Join(c.Endpoint.Hosts(), ", "), err)
	}
	l, err := link.AcquireContext(ctx, nc)
	if err != nil {
		graceful.Linger(graceful.Go(nc.Close))
	}
	return l, err
}

// ready returns the line, or why nothing can be sent on it.
func (c *connection) ready() (*line, error) {
	open := c.line.Load()
	switch {
	case open != nil:
		return open, nil
	case !c.Critical && c.life.Err() == nil:
		return nil, c.wrap(link.ErrDisconnected)
	}
	return nil, send.ErrNotRunning
}

// prepare makes the connection's workload. Even if that fails, it must be stopped.
func (c *connection) prepare(ctx context.Context) error {
	open := c.line.Load()
	w := newWorkload(c.life, site{
		Connection: c.Connection, service: c.service, plan: c.infrastructure.runnablePlan(), api: open.api, infrastructure: c.infrastructure, log: c.log,
	})
	c.work.Store(w)
	w.chores.run(func(ctx context.Context) { c.watchLameDuck(ctx, open, w) })
	c.watchLatency(open.api, w.chores)
	return c.bootError(w.prepare(ctx))
}

// stopDeadline returns a context that ends when the connection's handlers must have finished.
func (c *connection) stopDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	_, bounded := ctx.Deadline()
	if bounded && c.ShutdownTimeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, cmp.Or(c.ShutdownTimeout, defaultShutdownTimeout))
}

func (c *connection) stopWork(deadline context.Context) error {
	w := c.work.Load()
	if w == nil {
		return nil
	}
	return c.wrap(w.stop(deadline))
}

// close does not wait for a connection that is blocked, or busy with a dial.
func (c *connection) close() {
	open := c.line.Swap(nil)
	if open == nil {
		return
	}
	open.stopObserving()
	graceful.Linger(graceful.Go(func() {
		open.api.Release()
		open.sender.Close()
		if c.Endpoint.Conn == nil {
			open.api.Conn.Close()
		}
	}))
}

// noteBoot records the outcome of a boot in the background.
func (c *connection) noteBoot(fault error) {
	if fault != nil {
		// Otherwise its faults would be held against the other connections.
		c.infrastructure.remember(plan.Snapshot{})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bootFault = fault
}

func (c *connection) noteOutage(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outage = fmt.Errorf("%w: %w", link.ErrDisconnected, cause)
}

func (c *connection) onAsyncError(err error) {
	if slices.Contains(refusedCredentials, err) {
		c.noteOutage(err)
	}
	level := slog.LevelWarn
	if errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), `"$JS.`) {
		level = slog.LevelDebug // Some of these are optional, and whoever needs one says so.
	}
	c.log.Log(c.life, level, "NATS reported an error", "error", err)
	c.service.hooks.ServerError.call(c.log, ConnectionError{Connection: c.Name, Err: err})
}

// observe follows the connection going down and, when event is nil, coming back.
func (c *connection) observe(event error) {
	open, up := c.line.Load(), event == nil
	if open == nil || !up && !errors.Is(event, link.ErrDisconnected) {
		return
	}
	server := endpoint.Host(open.api.ConnectedURL())
	c.mu.Lock()
	changed := c.up != up
	c.up = up
	c.server = cmp.Or(server, c.server)
	if up {
		c.outage = nil
	}
	c.mu.Unlock()
	if !changed {
		return
	}
	if !up {
		c.latency.Store(0) // The next server may be another.
	}
	h := c.health()
	h.Connected = up // The connection may have changed again already.
	if up {
		c.log.Info("connected to NATS", "server", h.Server)
	} else {
		c.log.Warn("lost the connection to NATS; reconnecting", "server", h.Server)
	}
	c.service.hooks.Connection.call(c.log, h)
}
