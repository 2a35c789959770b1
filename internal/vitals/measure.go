package vitals

import (
	"context"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

// Fill is the used share, from 0 to 1, of max_msgs or max_bytes, whichever is nearer.
func Fill(stream *natsjs.StreamInfo) float64 {
	return max(share(stream.State.Msgs, stream.Config.MaxMsgs), share(stream.State.Bytes, stream.Config.MaxBytes))
}

// NextFill is what the fill would be after one more message of the average size.
// It exceeds 1 if that message would not fit, however far [Fill] is from 1.
func NextFill(stream *natsjs.StreamInfo) float64 {
	messages := float64(stream.State.Msgs)
	return Fill(stream) * (messages + 1) / max(messages, 1)
}

func share(used uint64, limit int64) float64 {
	if limit <= 0 {
		return 0
	}
	return min(float64(used)/float64(limit), 1)
}

// Settled is the sequence up to which the server will deliver nothing more to a consumer.
func Settled(c *natsjs.ConsumerInfo) uint64 {
	if c.NumAckPending > 0 {
		return c.AckFloor.Stream
	}
	return c.Delivered.Stream
}

// Exhausted is how many messages, at least, have used up a consumer's max_deliver
// and were never settled. The server moves the ack floor past such a message, but
// counts it as redelivered until it is acked or removed.
func Exhausted(c *natsjs.ConsumerInfo) int {
	if c.Config.MaxDeliver <= 0 {
		return 0
	}
	return max(c.NumRedelivered-c.NumAckPending, 0)
}

// Getter reads stored messages, as [link.API] does.
type Getter interface {
	Get(ctx context.Context, stream string, q link.Query) (*link.Stored, error)
}

// FirstMatch returns the first message after a sequence that one of the filters
// matches, or nil.
func FirstMatch(ctx context.Context, api Getter, stream string, filters []string, after uint64) (*link.Stored, error) {
	var first *link.Stored
	for _, filter := range filters {
		m, err := api.Get(ctx, stream, link.Query{Sequence: after + 1, Next: filter})
		if err != nil {
			return nil, err
		}
		if m != nil && (first == nil || m.Sequence < first.Sequence) {
			first = m
		}
	}
	return first, nil
}

// unhandled counts the messages that a consumer has yet to get or to settle.
func unhandled(c *natsjs.ConsumerInfo) uint64 {
	return c.NumPending + uint64(c.NumAckPending) + uint64(Exhausted(c))
}
