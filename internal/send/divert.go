package send

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/send/bulk"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// groupBytes ends a group of messages that go to a store in one call.
const groupBytes = 8 << 20

// Prepared is an envelope as plain data, which can be kept and sent later. Package
// jetstream converts it to a type of its own, whose fields are the same and documented.
type Prepared struct {
	Connection   string
	Stream       string
	Subject      string
	Header       nats.Header
	Data         []byte
	Holder       string
	HolderPrefix string
	At           time.Time
	Delay        time.Duration
	Cancels      bool
}

// Diversion takes the place of a connection: it gives a target's messages to a store.
type Diversion struct {
	// MaxSize returns the lowest limit that is known on a message's size, or 0.
	MaxSize func(connectionIndex int, stream string) int

	// mu keeps middleware that retries on several goroutines from calling Store at once.
	mu    sync.Mutex
	Store func(context.Context, []Prepared) error
}

func (d *Diversion) deliver(ctx context.Context, e *Envelope) (Receipt, error) {
	err := d.checkSupport(e)
	if err != nil {
		return Receipt{}, err
	}
	err = d.store(ctx, []Prepared{e.prepared()})
	return e.receipt(link.Ack{}), err
}

func (d *Diversion) store(ctx context.Context, messages []Prepared) error {
	if len(messages) == 0 {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.Store(ctx, messages)
}

// checkSupport refuses all that is known to fail later, when no caller would hear of it.
func (d *Diversion) checkSupport(e *Envelope) error {
	switch {
	case e.Destination.Replies:
		return invalid(errors.New("a command waits for its reply, so it cannot be kept for later; call it on an ordinary Target"))
	case e.Destination.Ticks:
		return invalid(errors.New("a recurring schedule cannot be kept for later; set or cancel it on an ordinary Target"))
	case e.cancels:
		return nil
	}
	// Middleware may have changed the subject and the headers since they were checked.
	err := subject.ValidateLiteral(e.Msg.Subject)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidSubject, err)
	}
	err = checkHeader(e.Msg.Header)
	if err != nil {
		return invalid(err)
	}
	size := storedSize(&e.Msg)
	if size-len(e.Msg.Data) > math.MaxUint16 {
		return fmt.Errorf("%w: its headers are above the server's limit of 64 KiB", link.ErrTooLarge)
	}
	limit := d.MaxSize(e.To.Planned.ConnectionIndex, e.Destination.Stream)
	if limit > 0 && size > limit {
		return fmt.Errorf("%w: it has %d bytes with its headers, and the server or the stream takes at most %d", link.ErrTooLarge, size, limit)
	}
	return nil
}

func checkHeader(header nats.Header) error {
	if header.Get(wire.MsgID) == "" {
		return fmt.Errorf("middleware has removed the header %s, without which a repeat would be stored twice", wire.MsgID)
	}
	for name, values := range header {
		if !wire.ValidHeaderName(name) {
			return fmt.Errorf("%q is not a valid header name", name)
		}
		for _, value := range values {
			if !wire.ValidHeaderValue(value) {
				return fmt.Errorf("the value of the header %s has a line break, or white space around it", name)
			}
		}
	}
	return nil
}

// storedSize is what counts against a limit: the payload and the encoded headers.
func storedSize(msg *nats.Msg) int { return (&nats.Msg{Header: msg.Header, Data: msg.Data}).Size() }

func (e *Envelope) prepared() Prepared {
	p := Prepared{
		Connection: e.To.Planned.Connection, Stream: e.Destination.Stream,
		Subject: e.Msg.Subject, Header: e.Msg.Header, Data: e.Msg.Data,
		At: e.at, Delay: e.delay, Cancels: e.cancels,
	}
	if e.delayed || e.cancels {
		p.Holder = e.holderSubject()
		p.HolderPrefix = e.Destination.HolderPrefix
	}
	return p
}

// publishAll is [PublishAll] for a diverted target. It stores the messages in groups.
func (d *Diversion) publishAll(ctx context.Context, to Target, drafts []Draft, report func(int, Receipt, error)) error {
	s := newShipment(d, len(drafts), report)
	var group []*parcel
	bytes := 0
	storeGroup := func() {
		if len(group) == 0 {
			return
		}
		_, err := d.commit(ctx, group)
		finishAll(group, err)
		group, bytes = nil, 0
	}
	s.settleEarlier = storeGroup
	for i, draft := range drafts {
		p := s.admitDraft(ctx, i, draft, to)
		if p != nil {
			group = append(group, p)
			bytes += len(p.envelope.Msg.Data)
		}
		if len(group) >= bulk.MaxAtomic || bytes >= groupBytes {
			storeGroup()
		}
	}
	storeGroup()
	return s.finish()
}

// commit stores the parcels in one call. No stream has them yet, so the ack is empty.
func (d *Diversion) commit(ctx context.Context, parcels []*parcel) (link.Ack, error) {
	messages := make([]Prepared, len(parcels))
	for i, p := range parcels {
		messages[i] = p.envelope.prepared()
	}
	return link.Ack{}, d.store(ctx, messages)
}

// wireSubject is the subject on which the message, or its holder, is published.
func (p Prepared) wireSubject() string { return cmp.Or(p.Holder, p.Subject) }
