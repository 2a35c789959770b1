package send

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling"
)

// listPatience is how long a list waits for a message's middleware before it settles the
// earlier messages. That costs a round trip, so it is well above the usual wait.
const listPatience = 2 * time.Millisecond

var errCrowdedOut = errors.New("its middleware still waits, perhaps for an earlier message to end; all those of an atomic batch are in their middleware at once")

// shipment takes the messages of one list through the middleware, in their order,
// and gathers their outcomes.
//
// Middleware expects to wait for a message's outcome, while the list must go on
// without waiting. So each message's middleware runs on a goroutine of its own, and
// hands the message back at the point where it would have been delivered.
type shipment struct {
	carrier carrier
	report  func(index int, receipt Receipt, err error)
	errs    []error // by index
	// handedBack gets each message's parcel, or nil if its middleware ended without one.
	handedBack   chan *parcel
	inMiddleware sync.WaitGroup

	// settleEarlier gives the admitted parcels their outcomes. It is called when a message
	// has been in its middleware for as long as patience, since it may be waiting for a
	// lock that the middleware of an earlier message holds.
	settleEarlier func()
	patience      time.Duration
}

func newShipment(c carrier, size int, report func(int, Receipt, error)) *shipment {
	return &shipment{carrier: c, report: report, errs: make([]error, size), handedBack: make(chan *parcel, 1), patience: listPatience}
}

// admit returns the parcel to publish for an envelope, or nil if the message has its
// outcome already. It waits for one or the other, which is what keeps the order.
func (s *shipment) admit(ctx context.Context, index int, e *Envelope) *parcel {
	p := &parcel{shipment: s, index: index, envelope: e}
	if e.To.Middleware == nil {
		err := s.carrier.checkSupport(e)
		if err != nil {
			s.record(index, Receipt{}, err)
			return nil
		}
		return p
	}
	h := &handover{parcel: p, settled: make(chan struct{})}
	p.handover = h
	e.transport = h
	s.inMiddleware.Go(func() { h.runMiddleware(ctx, e) })
	select {
	case handed := <-s.handedBack:
		return handed
	case <-time.After(s.patience):
		s.settleEarlier()
		return <-s.handedBack
	}
}

// admitDraft is admit for a message that has yet to be prepared.
func (s *shipment) admitDraft(ctx context.Context, index int, draft Draft, to Target) *parcel {
	e, err := draft(to)
	if err != nil {
		s.record(index, Receipt{}, err)
		return nil
	}
	return s.admit(ctx, index, e)
}

// admitAll stops at the first message that cannot be sent. With the error it returns the
// parcels that still need their outcomes.
func (s *shipment) admitAll(ctx context.Context, envelopes []*Envelope) ([]*parcel, error) {
	parcels := make([]*parcel, 0, len(envelopes))
	var stalled error
	s.patience = link.PublishTimeout
	deadline, hasDeadline := ctx.Deadline()
	if hasDeadline {
		s.patience = time.Until(deadline)
	}
	s.settleEarlier = func() {
		stalled = fmt.Errorf("%w: %w", context.DeadlineExceeded, errCrowdedOut)
		finishAll(parcels, stalled)
		parcels = nil
	}
	for i, e := range envelopes {
		p := s.admit(ctx, i, e)
		cause := stalled
		if p == nil {
			cause = cmp.Or(stalled, s.errs[i], invalid(errors.New("middleware withheld it")))
		} else {
			parcels = append(parcels, p)
		}
		if cause != nil {
			return parcels, fmt.Errorf("message %d was not sent: %w", i, cause)
		}
	}
	return parcels, nil
}

// finishAll gives the parcels one outcome, with no ack.
func finishAll(parcels []*parcel, err error) {
	for _, p := range parcels {
		p.Done(link.Ack{}, err)
	}
}

func (s *shipment) record(index int, receipt Receipt, err error) {
	s.errs[index] = err
	s.report(index, receipt, err)
}

// finish waits until every outcome is recorded, and sums up the failures.
func (s *shipment) finish() error {
	s.inMiddleware.Wait()
	first, failed := 0, 0
	for i, err := range slices.Backward(s.errs) {
		if err != nil {
			first = i
			failed++
		}
	}
	if failed == 0 {
		return nil
	}
	return fmt.Errorf("publish: %d of %d messages failed; message %d: %w", failed, len(s.errs), first, s.errs[first])
}

// parcel is one message of a shipment, as an item of a pipeline.
type parcel struct {
	shipment *shipment
	index    int
	envelope *Envelope
	holder   *nats.Msg // nil unless it is sent in place of a delayed message
	handover *handover // nil unless middleware waits for the outcome
}

func (p *parcel) Msg() *nats.Msg { return cmp.Or(p.holder, &p.envelope.Msg) }

func (p *parcel) Done(ack link.Ack, err error) {
	if p.holder != nil {
		err = scheduling.Explain(err, p.holder.Subject)
	}
	receipt := p.envelope.receipt(ack)
	if p.handover == nil {
		p.shipment.record(p.index, receipt, err)
		if err == nil {
			p.envelope.recycle()
		}
		return
	}
	p.handover.receipt, p.handover.err = receipt, err
	close(p.handover.settled)
}

// handover is the transport of one message of a shipment that has middleware.
type handover struct {
	*parcel
	// used is set by whichever comes first: a delivery, or the end of the middleware.
	used atomic.Bool

	// settled is closed once receipt and err are set.
	settled chan struct{}
	receipt Receipt
	err     error
}

func (h *handover) runMiddleware(ctx context.Context, e *Envelope) {
	var receipt Receipt
	var err error
	defer func() {
		h.shipment.record(h.index, receipt, err)
		wasUsed := h.used.Swap(true)
		if !wasUsed {
			h.shipment.handedBack <- nil
		}
	}()
	defer graceful.Recover(&err)
	receipt, err = e.To.Middleware(ctx, e)
}

func (h *handover) deliver(ctx context.Context, e *Envelope) (Receipt, error) {
	err := h.shipment.carrier.checkSupport(e)
	if err != nil {
		return Receipt{}, err
	}
	wasUsed := h.used.Swap(true)
	if wasUsed {
		// The list has moved on, so a further try by the middleware goes on its own.
		return e.To.deliver(ctx, e)
	}
	h.envelope = e
	h.shipment.handedBack <- h.parcel
	<-h.settled
	return h.receipt, h.err
}
