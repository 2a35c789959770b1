package dlq

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/link"
)

const (
	// scanWorth is how many messages make up for the cost of creating a consumer.
	scanWorth = 256
	// A scan pulls this much at a time, and gives up on a pull after scanPatience.
	scanBatch    = 1000
	scanBytes    = 8 << 20
	scanPatience = time.Second
	// getWidth is how many messages are asked for at once without a consumer.
	getWidth = 32
)

// reader reads stored messages in bulk, and leaves their streams as they are. It
// scans them through an ephemeral consumer where it can, and otherwise gets them
// one by one. It is safe for concurrent use.
type reader struct {
	api link.API
	// denied says that the credentials allow no ephemeral consumer.
	denied atomic.Bool
}

// between visits, in order, the stream's messages from sequence first to last.
func (r *reader) between(ctx context.Context, stream *natsjs.StreamInfo, first, last uint64, visit func(link.Stored)) error {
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

// pick visits, in order, those of the sorted sequences that the stream still holds.
func (r *reader) pick(ctx context.Context, stream *natsjs.StreamInfo, sequences []uint64, visit func(link.Stored)) error {
	// A scan is about ten times as quick for each message, wanted or not.
	n := uint64(len(sequences))
	if r.mayScan(stream, n) && sequences[n-1]-sequences[0] < 10*n {
		return r.between(ctx, stream, sequences[0], sequences[n-1], func(m link.Stored) {
			_, wanted := slices.BinarySearch(sequences, m.Sequence)
			if wanted {
				visit(m)
			}
		})
	}
	for chunk := range slices.Chunk(sequences, getWidth) {
		queries := make([]link.Query, len(chunk))
		for i, sequence := range chunk {
			queries[i].Sequence = sequence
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
	}
	return nil
}

// mayScan leaves out the retentions under which a consumer would remove messages.
func (r *reader) mayScan(stream *natsjs.StreamInfo, messages uint64) bool {
	return messages >= scanWorth && stream.Config.Retention == natsjs.LimitsPolicy && !r.denied.Load()
}

func (r *reader) get(ctx context.Context, stream string, queries []link.Query) ([]*link.Stored, error) {
	found := make([]*link.Stored, len(queries))
	var group errgroup.Group
	for i, q := range queries {
		group.Go(func() (err error) {
			found[i], err = r.api.Get(ctx, stream, q)
			return err
		})
	}
	return found, group.Wait()
}

// scan reads through an ephemeral consumer, and returns the sequence to go on from.
func (r *reader) scan(ctx context.Context, stream string, next, last uint64, visit func(link.Stored)) uint64 {
	config := natsjs.ConsumerConfig{
		Name: "jetbind_read_" + nuid.Next(), DeliverPolicy: natsjs.DeliverByStartSequencePolicy, OptStartSeq: next,
		AckPolicy: natsjs.AckNonePolicy, InactiveThreshold: 5 * time.Second, MemoryStorage: true, Replicas: 1,
	}
	consumer := stream + "." + config.Name
	var info natsjs.ConsumerInfo
	err := r.api.Call(ctx, "CONSUMER.CREATE."+consumer, map[string]any{"stream_name": stream, "config": config}, &info)
	if err != nil {
		r.denied.CompareAndSwap(false, errors.Is(err, link.ErrDenied))
		return next
	}
	defer func() { _ = r.api.Call(ctx, "CONSUMER.DELETE."+consumer, nil, nil) }() // it expires anyway

	var delivered uint64
	take := func(msg *nats.Msg) (wantsMore bool) {
		meta, err := msg.Metadata()
		delivered++
		// A gap in the consumer's own count means that a delivery was lost on the way.
		if err != nil || meta.Sequence.Consumer != delivered || meta.Sequence.Stream > last {
			return false
		}
		visit(link.Stored{Subject: msg.Subject, Header: msg.Header, Data: msg.Data, Sequence: meta.Sequence.Stream, Time: meta.Timestamp.UTC()})
		next = meta.Sequence.Stream + 1
		return next <= last && delivered < info.NumPending
	}
	if info.NumPending > 0 {
		r.pull(ctx, consumer, take)
	}
	return next
}

// pull hands the consumer's messages to take, until that wants no more, or they stop coming.
func (r *reader) pull(ctx context.Context, consumer string, take func(*nats.Msg) (wantsMore bool)) {
	inbox := make(chan *nats.Msg, 2*scanBatch)
	sub, err := r.api.Conn.ChanSubscribe(r.api.Conn.NewInbox()+".scan", inbox)
	if err != nil {
		return
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only if the connection is closed
	request, _ := json.Marshal(map[string]any{"batch": scanBatch, "max_bytes": scanBytes, "expires": scanPatience})
	patience := time.NewTimer(scanPatience)
	defer patience.Stop()
	for awaited := 0; ; {
		if awaited == 0 {
			_ = r.api.Conn.PublishRequest(r.api.Subject("CONSUMER.MSG.NEXT."+consumer), sub.Subject, request) // a lost pull shows as silence
			awaited = scanBatch
		}
		patience.Reset(scanPatience)
		select {
		case <-ctx.Done():
			return
		case <-patience.C:
			return
		case msg := <-inbox:
			switch {
			case msg.Reply != "":
				awaited--
				if !take(msg) {
					return
				}
			case awaited < scanBatch: // a status has ended the pull early, as at its byte limit
				awaited = 0
			case msg.Header.Get("Description") != "Batch Completed": // the pull has brought nothing
				return
			}
		}
	}
}
