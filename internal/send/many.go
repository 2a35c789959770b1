package send

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/send/bulk"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Draft is a message that waits in a list until its target is known.
type Draft func(Target) (*Envelope, error)

// NewDraft keeps data as it is, to be encoded each time that the draft is published.
func NewDraft[T any, O AnyOption](kind plan.Kind, pattern string, data T, opts []O) Draft {
	kept := slices.Clone(opts)
	return func(to Target) (*Envelope, error) { return prepare(to, kind, pattern, data, kept) }
}

// PublishAll sends the drafts in order, without waiting for each to be stored. It
// calls report once with the outcome of each, perhaps from several goroutines at
// once. The error counts the failures and wraps the first.
func PublishAll(ctx context.Context, to Target, drafts []Draft, report func(index int, receipt Receipt, err error)) error {
	c, err := to.carrier()
	if err == nil {
		return c.publishAll(ctx, to, drafts, report)
	}
	s := newShipment(nil, len(drafts), report)
	for i := range drafts {
		s.record(i, Receipt{}, err)
	}
	return s.finish()
}

func (c *Conn) publishAll(ctx context.Context, to Target, drafts []Draft, report func(int, Receipt, error)) error {
	s := newShipment(c, len(drafts), report)
	q := queue{conn: c, pipeline: bulk.NewPipeline(c.api, len(drafts)), keyed: map[string]bool{}}
	s.settleEarlier = func() { q.pipeline.Wait(ctx) }
	for i, draft := range drafts {
		p := s.admitDraft(ctx, i, draft, to)
		if p != nil {
			q.add(ctx, p)
		}
	}
	q.pipeline.Wait(ctx)
	return s.finish()
}

// queue feeds a pipeline, and puts its holder in the place of each delayed message.
type queue struct {
	conn     *Conn
	pipeline *bulk.Pipeline
	// keyed has the subjects of the holders with a key that may still be on their way.
	keyed map[string]bool
	// timedOut is set once the server has not answered about a stream, so that the
	// later delayed messages do not each wait for it again.
	timedOut error
}

func (q *queue) add(ctx context.Context, p *parcel) {
	if p.envelope.delayed {
		err := q.makeHolder(ctx, p)
		if err != nil {
			p.Done(link.Ack{}, err)
			return
		}
	}
	if p.envelope.key != "" {
		// The earlier message with this key must be settled first, or a retry of it
		// could replace this one.
		if q.keyed[p.holder.Subject] {
			q.pipeline.Wait(ctx)
			clear(q.keyed)
		}
		q.keyed[p.holder.Subject] = true
	}
	q.pipeline.Add(ctx, p)
}

func (q *queue) makeHolder(ctx context.Context, p *parcel) (err error) {
	if q.timedOut != nil {
		return q.timedOut
	}
	p.holder, err = q.conn.holder(ctx, p.envelope)
	if errors.Is(err, context.DeadlineExceeded) {
		q.timedOut = err
	}
	return err
}

// PublishAtomic stores all the drafts next to each other, or none. If it succeeds,
// it has called report with the receipt of each.
func PublishAtomic(ctx context.Context, to Target, drafts []Draft, report func(index int, receipt Receipt)) error {
	c, err := to.carrier()
	if err != nil {
		return err
	}
	envelopes, err := prepareAtomic(to, drafts)
	if err != nil || len(envelopes) == 0 {
		return err
	}
	// The batch is stored or it is not, whatever middleware then says of one message.
	s := newShipment(c, len(drafts), func(int, Receipt, error) {})
	defer s.inMiddleware.Wait()
	parcels, err := s.admitAll(ctx, envelopes)
	var ack link.Ack
	if err == nil {
		ack, err = c.commit(ctx, parcels)
	}
	for i, p := range parcels {
		report(i, p.envelope.receipt(ack))
		p.Done(ack, err)
		if ack.Stream != "" { // A diverted batch has no sequences.
			ack.Sequence++
		}
	}
	return err
}

func prepareAtomic(to Target, drafts []Draft) ([]*Envelope, error) {
	if len(drafts) > bulk.MaxAtomic {
		return nil, fmt.Errorf("%w: %d messages, and the limit is %d", link.ErrTooLarge, len(drafts), bulk.MaxAtomic)
	}
	envelopes := make([]*Envelope, len(drafts))
	for i, draft := range drafts {
		e, err := draft(to)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i, err)
		}
		envelopes[i] = e
		if e.delayed || *e.Destination != *envelopes[0].Destination {
			return nil, fmt.Errorf("message %d: %w: it is scheduled, or for another stream than the first", i, link.ErrInvalid)
		}
	}
	return envelopes, nil
}

// commit stores the parcels as one atomic batch, and returns the ack of the first.
func (c *Conn) commit(ctx context.Context, parcels []*parcel) (link.Ack, error) {
	ctx, cancel := link.WithDefaultTimeout(ctx)
	defer cancel()
	msgs := make([]*nats.Msg, len(parcels))
	freshIDs := true
	for i, p := range parcels {
		msgs[i] = p.Msg()
		freshIDs = freshIDs && !p.envelope.ownID
	}
	return bulk.Atomic(ctx, c.api, msgs, freshIDs)
}
