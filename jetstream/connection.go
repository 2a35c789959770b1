package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

// connection is one NATS system during one run.
type connection struct {
	*connectionSettings
	run  *run
	plan provisioning.Connection
	log  *slog.Logger
	// api is nil until the first connect, and again after the run.
	api           atomic.Pointer[link.API]
	caller        atomic.Pointer[rpc.Caller]
	scheduler     scheduling.Scheduler
	ticks         atomic.Pointer[scheduling.Ticks]
	stopObserving func()
	// leaving is shut while the connection moves to another server.
	leaving  consume.Valve
	lameDuck chan struct{}
	warnings warnings

	mu            sync.Mutex
	server        string
	up            bool
	fault         error // why it has not booted
	outage        error // why its latest reconnect failed
	scheduleFault error // why its declared schedules are not in place
	snapshot      provisioning.Snapshot
	findings      []binder.Finding
	loops         []*loop
	chores        *chores
	deadLetters   *dispatch.DeadLetters
}

func newConnection(r *run, s *connectionSettings, plan provisioning.Connection) *connection {
	c := &connection{connectionSettings: s, run: r, plan: plan, log: r.module.log, lameDuck: make(chan struct{}, 1)}
	if !s.critical() {
		c.fault = errors.New("it has not connected yet")
	}
	if s.key != "" {
		c.log = c.log.With("connection", s.name)
	}
	return c
}

func (c *connection) wrap(err error) error {
	if err == nil || c.key == "" {
		return err
	}
	return fmt.Errorf("connection %s: %w", c.name, err)
}

func (c *connection) dial(ctx context.Context) error {
	if api := c.api.Load(); api != nil {
		return api.AwaitConnection(ctx)
	}
	nc := c.Conn
	if nc == nil {
		var err error
		if nc, err = c.connect(ctx); err != nil {
			return c.wrap(fmt.Errorf("connect to %s: %w", strings.Join(c.hosts(), ", "), err))
		}
	}
	l, err := link.AcquireContext(ctx, nc)
	if err != nil {
		if c.Conn == nil {
			briefly(nc.Close)
		}
		return c.wrap(err)
	}
	api := link.API{Link: l, Domain: c.Domain}
	c.caller.Store(rpc.NewCaller(api, wire.Identity(c.run.plan.Service)))
	c.api.Store(&api)
	c.stopObserving = l.Observe(c.observe)
	if err := l.AwaitConnection(ctx); err != nil {
		return c.wrap(err)
	}
	if c.Conn != nil {
		// The boot asks nats.go about the server, which would block on a stalled connection.
		if err := l.Flush(ctx); ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			return c.wrap(fmt.Errorf("the server does not answer on the given connection: %w", cmp.Or(ctx.Err(), err)))
		}
	}
	c.observe(nil)
	return nil
}

// ready returns the connection's API, or why nothing can be sent on it.
func (c *connection) ready() (*link.API, error) {
	if api := c.api.Load(); api != nil {
		return api, nil
	}
	if !c.critical() && c.run.life.Err() == nil {
		return nil, c.wrap(ErrDisconnected)
	}
	return nil, ErrNotRunning
}

// hosts is what of the servers' URLs may be shown.
func (c *connection) hosts() []string {
	var hosts []string
	for _, server := range c.urls() {
		hosts = append(hosts, hostOf(server))
	}
	return hosts
}

func hostOf(server string) string {
	if u, err := url.Parse(server); err == nil {
		return u.Host
	}
	return ""
}

// connect adds a context to nats.Connect.
func (c *connection) connect(ctx context.Context) (*nats.Conn, error) {
	options, err := c.options()
	if err != nil {
		return nil, err
	}
	var nc *nats.Conn
	done := make(chan error)
	go func() {
		var err error
		nc, err = nats.Connect(strings.Join(c.urls(), ","), options...)
		select {
		case done <- err:
		case <-ctx.Done():
			nc.Close()
		}
	}()
	select {
	case err := <-done:
		return nc, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *connection) options() ([]nats.Option, error) {
	options := []nats.Option{
		nats.Name(wire.Identity(c.run.plan.Service)),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(500 * time.Millisecond),
		nats.ReconnectJitter(250*time.Millisecond, 500*time.Millisecond),
		// A link that died silently is given up after 15 s, not nats.go's 6 min.
		nats.PingInterval(5 * time.Second),
		// Credentials that have expired may yet be replaced.
		nats.IgnoreAuthErrorAbort(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.onAsyncError(err) }),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { c.noteOutage(err) }),
		nats.LameDuckModeHandler(func(*nats.Conn) { nudge(c.lameDuck) }),
	}
	if c.plan.InboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(c.plan.InboxPrefix))
	}
	if c.TLS.CAFile != "" {
		options = append(options, nats.RootCAs(c.TLS.CAFile))
	}
	if c.TLS.CertFile != "" {
		options = append(options, nats.ClientCert(c.TLS.CertFile, c.TLS.KeyFile))
	}
	switch auth := c.Auth; {
	case auth.CredsFile != "":
		options = append(options, nats.UserCredentials(auth.CredsFile))
	case auth.NKeyFile != "":
		option, err := nats.NkeyOptionFromSeed(auth.NKeyFile)
		if err != nil {
			return nil, fmt.Errorf("auth.nkey_file: %w", err)
		}
		options = append(options, option)
	case auth.Token != "":
		options = append(options, nats.Token(auth.Token))
	case auth.User != "":
		options = append(options, nats.UserInfo(auth.User, auth.Password))
	}
	options = append(options, c.Options...)
	return append(options, link.QueueWrites), nil
}

func (c *connection) onAsyncError(err error) {
	if slices.Contains([]error{nats.ErrAuthorization, nats.ErrAuthExpired, nats.ErrAuthRevoked, nats.ErrAccountAuthExpired}, err) {
		c.noteOutage(err)
	}
	level := slog.LevelWarn
	if errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), `"$JS.`) {
		level = slog.LevelDebug // some are optional, and whoever needs one says so
	}
	c.log.Log(c.run.life, level, "NATS reported an error", "error", err)
	c.run.module.hooks.failure.call(c.log, failure{c.name, err})
}

func (c *connection) noteOutage(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outage = fmt.Errorf("%w: %w", ErrDisconnected, cause)
}

// observe follows the connection going down and coming back.
func (c *connection) observe(event error) {
	api := c.api.Load()
	if api == nil || event != nil && !errors.Is(event, link.ErrDisconnected) {
		return
	}
	server := hostOf(api.ConnectedURL())
	c.mu.Lock()
	changed := c.up != (event == nil)
	if c.up, c.server = event == nil, cmp.Or(server, c.server); c.up {
		c.outage = nil
	}
	server = c.server
	c.mu.Unlock()
	if !changed {
		return
	}
	if event == nil {
		c.log.Info("connected to NATS", "server", server)
	} else {
		c.log.Warn("lost the connection to NATS; reconnecting", "server", server)
	}
	h := c.health()
	h.Connected = event == nil // it may have changed again already
	c.run.module.hooks.connection.call(c.log, h)
}

// close does not wait for a connection that is blocked, or busy with a dial.
func (c *connection) close() {
	api := c.api.Swap(nil)
	if api == nil {
		return
	}
	c.stopObserving()
	caller := c.caller.Load()
	briefly(func() {
		api.Release()
		caller.Close()
		if c.Conn == nil {
			api.Conn.Close()
		}
	})
}

// briefly runs f, and lets it finish in the background if it takes long.
func briefly(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	graceful.Linger(done)
}
