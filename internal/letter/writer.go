package letter

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// storeTimeout keeps one try short, so that health soon tells of a failure.
const storeTimeout = 3 * time.Second

// Writer stores letters in one dead letter stream.
type Writer struct {
	API    link.API
	Stream string
	// Mend is called when the stream does not answer, and may recreate it.
	Mend func(context.Context) error

	maxMsgSize atomic.Int64 // the stream's, learnt from its first refusal
}

// Store returns nil only once the server has confirmed every part of l.
// It reports false if the stream had the letter already.
func (w *Writer) Store(ctx context.Context, l Letter) (fresh bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	fresh, err = w.store(ctx, l)
	if errors.Is(err, link.ErrTooLarge) {
		if info, infoErr := w.API.Stream(ctx, w.Stream); infoErr == nil {
			w.maxMsgSize.Store(int64(info.Config.MaxMsgSize))
			fresh, err = w.store(ctx, l)
		}
	}
	if err != nil {
		w.maxMsgSize.Store(0)
		return false, fmt.Errorf("store a dead letter in %s: %w", w.Stream, err)
	}
	return fresh, nil
}

func (w *Writer) store(ctx context.Context, l Letter) (fresh bool, err error) {
	limit := w.API.Conn.MaxPayload()
	if streamLimit := w.maxMsgSize.Load(); streamLimit > 0 {
		limit = min(limit, streamLimit)
	}
	parts, err := Encode(l, w.Stream, int(limit))
	if err != nil {
		return false, err
	}
	for _, part := range parts {
		ack, err := w.publish(ctx, part)
		if err == nil && ack.Duplicate && !w.holds(ctx, ack, part) {
			part.Header.Set(wire.MsgID, part.Header.Get(wire.MsgID)+"~"+nuid.Next())
			ack, err = w.publish(ctx, part)
		}
		if err != nil {
			return false, err
		}
		fresh = !ack.Duplicate || ack.Resent
	}
	return fresh, nil
}

func (w *Writer) publish(ctx context.Context, part *nats.Msg) (link.Ack, error) {
	ack, err := w.API.PublishOnce(ctx, part)
	if err == nil {
		return ack, nil
	}
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, nats.ErrTimeout) {
		if err := w.Mend(ctx); err != nil {
			return link.Ack{}, err
		}
	}
	return w.API.Republish(ctx, part, err)
}

// holds confirms a duplicate. Before 2.12 a cluster remembers the ID of a
// message that it refused, and believing it would lose the letter.
func (w *Writer) holds(ctx context.Context, ack link.Ack, part *nats.Msg) bool {
	if !w.API.Version(ctx).Below(12) {
		return true
	}
	stored, err := w.API.Get(ctx, ack.Stream, link.Query{Sequence: ack.Sequence})
	return err == nil && stored != nil && stored.Header.Get(wire.MsgID) == part.Header.Get(wire.MsgID)
}
