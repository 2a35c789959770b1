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
	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
)

// width is how many streams are read at once.
const width = 8

// Read takes one reading. Of the JetStream API it needs STREAM.INFO and
// CONSUMER.LIST, and STREAM.NAMES unless the streams are named. Without
// STREAM.MSG.GET it cannot tell how long a message has waited, and says so.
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
		err := wire.ValidateName(name)
		if err != nil {
			return nil, fmt.Errorf("%q is not the name of a stream: %w", name, err)
		}
	}
	if len(names) == 0 {
		var err error
		names, err = r.api.StreamsFor(ctx, "")
		if err != nil {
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
	found, err := vitals.Examine(ctx, r.api, vitals.Options{
		Stream: name, Survey: true, Patience: r.Patience, Unread: strings.HasSuffix(name, "_dlq-stream"),
	})
	if err == nil {
		err = link.RequireLeader(found.Stream)
	}
	if err != nil {
		return Stream{}, err
	}
	s := newStream(found)
	orders := r.orders(ctx, name, found.Consumers)
	for _, c := range found.Consumers {
		earlier, seen := r.earlierLag[consumerKey{name, c.Name}]
		service, subscription := subscriptionOf(c.ConsumerInfo)
		s.Consumers = append(s.Consumers, Consumer{
			Service: service, Subscription: subscription, Gates: gatesOf(c.ConsumerInfo),
			Name: c.Name, State: judge(c, r.Patience, seen && c.NumPending > earlier), OldestWaiting: c.OldestWaiting,
			Lag: c.NumPending, InFlight: c.NumAckPending, Redelivered: c.NumRedelivered, Order: orders[c.Name],
		})
	}
	for _, missing := range found.Missing {
		s.Consumers = append(s.Consumers, Consumer{Name: missing, State: Unavailable})
	}
	slices.SortFunc(s.Consumers, func(a, b Consumer) int { return cmp.Compare(a.Name, b.Name) })
	return s, nil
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
	err := group.Wait()
	return results, err
}
