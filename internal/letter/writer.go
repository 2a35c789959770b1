package letter

import (
	"cmp"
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
		info, infoErr := w.API.Stream(ctx, w.Stream)
		if infoErr == nil {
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
	limit := w.API.MaxReadable(w.Stream, w.Stream)
	streamLimit := w.maxMsgSize.Load()
	if streamLimit > 0 {
		limit = min(limit, streamLimit)
	}
	parts, err := Encode(l, w.Stream, int(limit))
	if err != nil {
		return false, err
	}
	first, fresh, err := w.storeParts(ctx, parts)
	// A purge between two parts took the earlier ones. One more try is all, since a
	// stream whose reader removes each part would never show the first.
	if err == nil && len(parts) > 1 && w.isGone(ctx, first) {
		_, _, err = w.storeParts(ctx, parts)
	}
	return fresh, err
}

// storeParts returns the sequence of the first part, and whether the last is fresh.
func (w *Writer) storeParts(ctx context.Context, parts []*nats.Msg) (first uint64, fresh bool, err error) {
	// An ordered letter, which has no consumer, is stored by every replica at every boot.
	isWary := len(parts) > 1 || parts[0].Header.Get(headerConsumer) != ""
	for _, part := range parts {
		ack, err := w.storePart(ctx, part, isWary)
		if err != nil {
			return 0, false, err
		}
		first, fresh = cmp.Or(first, ack.Sequence), !ack.Duplicate || ack.Resent
	}
	return first, fresh, nil
}

func (w *Writer) isGone(ctx context.Context, sequence uint64) bool {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	stored, err := w.API.Get(ctx, w.Stream, link.Query{Sequence: sequence})
	return err == nil && stored == nil
}

// storePart publishes one message of a letter. The server may call it a duplicate
// although the stream does not have it: before 2.12 a cluster remembers the ID of a
// message that it refused, and an ID outlives a purge. The stream may also have an
// earlier failure of the same message. So if isWary, or on such a server, it looks at
// the first copy, and publishes under a new ID unless that is of the same failure.
func (w *Writer) storePart(ctx context.Context, part *nats.Msg, isWary bool) (link.Ack, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	id := part.Header.Get(wire.MsgID)
	defer part.Header.Set(wire.MsgID, id)
	for generation := 1; ; generation++ {
		ack, err := w.publish(ctx, part)
		if err != nil || !ack.Duplicate || !isWary && !w.API.Version(ctx).Below(12) {
			return ack, err
		}
		// A counted suffix lets the next try find this one's copy.
		suffix := strconv.Itoa(generation)
		stored, err := w.API.Get(ctx, ack.Stream, link.Query{Sequence: ack.Sequence})
		switch {
		case err != nil:
			suffix = nuid.Next()
		case stored != nil && stored.Header.Get(wire.MsgID) == part.Header.Get(wire.MsgID) && repeats(part.Header, stored.Header):
			return ack, nil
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
		err := w.Mend(ctx)
		if err != nil {
			return link.Ack{}, err
		}
	}
	return w.API.Republish(ctx, part, err)
}
