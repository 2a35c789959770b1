package letter

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/wire"
)

const (
	headerLastSequence    = "x-original-last-sequence"
	headerConsumerCreated = "x-original-consumer-created"

	// lossVersion differs from a letter's, so that a reader that knows only
	// letters says that it is too old.
	lossVersion = "2"
)

// Loss is a run of messages that a stream's limit deleted before a consumer got
// them. Its record stands among the letters, and has no message.
type Loss struct {
	Service  string
	Stream   string
	Consumer string
	// ConsumerCreated tells the sequences of a recreated stream from the old ones.
	ConsumerCreated time.Time
	// First and Last are sequences in Stream. Both are included.
	First, Last uint64
	Reason      string
	FoundAt     time.Time
}

// id leaves out the end, so that of two replicas that see a growing loss at
// different moments, only one records its beginning.
func (l Loss) id() string {
	return fmt.Sprintf("expired/%s/%s/%d/%d", l.Stream, l.Consumer, l.ConsumerCreated.UnixMilli(), l.First)
}

// IsOf reports whether the loss is that of the consumer, and not of an earlier one
// of the same name. It does not compare the times of creation, since an older
// server reports a slightly different one after a restart.
func (l Loss) IsOf(stream, consumer string, created time.Time) bool {
	return l.Stream == stream && l.Consumer == consumer && l.FoundAt.UnixMilli() >= created.UnixMilli()
}

func (l Loss) header() nats.Header {
	return nats.Header{
		wire.MsgID:            {l.id()},
		headerVersion:         {lossVersion},
		headerReason:          {wire.Line(l.Reason, maxReason)},
		headerStream:          {l.Stream},
		headerFailedAt:        {wire.Time(l.FoundAt)},
		headerService:         {l.Service},
		headerConsumer:        {l.Consumer},
		headerConsumerCreated: {wire.Time(l.ConsumerCreated)},
		headerSequence:        {strconv.FormatUint(l.First, 10)},
		headerLastSequence:    {strconv.FormatUint(l.Last, 10)},
	}
}

// ParseLoss reports false if the headers are not those of a sound record of a loss.
func ParseLoss(h nats.Header) (Loss, bool) {
	if h.Get(headerVersion) != lossVersion {
		return Loss{}, false
	}
	shared := fromHeader(h)
	l := Loss{
		Service: shared.Service, Stream: shared.Stream, Consumer: shared.Consumer,
		First: shared.Sequence, Reason: shared.Reason, FoundAt: shared.FailedAt,
	}
	l.Last, _ = strconv.ParseUint(h.Get(headerLastSequence), 10, 64)
	l.ConsumerCreated, _ = time.Parse(time.RFC3339, h.Get(headerConsumerCreated))
	named := wire.ValidateName(l.Stream) == nil && l.Consumer != "" && l.ConsumerCreated.UnixMilli() > 0
	return l, named && l.First > 0 && l.First <= l.Last
}

// StoreLoss returns nil only once the server has confirmed the record. It reports
// false if the stream had one that begins at the same sequence.
func (w *Writer) StoreLoss(ctx context.Context, l Loss) (fresh bool, err error) {
	ack, err := w.storePart(ctx, &nats.Msg{Subject: w.Stream, Header: l.header()}, false)
	if err != nil {
		return false, fmt.Errorf("store the record of a loss in %s: %w", w.Stream, err)
	}
	return !ack.Duplicate, nil
}
