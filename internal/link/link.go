// Package link makes requests over a NATS connection fail for their real cause.
//
// The server reports a denied subject to the connection and not to the request,
// and says nothing of requests that a lost connection took with it, so with
// nats.go alone both look like timeouts.
package link

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
)

// ErrDisconnected means that the connection is down, or broke before the reply.
var ErrDisconnected = errors.New("not connected to NATS")

// ErrDenied matches every [DeniedError].
var ErrDenied = errors.New("permission denied")

// DeniedError names a subject that the connection's user may not use.
type DeniedError struct {
	Subject   string
	Subscribe bool
}

func (e *DeniedError) Error() string {
	verb := "publish to"
	if e.Subscribe {
		verb = "subscribe to"
	}
	return fmt.Sprintf("%v: the NATS user may not %s %q", ErrDenied, verb, e.Subject)
}

func (e *DeniedError) Unwrap() error { return ErrDenied }

// Link is the one request multiplexer of a connection.
type Link struct {
	Conn *nats.Conn

	inbox    string
	replies  *nats.Subscription
	statuses chan nats.Status
	previous nats.ErrHandler
	watching chan struct{}
	holders  int // guarded by registry.mu

	mu          sync.Mutex
	nextID      uint64
	pending     map[uint64]Pending
	observers   map[uint64]func(error)
	connected   chan struct{} // closed while the connection is up
	inboxDenied error
}

// Pending receives the outcome of one [Link.Send].
type Pending interface {
	// Subject is where the request went.
	Subject() string
	// Finish is called at most once. It must not block.
	Finish(reply *nats.Msg, err error)
}

// A connection has a single error handler, so its users share one Link.
var registry struct {
	mu    sync.Mutex
	links map[*nats.Conn]*Link
}

// Acquire returns the Link of nc. Each call needs one [Link.Release].
func Acquire(nc *nats.Conn) (*Link, error) {
	registry.mu.Lock()
	defer registry.mu.Unlock()
	if l := registry.links[nc]; l != nil {
		l.holders++
		return l, nil
	}
	l := &Link{
		Conn:      nc,
		inbox:     nc.NewInbox() + ".",
		previous:  nc.ErrorHandler(),
		watching:  make(chan struct{}),
		holders:   1,
		pending:   map[uint64]Pending{},
		observers: map[uint64]func(error){},
		connected: make(chan struct{}),
	}
	nc.SetErrorHandler(l.onError)
	var err error
	if l.replies, err = nc.Subscribe(l.inbox+"*", l.onReply); err != nil {
		nc.SetErrorHandler(l.previous)
		return nil, fmt.Errorf("subscribe to the reply inbox: %w", err)
	}
	l.statuses = nc.StatusChanged()
	l.setConnected(nc.IsConnected())
	go l.watch()
	if registry.links == nil {
		registry.links = map[*nats.Conn]*Link{}
	}
	registry.links[nc] = l
	return l, nil
}

// Release gives up one hold. The last leaves the connection as it was found.
func (l *Link) Release() {
	registry.mu.Lock()
	defer registry.mu.Unlock()
	if l.holders--; l.holders > 0 {
		return
	}
	delete(registry.links, l.Conn)
	_ = l.replies.Unsubscribe() // fails only on a closed connection
	l.Conn.SetErrorHandler(l.previous)
	l.Conn.RemoveStatusListener(l.statuses)
	<-l.watching
	l.fail(nats.ErrConnectionClosed, everything)
}

// Observe calls f with each [DeniedError], with [ErrDisconnected] when the
// connection breaks and with nil when it is back, until stop is called.
// f must not block.
func (l *Link) Observe(f func(error)) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nextID++
	id := l.nextID
	l.observers[id] = f
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.observers, id)
	}
}

// State tells whether the connection is up, or closed for good. Unlike nats.go,
// it does not wait for a dial that is under way.
func (l *Link) State() (up, closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return isClosed(l.connected), isClosed(l.watching)
}

// AwaitConnection returns once the connection is up, or can no longer come up.
func (l *Link) AwaitConnection(ctx context.Context) error {
	l.mu.Lock()
	connected := l.connected
	l.mu.Unlock()
	if l.Conn.IsClosed() {
		return nats.ErrConnectionClosed
	}
	if isClosed(connected) { // even if ctx has ended
		return nil
	}
	select {
	case <-connected:
		return nil
	case <-l.watching:
		return nats.ErrConnectionClosed
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrDisconnected, ctx.Err())
	}
}

// Send publishes msg as a request, setting its reply subject. Unless it returns
// an error, p is finished by a reply or a failure, or dropped by [Link.Forget].
func (l *Link) Send(msg *nats.Msg, p Pending) (id uint64, err error) {
	l.mu.Lock()
	err = l.inboxDenied
	if !isClosed(l.connected) {
		err = ErrDisconnected
	}
	if err != nil {
		l.mu.Unlock()
		return 0, err
	}
	l.nextID++
	id = l.nextID
	l.pending[id] = p
	l.mu.Unlock()

	var buffer [64]byte
	msg.Reply = string(strconv.AppendUint(append(buffer[:0], l.inbox...), id, 36))
	if err := l.Conn.PublishMsg(msg); err != nil && l.Forget(id) {
		if errors.Is(err, nats.ErrReconnectBufExceeded) {
			err = ErrDisconnected
		}
		return 0, err
	}
	return id, nil
}

// Forget drops a request. It reports false if the request is being finished.
func (l *Link) Forget(id uint64) bool { return l.take(id) != nil }

func (l *Link) take(id uint64) Pending {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.pending[id]
	delete(l.pending, id)
	return p
}

func (l *Link) onReply(reply *nats.Msg) {
	id, _ := strconv.ParseUint(strings.TrimPrefix(reply.Subject, l.inbox), 36, 64)
	switch p := l.take(id); {
	case p == nil:
	case len(reply.Data) == 0 && reply.Header.Get("Status") == "503":
		p.Finish(nil, nats.ErrNoResponders)
	default:
		p.Finish(reply, nil)
	}
}

var violation = regexp.MustCompile(`(?i)Permissions Violation for (Publish|Subscription) to ("(?:[^"\\]|\\.)*")`)

func (l *Link) onError(nc *nats.Conn, sub *nats.Subscription, err error) {
	if match := violation.FindStringSubmatch(err.Error()); match != nil {
		name, _ := strconv.Unquote(match[2])
		l.onDenied(&DeniedError{Subject: name, Subscribe: !strings.EqualFold(match[1], "Publish")})
	}
	if l.previous != nil {
		l.previous(nc, sub, err)
	}
}

func (l *Link) onDenied(denied *DeniedError) {
	switch {
	case !denied.Subscribe:
		l.fail(denied, func(p Pending) bool { return WithoutDomain(p.Subject()) == WithoutDomain(denied.Subject) })
	case denied.Subject == l.inbox+"*":
		l.mu.Lock()
		l.inboxDenied = denied
		l.mu.Unlock()
		l.fail(denied, everything)
	}
	l.notify(denied)
}

// WithoutDomain returns an API subject as a server in its domain names it.
func WithoutDomain(subject string) string {
	if rest, ok := strings.CutPrefix(subject, "$JS."); ok && !strings.HasPrefix(rest, "API.") {
		if _, rest, _ = strings.Cut(rest, "."); strings.HasPrefix(rest, "API.") {
			return "$JS." + rest
		}
	}
	return subject
}

func (l *Link) watch() {
	defer close(l.watching)
	for status := range l.statuses {
		if status != nats.CONNECTED {
			l.setConnected(false)
			l.fail(ErrDisconnected, everything)
			l.notify(ErrDisconnected)
		}
		// Events are dropped when they come in a burst, so ask for the truth.
		if l.Conn.IsConnected() {
			l.setConnected(true)
			l.notify(nil)
		} else if l.Conn.IsClosed() {
			return
		}
	}
}

func (l *Link) setConnected(up bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch was := isClosed(l.connected); {
	case up && !was:
		close(l.connected)
	case !up && was:
		l.connected = make(chan struct{})
		l.inboxDenied = nil // the next server may see it differently
	}
}

func (l *Link) fail(err error, affected func(Pending) bool) {
	var failed []Pending
	l.mu.Lock()
	for id, p := range l.pending {
		if affected(p) {
			failed = append(failed, p)
			delete(l.pending, id)
		}
	}
	l.mu.Unlock()
	for _, p := range failed {
		p.Finish(nil, err)
	}
}

func (l *Link) notify(err error) {
	l.mu.Lock()
	observers := make([]func(error), 0, len(l.observers))
	for _, f := range l.observers {
		observers = append(observers, f)
	}
	l.mu.Unlock()
	for _, f := range observers {
		f(err)
	}
}

func everything(Pending) bool { return true }

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
