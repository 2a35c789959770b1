package letter

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// storeTimeout keeps one try at one part short, so that health soon tells of a failure.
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
		if fresh, err = w.storePart(ctx, part, len(parts) > 1); err != nil {
			return false, err
		}
	}
	return fresh, nil
}

// storePart believes a duplicate only where that cannot lose the letter. Before
// 2.12 a cluster remembers the ID of a message that it refused. And an ID outlives
// a purge, which is how a stream that filled up in mid-letter is often mended.
func (w *Writer) storePart(ctx context.Context, part *nats.Msg, oneOfMany bool) (fresh bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	id := part.Header.Get(wire.MsgID)
	for generation := 1; ; generation++ {
		ack, err := w.publish(ctx, part)
		if err != nil || !ack.Duplicate {
			return err == nil, err
		}
		if !oneOfMany && !w.API.Version(ctx).Below(12) {
			return ack.Resent, nil
		}
		// A counted suffix lets the next try find this one's copy.
		suffix := strconv.Itoa(generation)
		switch stored, err := w.API.Get(ctx, ack.Stream, link.Query{Sequence: ack.Sequence}); {
		case err != nil:
			suffix = nuid.Next()
		case stored != nil && stored.Header.Get(wire.MsgID) == part.Header.Get(wire.MsgID):
			return ack.Resent, nil
		}
		part.Header.Set(wire.MsgID, id+"~"+suffix)
	}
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
