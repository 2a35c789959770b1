package link

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/graceful"
)

// A connection has a single error handler, so its users share one Link. Nothing
// calls nats.go under mu, or one blocked connection would hold up all the others.
var registry = struct {
	mu     sync.Mutex
	shares map[*nats.Conn]*share
}{shares: map[*nats.Conn]*share{}}

// share is a Link and the count of those who use it.
type share struct {
	link    *Link
	holders int           // guarded by registry.mu
	open    func() error  // attaches the link, once
	gone    chan struct{} // closed once the link is detached
}

// Acquire returns the Link of nc. Each call needs one [Link.Release].
func Acquire(nc *nats.Conn) (*Link, error) {
	s, held := hold(nc)
	for !held {
		<-s.gone
		s, held = hold(nc)
	}
	err := s.open()
	if err != nil {
		s.link.Release()
		return nil, err
	}
	return s.link, nil
}

// AcquireContext is like [Acquire], but stops waiting for a blocked connection when
// ctx ends.
func AcquireContext(ctx context.Context, nc *nats.Conn) (*Link, error) {
	var l *Link
	done := make(chan error)
	go func() {
		var err error
		l, err = Acquire(nc)
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil {
				l.Release()
			}
		}
	}()
	select {
	case err := <-done:
		return l, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// hold adds a holder to the connection's share. It reports false if the last holder
// has released that share, so that the caller must wait until it is gone.
func hold(nc *nats.Conn) (s *share, held bool) {
	registry.mu.Lock()
	defer registry.mu.Unlock()
	s = registry.shares[nc]
	switch {
	case s == nil:
		l := newLink(nc)
		s = &share{link: l, open: sync.OnceValue(l.attach), gone: make(chan struct{})}
		registry.shares[nc] = s
	case s.holders == 0:
		return s, false
	}
	s.holders++
	return s, true
}

// Release gives up one hold. The last fails the waiting requests and leaves the
// connection as it was found, in the background if the connection is blocked.
func (l *Link) Release() {
	registry.mu.Lock()
	s := registry.shares[l.Conn]
	s.holders--
	last := s.holders == 0
	registry.mu.Unlock()
	if !last {
		return
	}
	l.end()
	l.fail(nats.ErrConnectionClosed, everything)
	go func() {
		l.detach()
		registry.mu.Lock()
		delete(registry.shares, l.Conn)
		registry.mu.Unlock()
		close(s.gone)
	}()
	graceful.Linger(s.gone)
}
