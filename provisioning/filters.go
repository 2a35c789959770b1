package provisioning

import (
	"context"
	"strconv"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// singleFilterKey is in the metadata of a consumer that had filter_subject until
// Auto had to give it several filters.
const singleFilterKey = "jetbind-had-one-filter"

// refilter gives an existing consumer other filters, in the field that it was
// created with wherever that can hold them. A NestJS service writes its own field
// over the config that it finds, and the server refuses a config with both.
func refilter(c *natsjs.ConsumerConfig, filters []string) {
	hadList := len(c.FilterSubjects) > 0 && c.Metadata[singleFilterKey] == ""
	natsconfig.SetFilters(c, filters)
	if hadList {
		c.FilterSubject, c.FilterSubjects = "", filters
	}
}

// stampFilters notes in the metadata of next what others need to know of a change
// to its filters.
func (a *applier) stampFilters(ctx context.Context, stream string, live natsjs.ConsumerConfig, next *natsjs.ConsumerConfig) error {
	before, after := natsconfig.Filters(live), natsconfig.Filters(*next)
	next.Metadata = natsconfig.WithoutServerKeys(next.Metadata)
	if live.FilterSubject != "" && len(next.FilterSubjects) > 0 {
		next.Metadata[singleFilterKey] = "true"
	}
	if len(subject.SetOf(after...).Uncovered(before)) > 0 {
		next.Metadata[wire.PrunedAt] = wire.Time(time.Now())
	}
	if len(subject.SetOf(before...).Uncovered(after)) > 0 {
		info, err := a.api.Stream(ctx, stream)
		if err != nil {
			return err
		}
		next.Metadata[wire.WidenedAt] = strconv.FormatUint(info.State.FirstSeq, 10)
	}
	return nil
}

// strands reports whether the consumer has already passed over a message that
// only its new filters match. Rewinding delivers again whatever is in flight,
// so it is done only then.
func (a *applier) strands(ctx context.Context, s Stream, before, after []string) bool {
	info, err := a.api.Consumer(ctx, s.Name(), s.Consumer.Name())
	if err != nil {
		return false
	}
	old := subject.SetOf(before...)
	for _, filter := range old.Uncovered(after) {
		for sequence := uint64(0); ; {
			m, _ := a.api.Get(ctx, s.Name(), link.Query{Sequence: sequence + 1, Next: filter})
			if m == nil || m.Sequence > info.Delivered.Stream {
				break
			}
			if !old.Covers(m.Subject) {
				return true
			}
			sequence = m.Sequence
		}
	}
	return false
}
