package link

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// call is the [Pending] of one [Link.Request]. Calls are pooled, as every publish
// makes one.
type call struct {
	subject string
	timer   *time.Timer
	done    chan outcome
}

type outcome struct {
	reply *nats.Msg
	err   error
}

func (c *call) Subject() string                   { return c.subject }
func (c *call) Finish(reply *nats.Msg, err error) { c.done <- outcome{reply, err} }

var calls = sync.Pool{New: func() any {
	return &call{timer: time.NewTimer(time.Hour), done: make(chan outcome, 1)}
}}

// Request sends msg and returns the first reply, or [nats.ErrTimeout] after wait.
func (l *Link) Request(ctx context.Context, msg *nats.Msg, wait time.Duration) (*nats.Msg, error) {
	err := ctx.Err()
	if err != nil {
		return nil, err
	}
	c := calls.Get().(*call)
	c.subject = msg.Subject
	c.timer.Reset(wait)
	defer func() {
		c.timer.Stop()
		calls.Put(c)
	}()
	err = l.awaitRoom(ctx, c.timer.C)
	if err != nil {
		return nil, err
	}
	id, err := l.Send(msg, c)
	if err != nil {
		return nil, err
	}
	select {
	case o := <-c.done:
		return o.reply, o.err
	case <-c.timer.C:
		err = nats.ErrTimeout
	case <-ctx.Done():
		err = ctx.Err()
	}
	forgotten := l.Forget(id)
	if forgotten {
		return nil, err
	}
	// The outcome is on its way, and must be taken before the call is reused.
	o := <-c.done
	return o.reply, o.err
}

// Flush returns once the server has read everything that was sent so far.
func (l *Link) Flush(ctx context.Context) error {
	up, _ := l.State()
	if !up {
		return ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return Within(ctx, func() error { return l.Conn.FlushWithContext(ctx) })
}

// Within stops waiting for f when ctx ends. It is for calls of nats.go, any of
// which may wait for the connection's lock.
func Within(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
