package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/internal/vitals"
)

const (
	// causeSkipped is that of a warning that an added handler has no backfill, and
	// causeBackfill that of one that its backfill cannot go on.
	causeSkipped  = "skipped"
	causeBackfill = "backfill"
)

var errBackfillOver = errors.New("the backfill is over")

// backfill gives a handler that was added to a subscription the messages from before.
// It pulls them from a consumer of their own, which the replicas share, and the
// subscription runs them as guests.
type backfill struct {
	provision.Backfill
	site
	subscription *subscription
	entrance     *consume.Entrance
	warn         func(text string)

	// left is how many messages the consumer has yet to settle, as last seen.
	left atomic.Uint64
	// done says that all is handled. The consumer is deleted a little later.
	done atomic.Bool
}

// openBackfills finds the subscription's backfills. They run once it begins.
func (w *workload) openBackfills(ctx context.Context, s *subscription, d *dispatch.Dispatcher) error {
	skipped := w.infrastructure.obstacleTo(s.Stream, s.Consumer.Name())
	if skipped != "" {
		text := "a handler was added, and " + skipped + "; to have them, rewind the subscription with jetbind replay"
		w.log.Warn(text, "subscription", s.Name)
		w.warnings.set(w.originOf(s.Subscription), causeSkipped, text)
	}
	entrance, hasEntrance := w.entrances.find(s.Stream, s.Consumer.Name()).(*consume.Entrance)
	if !hasEntrance || !s.MayBackfill() {
		return nil
	}
	own, _ := w.infrastructure.lastSnapshot().Consumer(s.Stream, s.Consumer.Name())
	found, err := provision.Backfills(ctx, w.api, &own.ConsumerInfo, s.Subjects())
	for _, one := range found {
		b := &backfill{
			Backfill: one, site: w.site, subscription: s, entrance: entrance,
			warn: func(text string) { w.warnings.set(w.originOf(s.Subscription), causeBackfill, text) },
		}
		b.left.Store(one.NumPending)
		s.backfills = append(s.backfills, b)
		d.Obsolete = s.leftToBackfill
	}
	return err
}

// leftToBackfill says why a delivery of the subscription's own consumer needs no
// handling, or returns "".
func (s *subscription) leftToBackfill(_ context.Context, d *consume.Delivery) string {
	for _, b := range s.backfills {
		// The time tells the sequences of a recreated stream from the old ones.
		isEarlier := d.Sequence <= b.Before && d.StoredAt.Before(b.Created)
		if !b.done.Load() && isEarlier && b.Adds(d.Subject) {
			return "it was stored before its handler was added, so consumer " + b.ConsumerInfo.Name + " delivers it"
		}
	}
	return ""
}

// isBackfilling reports whether the subscription of that name has a backfill under way.
func (c *connection) isBackfilling(name string) bool {
	w := c.work.Load()
	return w != nil && slices.ContainsFunc(w.opened(), func(s *subscription) bool {
		return s.Name == name && slices.ContainsFunc(s.backfills, func(b *backfill) bool { return !b.done.Load() })
	})
}

// run returns when the backfill is over, or its subscription has stopped.
func (b *backfill) run() {
	s := b.subscription
	b.log.Info("a handler was added, and gets the stored messages",
		"subscription", s.Name, "subjects", natsconfig.Filters(b.Config), "up_to_sequence", b.End)
	running, stop := context.WithCancel(s.running)
	defer stop()
	watched := graceful.Go(func() {
		defer stop()
		b.awaitDeletion(running)
	})
	b.consume(running)
	<-watched
	b.warn("")
}

// consume takes the same steps as any subscription's source, until running ends.
func (b *backfill) consume(running context.Context) {
	loop := b.newLoop(running)
	if loop == nil {
		return
	}
	deadline := b.subscription.handlers
	loop.Start(running)
	supervise(running, loop, b.noteFault, b.api.AwaitConnection)
	graceful.Wait(deadline, graceful.Go(func() { loop.Drain(deadline) }))
	loop.Halt()
	_ = loop.Close(deadline) // An ack that is lost is a redelivery.
}

// newLoop keeps trying, and returns nil if running ends first.
func (b *backfill) newLoop(running context.Context) *consume.Loop {
	s := b.subscription
	options := consume.Options{
		API: b.api, Gates: s.gates, Log: b.log, Handle: b.handle, Bind: b.bind,
		Concurrency: s.Policy.Concurrency, Attempts: s.Policy.Attempts, KeepAlive: s.Policy.KeepAlive,
		MaxKeepAlive: math.MaxInt64, // The subscription's own loop applies the limit.
		Recovered:    func() { b.warn("") },
		Tolerates:    func(error) bool { return false }, Paused: func(error) {}, Warn: func(error) {},
	}
	delay := backoff.Backoff{Min: shortestRebindDelay, Max: longestRebindDelay}
	for {
		var loop *consume.Loop
		binding, err := b.bind(running)
		if err == nil {
			loop, err = consume.NewLoop(running, options, binding)
		}
		b.noteFault(err)
		if err == nil || !delay.Wait(running) {
			return loop
		}
	}
}

func (b *backfill) handle(d *consume.Delivery) consume.Settlement {
	switch {
	case !b.Reads(d.Subject): // A later backfill has taken over the consumer's name.
		return d.Nak(longestRebindDelay)
	case d.Sequence > b.End || !b.Adds(d.Subject):
		return consume.Ack
	}
	return b.entrance.Pass(d)
}

// bind fails with errBackfillOver once another replica has deleted the consumer.
func (b *backfill) bind(ctx context.Context) (*consume.Binding, error) {
	consumer, err := b.api.Consumer(ctx, b.Stream, b.ConsumerInfo.Name)
	if link.IsNotFound(err) || err == nil && !consumer.Created.Equal(b.Created) {
		return nil, errBackfillOver
	}
	if err != nil {
		return nil, err
	}
	stream, err := b.api.Stream(ctx, b.Stream)
	return &consume.Binding{Stream: stream, Consumer: consumer}, err
}

// noteFault warns only of a denial. Other faults pass, or end the backfill, or show in
// the subscription's own condition.
func (b *backfill) noteFault(fault error) {
	if errors.Is(fault, link.ErrDenied) {
		b.warn(fmt.Sprintf("an added handler cannot catch up through consumer %s/%s: %v", b.Stream, b.ConsumerInfo.Name, fault))
	}
}

// awaitDeletion follows the backfill until some replica has deleted it, or ctx ends.
func (b *backfill) awaitDeletion(ctx context.Context) {
	delay := backoff.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for delay.Wait(ctx) {
		err := b.deleteIfDone(ctx)
		if errors.Is(err, errBackfillOver) {
			b.finish()
			return
		}
		b.noteFault(err)
	}
}

func (b *backfill) deleteIfDone(ctx context.Context) error {
	binding, err := b.bind(ctx)
	if err != nil {
		return err
	}
	consumer := binding.Consumer
	if !b.done.Load() {
		b.left.Store(unsettled(consumer))
		own, err := b.api.Consumer(ctx, b.Stream, b.subscription.Consumer.Name())
		if err != nil || !hasPassed(consumer, b.End) || !hasPassed(own, b.Before) {
			return err
		}
		b.finish()
	}
	// A replica that is slow to boot may still be about to widen the filters. If it found
	// no backfill, it would make another.
	if consumer.TimeStamp.Sub(consumer.Created) < consumer.Config.AckWait {
		return nil
	}
	err = b.api.Call(ctx, "CONSUMER.DELETE."+b.Stream+"."+consumer.Name, nil, nil)
	if err != nil {
		return err
	}
	return errBackfillOver
}

func (b *backfill) finish() {
	b.left.Store(0)
	wasDone := b.done.Swap(true)
	if !wasDone {
		b.log.Info("the added handler has caught up", "subscription", b.subscription.Name, "subjects", natsconfig.Filters(b.Config))
	}
}

func unsettled(c *natsjs.ConsumerInfo) uint64 { return c.NumPending + uint64(c.NumAckPending) }

// hasPassed reports whether a consumer has nothing left to do up to a sequence that was
// stored a while ago.
func hasPassed(c *natsjs.ConsumerInfo, sequence uint64) bool {
	return unsettled(c) == 0 || vitals.Settled(c) >= sequence
}
