// Package replay rewinds a durable consumer, so that it is given stored messages again.
package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
)

// ErrRefused matches the error of a replay that cannot be done.
var ErrRefused = errors.New("the subscription cannot be replayed")

// Start is where a replay begins: at a time or, if that is zero, at a sequence.
type Start struct {
	Time     time.Time
	Sequence uint64
}

// Rewind is the move of one consumer back through its stream.
type Rewind struct {
	Stream, Consumer string
	// From is the sequence that the consumer goes back to.
	From uint64
	// Messages counts those that it has been given, and will be given again.
	Messages uint64
}

// Prepare works out a rewind, and changes nothing but for a consumer that it makes
// for a moment, to count with.
func Prepare(ctx context.Context, api link.API, c *natsjs.ConsumerInfo, start Start) (Rewind, error) {
	stream, err := api.Stream(ctx, c.Stream)
	if err != nil {
		return Rewind{}, fmt.Errorf("read stream %s: %w", c.Stream, err)
	}
	err = refusal(api.Version(ctx), stream.Config, c.Config)
	if err != nil {
		return Rewind{}, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	from, stored, err := count(ctx, api, c, start)
	if err != nil {
		return Rewind{}, err
	}
	rewind := Rewind{Stream: c.Stream, Consumer: c.Name}
	if stored == 0 || from > c.Delivered.Stream {
		return rewind, nil
	}
	// The server forgets what is unsettled before the new position, so the rewind has to
	// take that in. It goes no further back than the stream and the consumer's own start.
	rewind.From = min(from, vitals.Settled(c)+1)
	rewind.From = max(rewind.From, stream.State.FirstSeq, c.Config.OptStartSeq)
	if c.Config.OptStartTime != nil {
		first, _, err := count(ctx, api, c, Start{Time: *c.Config.OptStartTime})
		if err != nil {
			return Rewind{}, err
		}
		rewind.From = max(rewind.From, first)
	}
	rewind.Messages, err = countDelivered(ctx, api, c, rewind.From)
	return rewind, err
}

func refusal(version natsconfig.Version, stream natsjs.StreamConfig, c natsjs.ConsumerConfig) error {
	switch {
	case version.Below(14):
		return fmt.Errorf("that needs nats-server 2.14, and this is %v", version)
	case stream.Retention != natsjs.LimitsPolicy:
		return fmt.Errorf("stream %s has %s retention, so it keeps no handled message", stream.Name, natsconfig.Format("retention", stream.Retention))
	case c.DeliverPolicy != natsjs.DeliverAllPolicy && c.OptStartSeq == 0 && c.OptStartTime == nil:
		return fmt.Errorf("the server does not rewind a consumer with deliver_policy %s; a subscription under a new name can start at any time",
			natsconfig.Format("deliver_policy", c.DeliverPolicy))
	}
	return nil
}

// countDelivered counts the consumer's messages from a sequence up to its position.
func countDelivered(ctx context.Context, api link.API, c *natsjs.ConsumerInfo, from uint64) (uint64, error) {
	_, all, err := count(ctx, api, c, Start{Sequence: from})
	if err != nil {
		return 0, err
	}
	_, ahead, err := count(ctx, api, c, Start{Sequence: c.Delivered.Stream + 1})
	// What is published between the two counts is only in the second.
	return all - min(ahead, all), err
}

// count returns the sequence of a start, and how many messages the consumer's filters
// match from there on. Only a new consumer gets those two from the server.
func count(ctx context.Context, api link.API, c *natsjs.ConsumerInfo, start Start) (sequence, messages uint64, err error) {
	config := natsjs.ConsumerConfig{
		Name: wire.ReplayCounter, FilterSubjects: natsconfig.Filters(c.Config),
		DeliverPolicy: natsjs.DeliverByStartSequencePolicy, OptStartSeq: max(start.Sequence, 1),
		AckPolicy: natsjs.AckNonePolicy, InactiveThreshold: time.Second, MemoryStorage: true, Replicas: 1,
	}
	if !start.Time.IsZero() {
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = natsjs.DeliverByStartTimePolicy, 0, &start.Time
	}
	name := c.Stream + "." + config.Name
	var info natsjs.ConsumerInfo
	err = api.Call(ctx, "CONSUMER.CREATE."+name, map[string]any{"stream_name": c.Stream, "config": config, "action": "create"}, &info)
	if link.Code(err) == link.CodeConsumerExists {
		return 0, 0, fmt.Errorf("another replay on stream %s is being counted; try again: %w", c.Stream, err)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("count the messages in stream %s: %w", c.Stream, err)
	}
	_ = api.Call(ctx, "CONSUMER.DELETE."+name, nil, nil) // It expires anyway.
	return max(info.Delivered.Stream+1, config.OptStartSeq), info.NumPending, nil
}

// Apply rewinds the consumer. Its replicas may be running.
func (r Rewind) Apply(ctx context.Context, api link.API) error {
	// The consumer may have been rewound further since this was prepared, and must not
	// be moved forward over messages that it has yet to get.
	c, err := api.Consumer(ctx, r.Stream, r.Consumer)
	if err != nil {
		return fmt.Errorf("read consumer %s/%s: %w", r.Stream, r.Consumer, err)
	}
	from := min(r.From, vitals.Settled(c)+1)
	if from < r.From {
		stream, err := api.Stream(ctx, r.Stream)
		if err != nil {
			return fmt.Errorf("read stream %s: %w", r.Stream, err)
		}
		from = max(from, stream.State.FirstSeq, c.Config.OptStartSeq)
	}
	err = api.Call(ctx, "CONSUMER.RESET."+r.Stream+"."+r.Consumer, map[string]uint64{"seq": from}, nil)
	if err != nil {
		return fmt.Errorf("rewind consumer %s/%s: %w", r.Stream, r.Consumer, err)
	}
	return nil
}
