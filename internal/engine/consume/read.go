package consume

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/link"
)

const (
	// scanWorth is how many messages make up for the cost of a consumer.
	scanWorth = 256
	scanBatch = 1000
	// getWidth is how many messages are asked for at once without a consumer.
	getWidth = 32
)

// Reader reads stored messages in bulk, and leaves their streams as they are.
// It is safe for concurrent use.
type Reader struct {
	API link.API
	// denied says that the credentials allow no ephemeral consumer.
	denied atomic.Bool
}

// Range visits, in order, the stream's messages from sequence first to last.
func (r *Reader) Range(ctx context.Context, stream *natsjs.StreamInfo, first, last uint64, visit func(link.Stored)) error {
	first = max(first, stream.State.FirstSeq, 1)
	if first <= last && r.mayScan(stream, min(last-first, stream.State.Msgs)) {
		// Whatever ends a scan early, the rest can be had one by one.
		first = r.scan(ctx, stream.Config.Name, first, last, visit)
	}
	for first <= last {
		queries := make([]link.Query, min(last-first+1, getWidth))
		for i := range queries {
			queries[i] = link.Query{Sequence: first + uint64(i), Next: ">"}
		}
		found, err := r.get(ctx, stream.Config.Name, queries)
		if err != nil {
			return err
		}
		for _, m := range found {
			if m == nil || m.Sequence > last {
				return nil
			}
			if m.Sequence >= first {
				visit(*m)
				first = m.Sequence + 1
			}
		}
	}
	return nil
}

// Pick visits, in order, those of the sorted sequences that the stream still holds.
func (r *Reader) Pick(ctx context.Context, stream *natsjs.StreamInfo, sequences []uint64, visit func(link.Stored)) error {
	// A scan is about ten times as quick for each message, wanted or not.
	if n := len(sequences); r.mayScan(stream, uint64(n)) && sequences[n-1]-sequences[0] < 10*uint64(n) {
		return r.Range(ctx, stream, sequences[0], sequences[n-1], func(m link.Stored) {
			for len(sequences) > 1 && sequences[0] < m.Sequence {
				sequences = sequences[1:]
			}
			if sequences[0] == m.Sequence {
				visit(m)
			}
		})
	}
	for len(sequences) > 0 {
		queries := make([]link.Query, min(len(sequences), getWidth))
		for i := range queries {
			queries[i].Sequence = sequences[i]
		}
		found, err := r.get(ctx, stream.Config.Name, queries)
		if err != nil {
			return err
		}
		for _, m := range found {
			if m != nil {
				visit(*m)
			}
		}
		sequences = sequences[len(queries):]
	}
	return nil
}

// mayScan leaves out the retentions under which a consumer would remove messages.
func (r *Reader) mayScan(stream *natsjs.StreamInfo, messages uint64) bool {
	return messages >= scanWorth && stream.Config.Retention == natsjs.LimitsPolicy && !r.denied.Load()
}

func (r *Reader) get(ctx context.Context, stream string, queries []link.Query) ([]*link.Stored, error) {
	found := make([]*link.Stored, len(queries))
	var group errgroup.Group
	for i, q := range queries {
		group.Go(func() (err error) {
			found[i], err = r.API.Get(ctx, stream, q)
			return err
		})
	}
	return found, group.Wait()
}

// scan reads through an ephemeral consumer, and returns the sequence to go on from.
func (r *Reader) scan(ctx context.Context, stream string, next, last uint64, visit func(link.Stored)) uint64 {
	config := natsjs.ConsumerConfig{
		Name: "jetbind_read_" + nuid.Next(), DeliverPolicy: natsjs.DeliverByStartSequencePolicy, OptStartSeq: next,
		AckPolicy: natsjs.AckNonePolicy, InactiveThreshold: 5 * time.Second, MemoryStorage: true, Replicas: 1,
	}
	name := stream + "." + config.Name
	var info natsjs.ConsumerInfo
	if err := r.API.Call(ctx, "CONSUMER.CREATE."+name, map[string]any{"stream_name": stream, "config": config}, &info); err != nil {
		r.denied.CompareAndSwap(false, errors.Is(err, link.ErrDenied))
		return next
	}
	defer func() { _ = r.API.Call(ctx, "CONSUMER.DELETE."+name, nil, nil) }() // it expires anyway
	p, err := newPuller(r.API, 2*scanBatch)
	if err != nil {
		return next
	}
	defer p.unsubscribe()
	p.aim(&info)
	p.answered = true
	ticker := time.NewTicker(maxTick)
	defer ticker.Stop()
	for delivered, atTick := uint64(0), uint64(0); next <= last && delivered < info.NumPending; {
		if p.requested() <= scanBatch {
			p.pull(scanBatch)
		}
		select {
		case <-ctx.Done():
			return next
		case <-ticker.C:
			if delivered == atTick && len(p.inbox) == 0 {
				return next
			}
			atTick = delivered
		case msg := <-p.inbox:
			d, fault := p.receive(msg)
			if d == nil && fault == nil {
				continue
			}
			if delivered++; fault != nil || d.consumerSequence != delivered || d.Sequence > last {
				return next
			}
			visit(link.Stored{Subject: d.Subject, Header: d.Header, Data: d.Data, Sequence: d.Sequence, Time: d.StoredAt})
			next = d.Sequence + 1
		}
	}
	return next
}
