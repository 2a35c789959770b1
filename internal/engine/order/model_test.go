package order_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/engine/order"
)

const (
	ackWait       = 100 * time.Millisecond
	maxAckPending = 24
)

type message = order.Message[struct{}]

// consumer is the part of a server's consumer that the order depends on. It has no
// pin, so it serves any replica at any time, and it redelivers in any order.
type consumer struct {
	keys           []string // by sequence, from 1
	serial, newest uint64
	unacked        map[uint64]*unacked
}

type unacked struct {
	due        time.Duration
	deliveries int
}

func (c *consumer) survey() order.Survey {
	return order.Survey{Serial: c.serial, Sequence: c.newest, Unacked: len(c.unacked)}
}

func (c *consumer) drained() bool { return len(c.unacked) == 0 && int(c.newest) == len(c.keys) }

// deliver returns nil if there is nothing to deliver.
func (c *consumer) deliver(now time.Duration, random *rand.Rand) *message {
	due := slices.DeleteFunc(slices.Sorted(maps.Keys(c.unacked)), func(sequence uint64) bool {
		return c.unacked[sequence].due > now
	})
	var sequence uint64
	switch {
	case len(due) > 0:
		sequence = due[random.IntN(len(due))]
	case len(c.unacked) < maxAckPending && int(c.newest) < len(c.keys):
		c.newest++
		sequence = c.newest
		c.unacked[sequence] = &unacked{}
	default:
		return nil
	}
	u := c.unacked[sequence]
	u.due = now + ackWait
	u.deliveries++
	c.serial++
	return &message{Key: c.keys[sequence-1], Sequence: sequence, Serial: c.serial, Deliveries: u.deliveries}
}

// postpone is a keep-alive or a Nak. Like a server, it does not ask who sent it.
func (c *consumer) postpone(sequence uint64, due time.Duration) {
	u := c.unacked[sequence]
	if u != nil {
		u.due = due
	}
}

// wire carries calls one way, in order and with a delay.
type wire struct {
	calls []call
}

type call struct {
	at time.Duration
	do func()
}

func (w *wire) send(at time.Duration, do func()) { w.calls = append(w.calls, call{at, do}) }

func (w *wire) arrive(now time.Duration) {
	for len(w.calls) > 0 && w.calls[0].at <= now {
		next := w.calls[0]
		w.calls = w.calls[1:]
		next.do()
	}
}
