package provision

import (
	"context"
	"strconv"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// stampFilters notes in the metadata of next what other replicas need to know of a
// change to its filters.
func (w *consumerWriter) stampFilters(ctx context.Context, live natsjs.ConsumerConfig, next *natsjs.ConsumerConfig) error {
	before, after := natsconfig.Filters(live), natsconfig.Filters(*next)
	next.Metadata = natsconfig.WithoutServerKeys(next.Metadata)
	if live.FilterSubject != "" && len(next.FilterSubjects) > 0 {
		next.Metadata[diff.SingleFilterKey] = "true"
	}
	if !covers(after, before) {
		next.Metadata[wire.PrunedAt] = wire.Time(time.Now())
	}
	if !covers(before, after) {
		info, err := w.api.Stream(ctx, w.stream.Name())
		if err != nil {
			return err
		}
		next.Metadata[wire.WidenedAt] = strconv.FormatUint(info.State.FirstSeq, 10)
	}
	return nil
}

// rewindIfStranded sends a workqueue's consumer back to the start, if it has already
// passed over a message that only its new filters match. Rewinding delivers again
// whatever is in flight, so it is done only then. Where it fails, or the server is too
// old for it, the service later finds those messages and dead-letters them.
func (w *consumerWriter) rewindIfStranded(ctx context.Context, before, after []string) {
	canRewind := w.config.Retention == natsjs.WorkQueuePolicy && !natsconfig.Version(w.before.ServerMinor).Below(14)
	if !canRewind || covers(before, after) {
		return
	}
	stranded := w.hasPassedOver(ctx, subject.SetOf(before...), after)
	if stranded {
		_ = w.api.Call(ctx, "CONSUMER.RESET."+w.path(), map[string]int{"seq": 1}, nil)
	}
}

func (w *consumerWriter) hasPassedOver(ctx context.Context, before subject.Set, after []string) bool {
	info, err := w.api.Consumer(ctx, w.stream.Name(), w.subscription.Consumer.Name())
	if err != nil {
		return false
	}
	for _, filter := range before.Uncovered(after) {
		for sequence := uint64(0); ; {
			m, _ := w.api.Get(ctx, w.stream.Name(), link.Query{Sequence: sequence + 1, Next: filter})
			if m == nil || m.Sequence > info.Delivered.Stream {
				break
			}
			if !before.Covers(m.Subject) {
				return true
			}
			sequence = m.Sequence
		}
	}
	return false
}
