package replay

import (
	"context"
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// Named picks the consumer of a name, or those of its partitions. If some are left from
// another number of partitions, it picks the newer ones.
func Named(consumers []*natsjs.ConsumerInfo, name string) []*natsjs.ConsumerInfo {
	named := slices.DeleteFunc(slices.Clone(consumers), func(c *natsjs.ConsumerInfo) bool {
		return c.Name != name && wire.WholeConsumer(c.Name) != name
	})
	if len(named) == 0 {
		return nil
	}
	newest := slices.MaxFunc(named, func(a, b *natsjs.ConsumerInfo) int { return a.Created.Compare(b.Created) })
	_, _, current := wire.SplitConsumer(newest.Name)
	return slices.DeleteFunc(named, func(c *natsjs.ConsumerInfo) bool {
		_, _, partitions := wire.SplitConsumer(c.Name)
		return partitions != current
	})
}

// Rewinds has a [Rewind] for each partition of a subscription.
type Rewinds []Rewind

// PrepareAll is [Prepare] for each of the consumers.
func PrepareAll(ctx context.Context, api link.API, consumers []*natsjs.ConsumerInfo, start Start) (Rewinds, error) {
	var all Rewinds
	for _, c := range consumers {
		rewind, err := Prepare(ctx, api, c, start)
		if err != nil {
			return nil, err
		}
		all = append(all, rewind)
	}
	return all, nil
}

// Sum describes the rewinds as that of one consumer. Each partition reads every message,
// so the count is that of the one which goes back over the most.
func (all Rewinds) Sum(consumer string) Rewind {
	sum := Rewind{Stream: all[0].Stream, Consumer: consumer}
	for _, r := range all {
		if r.Messages > 0 && (sum.From == 0 || r.From < sum.From) {
			sum.From = r.From
		}
		sum.Messages = max(sum.Messages, r.Messages)
	}
	return sum
}

// Apply rewinds each consumer that has something to go back over.
func (all Rewinds) Apply(ctx context.Context, api link.API) error {
	for i, r := range all {
		if r.Messages == 0 {
			continue
		}
		err := r.Apply(ctx, api)
		if err != nil && i > 0 {
			return fmt.Errorf("only %d of %d partitions were rewound, so replay again: %w", i, len(all), err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
