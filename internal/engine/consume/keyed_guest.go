package consume

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/engine/order"
	"github.com/jetbind/jetbind/internal/wire"
)

// keyedPatience is how long a guest stays before it is turned away. It is short, since
// most replicas have to turn it away.
const keyedPatience = 100 * time.Millisecond

// KeyedEntrance is an [Entrance] to a subscription that keeps order. A guest runs only in
// the replica that works on its partition, behind the messages with its key that are there.
type KeyedEntrance struct {
	partitions []atomic.Pointer[Keyed]
	leaving    atomic.Int64 // the guests that are being turned away
}

// NewKeyedEntrance returns an entrance that turns guests away until [KeyedEntrance.Open].
func NewKeyedEntrance(partitions int) *KeyedEntrance {
	return &KeyedEntrance{partitions: make([]atomic.Pointer[Keyed], partitions)}
}

// Open leads the entrance to one of the partitions.
func (e *KeyedEntrance) Open(k *Keyed) { e.partitions[k.keyed.Partition].Store(k) }

// Host is as [Entrance.Host].
func (e *KeyedEntrance) Host(running context.Context, carrier *Delivery, retry wire.Retry) (Settlement, bool) {
	carrier.Yield()
	carrier.stopIsolating() // It may wait for long behind its key.
	guest := &Delivery{
		Msg:      &nats.Msg{Subject: retry.Subject, Header: retry.Header, Data: carrier.Data},
		Sequence: retry.Sequence, StoredAt: retry.StoredAt, Attempt: retry.Spent + carrier.Attempt,
		visit: &visit{carrier: carrier, settled: make(chan Settlement, 1)},
	}
	t := e.admit(guest)
	if t != nil {
		select {
		case s := <-guest.visit.settled:
			return s, true
		case <-t.ended:
		}
		if len(guest.visit.settled) > 0 {
			return <-guest.visit.settled, true
		}
	}
	ahead := e.leaving.Add(1)
	defer e.leaving.Add(-1)
	backoff.Sleep(running, max(keyedPatience, time.Duration(ahead)*patiencePerGuest))
	return "", false
}

// admit passes a guest to the term of its partition, or returns nil if there is none here.
func (e *KeyedEntrance) admit(guest *Delivery) *term {
	first := e.partitions[0].Load()
	if first == nil {
		return nil
	}
	key, _, err := first.keyed.Key(guest)
	host := e.partitions[order.PartitionOf(key, guest.Sequence, len(e.partitions))].Load()
	if host == nil {
		return nil
	}
	t := host.current.Load()
	if t == nil || t.leaseEnd.Load() == 0 { // It is not open.
		return nil
	}
	next := &task{delivery: guest, term: t}
	next.Message = order.Message[*task]{Body: next, Key: key, Sequence: guest.Sequence, Failures: guest.Attempt - 1}
	guest.Binding, guest.KeyErr, guest.keeper = host.Binding(), err, next
	t.arrivals.post(next)
	return t
}

// welcome lines up the guests that have arrived.
func (t *term) welcome() {
	for _, guest := range t.arrivals.take() {
		t.state.Host(&guest.Message)
		t.guests[guest] = true
	}
}

// seeOff leaves a guest's retry or end to its carrier. One whose handler was cancelled is
// turned away with the others when the term is over, which costs it no attempt.
func (t *term) seeOff(guest *task, s Settlement) {
	delete(t.guests, guest)
	t.state.Dismiss(&guest.Message)
	_, isRetry := s.retryDelay()
	if !isRetry || t.state.Phase() != order.Lapsed {
		guest.delivery.visit.end(s)
	}
}
