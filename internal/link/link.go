// Package link makes requests over a NATS connection keep their deadlines, and
// fail for their real cause.
//
// The server reports a denied subject to the connection and not to the request,
// and says nothing of requests that a lost connection took with it, so with
// nats.go alone both look like timeouts.
package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// ErrDisconnected means that the connection is down, or broke before the reply.
var ErrDisconnected = errors.New("not connected to NATS")

// Link routes the replies and errors of one connection to the requests that wait
// for them. It is safe for concurrent use. Get one from [Acquire].
type Link struct {
	Conn *nats.Conn

	inbox    string
	replies  *Subscription
	statuses chan nats.Status
	previous nats.ErrHandler // the connection's own, which still gets every error
	server   atomic.Pointer[server]
	backlog  *backlog
	outbox   *outbox // nil on a connection with [QueueWrites]
	// life ends when the link is released, or the connection is closed for good.
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup

	mu            sync.Mutex
	nextID        uint64
	pending       map[uint64]Pending
	observers     map[uint64]func(error)
	subscriptions map[*Subscription]struct{}
	deniedAt      map[string]time.Time // when each optional request was last denied
	connected     chan struct{}        // closed while the connection is up
	inboxDenied   error
}

// Pending receives the outcome of one [Link.Send].
type Pending interface {
	// Subject is where the request went.
	Subject() string
	// Finish is called at most once. It must not block.
	Finish(reply *nats.Msg, err error)
}

func newLink(nc *nats.Conn) *Link {
	l := &Link{
		Conn:          nc,
		inbox:         nc.NewInbox() + ".",
		pending:       map[uint64]Pending{},
		observers:     map[uint64]func(error){},
		subscriptions: map[*Subscription]struct{}{},
		deniedAt:      map[string]time.Time{},
		connected:     make(chan struct{}),
	}
	l.life, l.end = context.WithCancel(context.Background())
	l.server.Store(&server{})
	d, queuesWrites := nc.Opts.CustomDialer.(*dialer)
	if queuesWrites {
		l.backlog = &d.backlog
	} else {
		l.outbox = &outbox{publish: l.publishQueued, posted: make(chan struct{}, 1)}
		l.backlog = &l.outbox.backlog
	}
	return l
}

// attach hooks the link into its connection. Even if it fails, detach must follow.
func (l *Link) attach() error {
	l.previous = l.Conn.ErrorHandler()
	l.Conn.SetErrorHandler(l.onError)
	l.statuses = l.Conn.StatusChanged()
	if l.Conn.IsConnected() {
		l.noteConnected()
	}
	l.workers.Go(l.watch)
	if l.outbox != nil {
		l.workers.Go(func() { l.outbox.run(l.life.Done()) })
	}
	var err error
	l.replies, err = l.Listen(Interest{Subject: l.inbox + "*", Handler: l.onReply, Report: l.onInbox})
	if err != nil {
		return fmt.Errorf("subscribe to the reply inbox: %w", err)
	}
	return nil
}

func (l *Link) detach() {
	if l.replies != nil {
		l.replies.Close()
	}
	l.Conn.SetErrorHandler(l.previous)
	l.Conn.RemoveStatusListener(l.statuses)
	l.workers.Wait()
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
	closed = l.life.Err() != nil
	return isClosed(l.connected) && !closed, closed
}

// AwaitConnection returns once the connection is up, or can no longer come up.
func (l *Link) AwaitConnection(ctx context.Context) error {
	l.mu.Lock()
	connected := l.connected
	l.mu.Unlock()
	if l.life.Err() != nil {
		return nats.ErrConnectionClosed
	}
	if isClosed(connected) { // A connection that is up wins over a context that has ended.
		return nil
	}
	select {
	case <-connected:
		return nil
	case <-l.life.Done():
		return nats.ErrConnectionClosed
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrDisconnected, ctx.Err())
	}
}

// watch follows the connection's state, and fails the waiting requests when it breaks.
func (l *Link) watch() {
	defer l.end()
	for status := range l.statuses {
		if status != nats.CONNECTED {
			l.setConnected(false)
			l.fail(ErrDisconnected, everything)
			l.notify(ErrDisconnected)
		}
		// nats.go drops events that come in a burst, so ask for the present state.
		if l.Conn.IsConnected() {
			l.noteConnected()
			l.notify(nil)
		} else if l.Conn.IsClosed() {
			return
		}
	}
}

func (l *Link) noteConnected() {
	l.server.Store(serverOf(l.Conn))
	l.setConnected(true)
}

func (l *Link) setConnected(up bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	was := isClosed(l.connected)
	switch {
	case up && !was:
		close(l.connected)
	case !up && was:
		l.connected = make(chan struct{})
	}
}

// fail finishes the affected requests with err.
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
	observers := slices.Collect(maps.Values(l.observers))
	l.mu.Unlock()
	for _, f := range observers {
		f(err)
	}
}

func everything(Pending) bool { return true }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
