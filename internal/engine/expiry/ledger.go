package expiry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
)

// ledger is the record of losses that all replicas share, which is kept in the dead
// letter stream. A desk leaves a loss in that stream, even after its case is purged,
// for as long as a watcher could find it again.
type ledger struct {
	writer *letter.Writer

	losses []letter.Loss
	// read is the last sequence that was read, in the stream that was made at created.
	read    uint64
	created time.Time
}

// add records the parts of the loss that nobody has recorded, and returns them.
func (l *ledger) add(ctx context.Context, loss letter.Loss) (added []letter.Loss, err error) {
	var refused span
	for {
		// A user who may not read the DLQ records the loss all the same. The stream's
		// duplicate window and the desk's case IDs then keep it from showing twice.
		err := l.catchUp(ctx)
		if err != nil && !errors.Is(err, link.ErrDenied) {
			return added, fmt.Errorf("look for earlier records in %s: %w", l.writer.Stream, err)
		}
		missing := firstMissing(span{loss.First, loss.Last}, l.spansLike(loss))
		// A duplicate that cannot be found was recorded, and has been purged since.
		if missing.isEmpty() || missing == refused {
			return added, nil
		}
		part := loss
		part.First, part.Last = missing.first, missing.last
		fresh, err := l.writer.StoreLoss(ctx, part)
		switch {
		case err != nil:
			return added, err
		case fresh:
			added = append(added, part)
			l.losses = append(l.losses, part)
		default:
			refused = missing
		}
	}
}

// catchUp reads the losses that were recorded since its last call. It reads one
// message at a time, since a service with Manual streams may not create a consumer.
func (l *ledger) catchUp(ctx context.Context) error {
	api, name := l.writer.API, l.writer.Stream
	stream, err := api.Stream(ctx, name)
	if link.IsNotFound(err) { // Storing the loss may recreate the stream.
		return nil
	}
	if err != nil {
		return err
	}
	if !stream.Created.Equal(l.created) {
		l.read, l.created = 0, stream.Created
	}
	for l.read < stream.State.LastSeq {
		m, err := api.Get(ctx, name, link.Query{Sequence: l.read + 1, Next: name})
		if err != nil || m == nil {
			return err
		}
		l.read = m.Sequence
		loss, ok := letter.ParseLoss(m.Header)
		if ok {
			l.losses = append(l.losses, loss)
		}
	}
	return nil
}

// spansLike returns what is recorded for the consumer of the loss.
func (l *ledger) spansLike(loss letter.Loss) []span {
	var spans []span
	for _, other := range l.losses {
		if other.IsOf(loss.Stream, loss.Consumer, loss.ConsumerCreated) {
			spans = append(spans, span{other.First, other.Last})
		}
	}
	return spans
}

// firstMissing returns the first run of wanted that no recorded span has, which
// may be empty. It sorts recorded.
func firstMissing(wanted span, recorded []span) span {
	slices.SortFunc(recorded, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	for _, s := range recorded {
		switch {
		case s.first > wanted.first:
			return span{wanted.first, min(wanted.last, s.first-1)}
		case s.last >= wanted.last:
			return span{wanted.last + 1, wanted.last}
		}
		wanted.first = max(wanted.first, s.last+1)
	}
	return wanted
}
