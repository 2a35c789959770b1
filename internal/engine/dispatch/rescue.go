package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	sweepInterval = 10 * time.Second
	// deniedSweepInterval is longer, since the server logs each denial.
	deniedSweepInterval = 5 * time.Minute
	// sweepGrace lets the server remove what was acked a moment ago, and lets a
	// replica that has just widened a filter rewind the consumer.
	sweepGrace = time.Second
)

var (
	errExhausted  = errors.New(letter.NeverSettled + ": the process died, or the handler outlasted its keep-alive")
	errLeftBehind = fmt.Errorf("left behind the consumer: stranded when its filter was widened, handled but not removed by the server, or %w", errExhausted)
)

// Rescuer dead-letters the messages that the server will not deliver again and
// that nobody has settled.
type Rescuer struct {
	*Dispatcher
	API     link.API
	Binding func() *consume.Binding
	// Keeps reports whether this replica is still at work on a message.
	Keeps func(sequence uint64, storedAt time.Time) bool

	mu      sync.Mutex // one rescue at a time, so the two ways do not both report one
	swept   uint64     // no message up to here is left behind
	sweptOf *natsjs.ConsumerInfo
	// passedOver says that a rescue has left a message for a later sweep.
	passedOver bool
}

// Run listens for max-deliveries advisories and sweeps, until ctx ends.
func (r *Rescuer) Run(ctx context.Context) {
	info := r.Binding().Consumer
	sub, err := r.API.Listen(link.Interest{
		Subject: wire.MaxDeliveries + info.Stream + "." + info.Name, Queue: info.Name, Optional: true,
		Handler: func(msg *nats.Msg) { r.onAdvisory(ctx, msg) },
	})
	if err == nil {
		defer func() {
			sub.Close()
			r.mu.Lock() // waits for a rescue that is under way
			defer r.mu.Unlock()
		}()
	}
	for {
		interval := sweepInterval
		err := r.sweep(ctx)
		if errors.Is(err, link.ErrDenied) { // The binder has warned of it.
			interval = deniedSweepInterval
		} else if err != nil && ctx.Err() == nil {
			r.Log.Debug("the sweep for abandoned messages failed; it will be repeated", "error", err)
		}
		if !backoff.Sleep(ctx, interval) {
			return
		}
	}
}

func (r *Rescuer) onAdvisory(ctx context.Context, msg *nats.Msg) {
	var advisory struct {
		Sequence   uint64 `json:"stream_seq"`
		Deliveries int    `json:"deliveries"`
		Domain     string `json:"domain"`
	}
	err := json.Unmarshal(msg.Data, &advisory)
	if err != nil || advisory.Sequence == 0 {
		return
	}
	domain := r.API.DomainName()
	if domain != "" && domain != advisory.Domain {
		return // It crossed a leaf link, and is about another stream of the same name.
	}
	// Only a workqueue is swept, so on other streams this is the only chance.
	delay := backoff.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
	for {
		_, err := r.rescue(ctx, link.Query{Sequence: advisory.Sequence}, advisory.Sequence, Result{Attempt: advisory.Deliveries, Err: errExhausted})
		if err == nil || ctx.Err() != nil {
			return
		}
		if !link.IsTransient(err) {
			r.Log.Error("a message used up its attempts and could not be dead-lettered", "sequence", advisory.Sequence, "error", err)
			return
		}
		delay.Wait(ctx)
	}
}

// sweep relies on a workqueue removing what is acked: whatever is still stored
// behind the consumer will never be delivered. An election can lose the removal of a
// message that was acked. The server would make up for that within minutes, but it removes
// stranded messages then too, so a needless letter is the price of not waiting.
func (r *Rescuer) sweep(ctx context.Context) error {
	b := r.Binding()
	if b.Stream.Config.Retention != natsjs.WorkQueuePolicy {
		return nil
	}
	floor, err := r.floor(ctx, b)
	if err != nil || floor <= r.swept {
		return err
	}
	suspect, err := r.holdsUpTo(ctx, b, floor)
	if !suspect {
		return err
	}
	// Only what is still behind the same consumer a moment later is left behind.
	before := r.sweptOf
	backoff.Sleep(ctx, sweepGrace)
	later, err := r.floor(ctx, b)
	if err != nil || r.sweptOf != before {
		return err
	}
	floor = min(floor, later)
	suspect, err = r.holdsUpTo(ctx, b, floor)
	if !suspect {
		return err
	}
	for _, filter := range natsconfig.Filters(before.Config) {
		err = r.rescueAll(ctx, filter, floor, Result{Attempt: max(before.Config.MaxDeliver, 0), Err: errLeftBehind})
		if err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.passedOver {
		r.swept = floor
	}
	r.passedOver = false
	return nil
}

// rescueAll dead-letters the unswept messages up to floor that the filter matches.
func (r *Rescuer) rescueAll(ctx context.Context, filter string, floor uint64, result Result) error {
	for seen := r.swept; ; {
		sequence, err := r.rescue(ctx, link.Query{Sequence: seen + 1, Next: filter}, floor, result)
		if err != nil || sequence == 0 {
			return err
		}
		seen = sequence
	}
}

// holdsUpTo reports whether the stream has a message at or before floor that it
// should have removed. It asks the server, as a migration changes the retention
// under a running loop, and then handled messages are stored too.
func (r *Rescuer) holdsUpTo(ctx context.Context, b *consume.Binding, floor uint64) (bool, error) {
	stream, err := r.API.Stream(ctx, b.Consumer.Stream)
	if err != nil {
		return false, err
	}
	return stream.Config.Retention == natsjs.WorkQueuePolicy && !migrate.IsHeld(stream.Config) &&
		stream.State.Msgs > 0 && stream.State.FirstSeq <= floor, nil
}

// floor returns the sequence up to which the consumer is done with everything.
// If the consumer or its filters are new, the sweep starts over.
func (r *Rescuer) floor(ctx context.Context, b *consume.Binding) (uint64, error) {
	info, err := r.API.Consumer(ctx, b.Consumer.Stream, b.Consumer.Name)
	if err != nil {
		return 0, err
	}
	old := r.sweptOf
	if old == nil || !old.Created.Equal(info.Created) || info.Delivered.Stream < r.swept ||
		!slices.Equal(natsconfig.Filters(old.Config), natsconfig.Filters(info.Config)) {
		r.swept, r.sweptOf = 0, info
	}
	if info.NumAckPending == 0 { // some versions leave the ack floor behind an exhausted message
		return info.Delivered.Stream, nil
	}
	return info.AckFloor.Stream, nil
}

// rescue dead-letters the message that q finds, unless it lies past limit, and
// returns its sequence or 0.
func (r *Rescuer) rescue(ctx context.Context, q link.Query, limit uint64, result Result) (uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.Binding()
	m, err := r.API.Get(ctx, b.Consumer.Stream, q)
	if err != nil || m == nil || m.Sequence > limit {
		return 0, err
	}
	switch {
	case r.givenUp.has(m.Sequence, m.Time):
		return m.Sequence, nil
	case b.Stream.Config.Retention == natsjs.WorkQueuePolicy && r.Keeps(m.Sequence, m.Time):
		// The server gave up on it while it could not hear our keep-alives. The
		// handler's ack will still remove it, and failing that a later sweep.
		r.passedOver = true
		return m.Sequence, nil
	case r.answered.has(m.Sequence, m.Time):
		return m.Sequence, r.remove(ctx, b, m) // only its ack was lost
	}
	result.Subject, result.Header, result.Outcome = m.Subject, m.Header, DeadLettered
	route, routed := r.routes.Find(m.Subject)
	if routed {
		result.Pattern = route.Pattern
	}
	l := r.letter(b, *m, result)
	err = r.offer(ctx, l)
	if errors.Is(err, errNotTaken) {
		r.givenUp.add(m.Sequence, m.Time)
		r.report(result)
		return m.Sequence, nil
	}
	if err != nil {
		err = r.DeadLetters.Insist(ctx, l)
	}
	if err != nil {
		return 0, err
	}
	r.report(result)
	return m.Sequence, r.remove(ctx, b, m)
}

// remove settles a message by a late ack, which needs no right to delete. On a log
// that lets the trimming pass it.
func (r *Rescuer) remove(ctx context.Context, b *consume.Binding, m *link.Stored) error {
	// The DLQ may have kept us waiting while the stream was recreated.
	again, err := r.API.Get(ctx, b.Consumer.Stream, link.Query{Sequence: m.Sequence})
	if err != nil || again == nil || !again.Time.Equal(m.Time) {
		return err
	}
	return r.API.Settle(ctx, b.Consumer.Stream, b.Consumer.Name, m.Sequence, string(consume.Ack))
}
