package consume

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
)

// receipts sends acks that ask for an answer, and tells when a whole burst of them is
// confirmed. The acks of a burst share one reply subject, so the answers are only counted.
//
// Between two servers any one ack can be lost, so each needs its answer. If the consumer
// is on the server that we are connected to, an answer to the last stands for them all.
type receipts struct {
	conn      *nats.Conn
	sub       *link.Subscription
	confirmed mailbox[*burst]
	serial    uint64
	body      []byte

	mu      sync.Mutex
	waiting map[string]*burst // by reply subject
}

// burst is the settlements, or else the keep-alives, of some tasks.
type burst struct {
	tasks   []*task
	renews  bool
	sent    instant
	missing int // answers
	// direct says that only the last ack asks for an answer, which counts for nothing
	// unless the connection still has this number of reconnects.
	direct     bool
	reconnects uint64
}

func newReceipts(api link.API, wake chan<- struct{}) (*receipts, error) {
	r := &receipts{conn: api.Conn, confirmed: mailbox[*burst]{wake: wake}, waiting: map[string]*burst{}}
	var err error
	r.sub, err = api.Listen(link.Interest{Subject: api.Conn.NewInbox() + ".*", Handler: r.count})
	if err != nil {
		return nil, fmt.Errorf("subscribe to the answers to acks: %w", err)
	}
	return r, nil
}

// send publishes the acks of a burst. One goroutine calls it.
func (r *receipts) send(b *burst, acks []ack, route link.AckRoute) {
	r.serial++
	reply := strings.TrimSuffix(r.sub.Subject, "*") + strconv.FormatUint(r.serial, 36)
	b.sent, b.missing = now(), len(acks)
	if b.direct {
		b.missing, b.reconnects = 1, r.conn.Stats().Reconnects
	}
	unanswered := len(acks) - b.missing
	r.mu.Lock()
	r.waiting[reply] = b
	r.mu.Unlock()
	for i, next := range acks {
		r.body = append(r.body[:0], next.body...)
		var err error
		if i < unanswered {
			err = r.conn.Publish(route.Confine(next.subject), r.body)
		} else {
			err = r.conn.PublishRequest(route.Confine(next.subject), reply, r.body)
		}
		if err != nil {
			return // The burst stays unconfirmed, and so is sent again.
		}
	}
}

func (r *receipts) count(answer *nats.Msg) {
	if answer.Header.Get("Status") != "" { // It says that no consumer listens.
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.waiting[answer.Subject]
	if b == nil {
		return
	}
	b.missing--
	if b.missing == 0 {
		delete(r.waiting, answer.Subject)
		r.confirmed.post(b)
	}
}

// take returns the bursts that were confirmed since the last call.
func (r *receipts) take() []*burst {
	return slices.DeleteFunc(r.confirmed.take(), func(b *burst) bool { return b.direct && b.reconnects != r.conn.Stats().Reconnects })
}

// forget stops waiting for the bursts that were sent before a time.
func (r *receipts) forget(before instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.waiting, func(_ string, b *burst) bool { return b.sent < before })
}
