package link

import (
	"bytes"
	"maps"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/graceful"
)

// parcelOverhead stands for a request's subjects and headers in the backlog.
const parcelOverhead = 256

// outbox queues the requests on a connection that the user made, which lacks
// [QueueWrites]. If the peer stops reading, it is then the outbox's goroutine that
// blocks in nats.go, and not the sender.
type outbox struct {
	backlog backlog
	publish func(id uint64, msg *nats.Msg)

	mu      sync.Mutex
	parcels []parcel
	posted  chan struct{}
}

type parcel struct {
	id  uint64
	msg *nats.Msg
}

func (p parcel) size() int { return len(p.msg.Data) + parcelOverhead }

// post queues a copy of msg, since a sender that has given up may reuse it.
func (o *outbox) post(id uint64, msg *nats.Msg) {
	p := parcel{id, copyOf(msg)}
	o.backlog.add(p.size())
	o.mu.Lock()
	o.parcels = append(o.parcels, p)
	o.mu.Unlock()
	graceful.Nudge(o.posted)
}

// run publishes the parcels in order, until stop is closed.
func (o *outbox) run(stop <-chan struct{}) {
	var taken []parcel
	for {
		select {
		case <-stop:
			return
		case <-o.posted:
		}
		o.mu.Lock()
		taken, o.parcels = o.parcels, taken[:0] // The two slices take turns.
		o.mu.Unlock()
		for _, p := range taken {
			o.publish(p.id, p.msg)
			o.backlog.add(-p.size())
		}
		clear(taken)
	}
}

func copyOf(msg *nats.Msg) *nats.Msg {
	return &nats.Msg{Subject: msg.Subject, Reply: msg.Reply, Header: maps.Clone(msg.Header), Data: bytes.Clone(msg.Data)}
}
