package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// width is how many streams, and how many consumers of each, are read at once.
const width = 8

// Read takes one reading. Of the JetStream API it needs STREAM.INFO and
// CONSUMER.LIST, and STREAM.NAMES unless the streams are named. With
// STREAM.MSG.GET it also finds the age of each consumer's oldest waiting message.
func Read(ctx context.Context, nc *nats.Conn, opts Options) (Report, error) {
	l, err := link.Acquire(nc)
	if err != nil {
		return Report{}, err
	}
	defer l.Release()
	r := reader{Options: opts, api: link.API{Link: l, Domain: opts.Domain}, earlierLag: lags(opts.Earlier)}
	began := time.Now()
	names, err := r.names(ctx)
	if err != nil {
		return Report{}, err
	}
	streams, err := gather(ctx, names, r.stream)
	if err != nil {
		return Report{}, err
	}
	streams = slices.DeleteFunc(streams, func(s Stream) bool { return s.Name == "" })
	return Report{Time: began, Streams: streams}, nil
}

type reader struct {
	Options
	api        link.API
	earlierLag map[consumerKey]uint64
}

type consumerKey struct{ stream, name string }

func lags(report Report) map[consumerKey]uint64 {
	lag := map[consumerKey]uint64{}
	for _, s := range report.Streams {
		for _, c := range s.Consumers {
			lag[consumerKey{s.Name, c.Name}] = c.Lag
		}
	}
	return lag
}

// names does without STREAM.LIST, which leaves out a stream that does not answer.
func (r reader) names(ctx context.Context) ([]string, error) {
	names := r.Streams
	for _, name := range names {
		if err := wire.ValidateName(name); err != nil {
			return nil, fmt.Errorf("%q is not the name of a stream: %w", name, err)
		}
	}
	if len(names) == 0 {
		var err error
		if names, err = r.api.StreamsFor(ctx, ""); err != nil {
			return nil, fmt.Errorf("list the streams: %w", err)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

// stream returns the zero Stream for one that was deleted since it was listed.
func (r reader) stream(ctx context.Context, name string) (Stream, error) {
	s, err := r.answeringStream(ctx, name)
	switch {
	case err == nil, link.IsNotFound(err) && len(r.Streams) == 0:
		return s, nil
	case link.IsTransient(err) && !errors.Is(err, link.ErrDisconnected):
		return Stream{Name: name, Fault: err.Error(), Consumers: []Consumer{}}, nil
	}
	return Stream{}, fmt.Errorf("read stream %s: %w", name, err)
}

func (r reader) answeringStream(ctx context.Context, name string) (Stream, error) {
	info, err := r.api.Stream(ctx, name)
	if err != nil {
		return Stream{}, err
	}
	s := newStream(info)
	var infos []*natsjs.ConsumerInfo
	if info.State.Consumers > 0 {
		infos, err = r.api.Consumers(ctx, name)
	}
	if err == nil {
		s.Unclaimed, err = r.unclaimed(ctx, info, infos)
	}
	if err == nil {
		s.Consumers, err = gather(ctx, infos, r.consumer)
	}
	if err != nil {
		return Stream{}, err
	}
	slices.SortFunc(s.Consumers, func(a, b Consumer) int { return cmp.Compare(a.Name, b.Name) })
	return s, nil
}

func (r reader) unclaimed(ctx context.Context, stream *natsjs.StreamInfo, consumers []*natsjs.ConsumerInfo) (string, error) {
	if stream.Config.Retention != natsjs.WorkQueuePolicy || stream.State.Msgs == 0 ||
		stream.TimeStamp.Sub(stream.State.FirstTime) < cmp.Or(r.Patience, defaultPatience) {
		return "", nil
	}
	m, err := r.api.Get(ctx, stream.Config.Name, link.Query{Sequence: stream.State.FirstSeq})
	if errors.Is(err, link.ErrDenied) {
		return "", nil
	}
	// What keeps schedules is meant for no consumer.
	if err != nil || m == nil || strings.Contains(m.Subject, "._sch.") || strings.Contains(m.Subject, "._cron.") || m.Header["Nats-Schedule"] != nil ||
		slices.ContainsFunc(consumers, func(c *natsjs.ConsumerInfo) bool { return subject.SetOf(link.Filters(c.Config)...).Covers(m.Subject) }) {
		return "", err
	}
	return m.Subject, nil
}

func (r reader) consumer(ctx context.Context, info *natsjs.ConsumerInfo) (Consumer, error) {
	oldest, err := r.oldestWaiting(ctx, info)
	earlier, seen := r.earlierLag[consumerKey{info.Stream, info.Name}]
	state := judge(info, oldest, r.Patience, seen && info.NumPending > earlier)
	return Consumer{
		Name: info.Name, State: state, OldestWaiting: oldest,
		Lag: info.NumPending, InFlight: info.NumAckPending, Redelivered: info.NumRedelivered,
	}, err
}

func (r reader) oldestWaiting(ctx context.Context, info *natsjs.ConsumerInfo) (oldest time.Duration, err error) {
	if info.NumPending == 0 {
		return 0, nil
	}
	switch first, err := r.api.FirstAfter(ctx, info, info.Delivered.Stream); {
	case errors.Is(err, link.ErrDenied):
		return 0, nil
	case err != nil:
		return 0, err
	case !first.IsZero():
		oldest = info.TimeStamp.Sub(first)
	}
	// It may have been handled meanwhile, and 0 would say that the age is unknown.
	return max(oldest, time.Nanosecond), nil
}

// gather calls read for each item, several at once, and keeps their order.
func gather[In, Out any](ctx context.Context, items []In, read func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(width)
	for i, item := range items {
		group.Go(func() (err error) {
			results[i], err = read(ctx, item)
			return err
		})
	}
	return results, group.Wait()
}
