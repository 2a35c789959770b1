package link

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// largePayload is the size from which a payload counts as backlog while it waits
// for nats.go's lock. Otherwise any number of senders could find room at once.
const largePayload = 16 << 10

// Congested reports whether the network is behind, so that senders should wait.
func (l *Link) Congested() bool { return l.backlog.full() != nil }

// AwaitRoom returns once the link is not congested.
func (l *Link) AwaitRoom(ctx context.Context) error { return l.awaitRoom(ctx, nil) }

func (l *Link) awaitRoom(ctx context.Context, timeout <-chan time.Time) error {
	for room := l.backlog.full(); room != nil; room = l.backlog.full() {
		select {
		case <-room:
		case <-l.life.Done():
			return nats.ErrConnectionClosed
		case <-timeout:
			return nats.ErrTimeout
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Post publishes a message whose reply, if any, the link does not await. Unlike
// nats.go, it waits for a slow network only until ctx ends.
func (l *Link) Post(ctx context.Context, msg *nats.Msg) error {
	err := l.AwaitRoom(ctx)
	if err != nil {
		return err
	}
	if l.outbox == nil {
		return l.publish(msg)
	}
	msg = copyOf(msg)
	return Within(ctx, func() error { return l.publish(msg) })
}

// Send publishes msg as a request, setting its reply subject. Unless it returns
// an error, p is finished by a reply or a failure, or dropped by [Link.Forget].
// It does not wait for the network, so a caller that sends much checks [Link.Congested].
func (l *Link) Send(msg *nats.Msg, p Pending) (id uint64, err error) {
	l.mu.Lock()
	err = l.inboxDenied
	if !isClosed(l.connected) || isClosed(l.life.Done()) {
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
	if l.outbox != nil {
		l.outbox.post(id, msg)
		return id, nil
	}
	err = l.publish(msg)
	if err != nil {
		// If the request is being finished already, p hears of the failure instead.
		forgotten := l.Forget(id)
		if forgotten {
			return 0, err
		}
	}
	return id, nil
}

// publishQueued publishes a request from the outbox, unless it was given up.
func (l *Link) publishQueued(id uint64, msg *nats.Msg) {
	l.mu.Lock()
	_, awaited := l.pending[id]
	l.mu.Unlock()
	if !awaited {
		return
	}
	err := l.publish(msg)
	if err == nil {
		return
	}
	p := l.take(id)
	if p != nil {
		p.Finish(nil, err)
	}
}

func (l *Link) publish(msg *nats.Msg) error {
	size := len(msg.Data)
	if size >= largePayload {
		l.backlog.add(size)
		defer l.backlog.add(-size)
	}
	err := l.Conn.PublishMsg(msg)
	if err != nil && isBroken(err) {
		return ErrDisconnected
	}
	return err
}

// isBroken reports whether a publish failed for the link and not for its message.
func isBroken(err error) bool {
	_, inWrite := errors.AsType[*net.OpError](err)
	return inWrite || errors.Is(err, nats.ErrReconnectBufExceeded)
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
	p := l.take(id)
	switch {
	case p == nil: // The request was given up, or this is its second reply.
	case len(reply.Data) == 0 && reply.Header.Get("Status") == "503":
		p.Finish(nil, nats.ErrNoResponders)
	default:
		p.Finish(reply, nil)
	}
}

// onInbox fails every request for as long as the server denies the reply inbox.
func (l *Link) onInbox(denial error) {
	l.mu.Lock()
	l.inboxDenied = denial
	l.mu.Unlock()
	if denial != nil {
		l.fail(denial, everything)
	}
}
