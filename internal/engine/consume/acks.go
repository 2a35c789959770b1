package consume

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
)

const (
	ackBurst = 128
	ackDelay = time.Millisecond
)

// acks sends settlements in bursts, which saves most of their socket writes.
type acks struct {
	conn  *nats.Conn
	timer *time.Timer

	// sending keeps the order: a keep-alive after a Nak would undo its delay.
	// It is taken before mu.
	sending sync.Mutex
	route   link.AckRoute
	spare   []ack
	body    []byte
	last    string // the subject of the last Ack sent
	offline bool   // one went into the reconnect buffer

	mu      sync.Mutex
	queued  []ack
	parking bool
	doubts  uint64 // counts the calls of park
	parked  []ack
}

type ack struct {
	subject string
	body    Settlement
}

func newAcks(conn *nats.Conn) *acks {
	a := &acks{conn: conn}
	a.timer = time.AfterFunc(time.Hour, a.flush)
	a.timer.Stop()
	return a
}

// aim sets the route of the settlements that are sent from now on.
func (a *acks) aim(route link.AckRoute) {
	a.sending.Lock()
	defer a.sending.Unlock()
	a.route = route
}

func (a *acks) currentRoute() link.AckRoute {
	a.sending.Lock()
	defer a.sending.Unlock()
	return a.route
}

// add queues a settlement and reports whether a full burst is waiting.
func (a *acks) add(subject string, body Settlement) (full bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.parking && body != inProgress {
		a.parked = append(a.parked, ack{subject, body})
		return false
	}
	a.queued = append(a.queued, ack{subject, body})
	if len(a.queued) == 1 {
		a.timer.Reset(ackDelay)
	}
	return len(a.queued) == ackBurst
}

// park holds settlements back while the stream may have been replaced. An ack
// names only a sequence, so it would remove another message from the new one.
func (a *acks) park() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.parking = true
	a.doubts++
}

// doubt names the latest reason for parking. Read it before asking the server
// about the stream, and give it to unpark with the answer.
func (a *acks) doubt() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.doubts
}

// unpark sends what was held back, unless there has been a new reason for parking
// since the given one, of which the caller's answer cannot know.
func (a *acks) unpark(doubt uint64) {
	a.mu.Lock()
	if doubt == a.doubts {
		a.queued = append(a.queued, a.parked...)
		a.parking, a.parked = false, nil
	}
	a.mu.Unlock()
	a.flush()
}

// forgetParked drops the settlements of a stream that is gone.
func (a *acks) forgetParked() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.parked = nil
}

func (a *acks) flush() {
	a.sending.Lock()
	defer a.sending.Unlock()
	a.mu.Lock()
	burst := a.queued
	a.queued = a.spare[:0]
	a.timer.Stop()
	a.mu.Unlock()

	for _, next := range burst {
		a.body = append(a.body[:0], next.body...)
		subject := a.route.Confine(next.subject)
		_ = a.conn.Publish(subject, a.body) // a lost ack is a redelivery
		if next.body == Ack {
			a.last = subject
		}
	}
	if len(burst) > 0 {
		a.offline = !a.conn.IsConnected()
	}
	clear(burst)
	a.spare = burst
}

func (a *acks) isParking() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.parking
}

// unsent flushes, and reports whether some are parked or in the reconnect buffer.
func (a *acks) unsent() bool {
	a.flush()
	a.sending.Lock()
	defer a.sending.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.offline || len(a.parked) > 0
}

// lastAck is the subject on which to confirm the acks, or "".
func (a *acks) lastAck() string {
	a.sending.Lock()
	defer a.sending.Unlock()
	return a.last
}
