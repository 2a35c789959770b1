package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
)

const orderedBatch = 512

// movingStarts would mean a later message if they were asked for again.
var movingStarts = []natsjs.DeliverPolicy{natsjs.DeliverNewPolicy, natsjs.DeliverLastPolicy, natsjs.DeliverLastPerSubjectPolicy}

var errGap = errors.New("a message was lost on its way from the server")

// Ordered reads a stream in sequence, through an ephemeral consumer that it
// replaces, at the next message, whenever it cannot be sure to have missed none.
type Ordered struct {
	API link.API
	// Config is the first consumer's. Its name is a prefix.
	Config natsjs.ConsumerConfig
	// Tidy lets the loop delete its consumers; otherwise they expire.
	Tidy bool
	// Bind makes or checks the stream, after each fault.
	Bind func(context.Context) (*natsjs.StreamInfo, error)
	// Handle returns when the message is done with, or the loop is stopping.
	Handle func(*Delivery)
	// Report is as in [Options].
	Report func(error)
	// CaughtUp is called once, when all that was stored before the first Open is done with.
	CaughtUp func()

	binding *Binding
	// passed and passedAt are of the last message that is not to be delivered.
	pinned   bool
	passed   uint64
	passedAt time.Time
	// opened is the server's time at the first Open, and began ours at the last Handle.
	opened, began time.Time

	caughtUp bool

	inHand  atomic.Pointer[Delivery]
	pending atomic.Uint64
}

// Open creates a consumer at the loop's position in stream.
func (o *Ordered) Open(ctx context.Context, stream *natsjs.StreamInfo) error {
	config := o.Config
	config.Name += nuid.Next()
	config.ReplayPolicy = natsjs.ReplayInstantPolicy // see pace
	renumbered := o.pinned && o.isRenumbered(stream)
	if renumbered {
		config.DeliverPolicy, config.OptStartSeq = natsjs.DeliverByStartTimePolicy, 0
		config.OptStartTime = new(o.passedAt.Add(time.Nanosecond))
	} else if o.pinned {
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = natsjs.DeliverByStartSequencePolicy, o.passed+1, nil
	}
	endpoint := "CONSUMER.CREATE." + stream.Config.Name + "." + config.Name
	if config.FilterSubject != "" {
		endpoint += "." + config.FilterSubject
	}
	var info natsjs.ConsumerInfo
	request := map[string]any{"stream_name": stream.Config.Name, "config": config}
	if err := o.API.Call(ctx, endpoint, request, &info); err != nil {
		return fmt.Errorf("create an ordered consumer on %s: %w", stream.Config.Name, err)
	}
	o.binding = &Binding{Stream: stream, Consumer: &info}
	o.pending.Store(info.NumPending)
	if o.opened.IsZero() {
		o.opened = info.Created
	}
	o.catchUp(info.NumPending == 0)
	if renumbered {
		o.passed = info.Delivered.Stream
	} else if slices.Contains(movingStarts, config.DeliverPolicy) {
		o.pinned, o.passed, o.passedAt = true, info.Delivered.Stream, info.Created
	}
	return nil
}

// isRenumbered reports whether the stream's sequences may have started over. A
// cluster keeps the creation time of a memory stream that a restart has emptied.
func (o *Ordered) isRenumbered(stream *natsjs.StreamInfo) bool {
	state := stream.State
	return !stream.Created.Equal(o.binding.Stream.Created) || state.LastSeq < o.passed ||
		state.Msgs > 0 && state.FirstSeq <= o.passed && state.FirstTime.After(o.passedAt)
}

// Run consumes until ctx ends. [Ordered.Open] must have succeeded.
func (o *Ordered) Run(ctx context.Context) {
	delay := backoff.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		began := time.Now()
		fault := o.read(ctx)
		o.Discard(ctx)
		if time.Since(began) > 2*delay.Max {
			delay.Reset()
		}
		for fault != nil && ctx.Err() == nil {
			o.Report(fault)
			delay.Wait(ctx)
			_ = o.API.AwaitConnection(ctx) // Bind meets the same error
			var stream *natsjs.StreamInfo
			if stream, fault = o.Bind(ctx); fault == nil {
				fault = o.Open(ctx, stream)
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// read follows the current consumer until there is a fault or ctx ends.
func (o *Ordered) read(ctx context.Context) error {
	p, err := newPuller(o.API, orderedBatch)
	if err != nil {
		return err
	}
	defer p.unsubscribe()
	p.aim(o.binding.Consumer)
	defer stayPresent(o.API, o.binding.Stream, o.binding.Consumer)()
	ticker := time.NewTicker(maxTick)
	defer ticker.Stop()
	for delivered, reported := uint64(0), false; err == nil && ctx.Err() == nil; {
		if p.requested() == 0 {
			p.pull(orderedBatch)
		}
		var d *Delivery
		select {
		case <-ctx.Done():
		case <-ticker.C:
			err = p.tick()
		case msg := <-p.inbox:
			d, err = p.receive(msg)
		}
		if !reported && p.answered && err == nil {
			reported = true
			o.Report(nil)
		}
		if d == nil {
			// What was still to come may have been deleted meanwhile.
			o.catchUp(p.dry)
			continue
		}
		if delivered++; d.consumerSequence != delivered {
			return errGap
		}
		if d.Sequence <= o.passed { // the consumer is on a replica that was behind
			continue
		}
		o.catchUp(d.StoredAt.After(o.opened))
		o.pace(ctx, d)
		d.Binding = o.binding
		o.pending.Store(d.backlog)
		d.touched = now()
		o.inHand.Store(d)
		o.Handle(d)
		o.inHand.Store(nil)
		o.pinned, o.passed, o.passedAt = true, d.Sequence, d.StoredAt
		o.catchUp(d.backlog == 0 && ctx.Err() == nil)
	}
	return err
}

func (o *Ordered) catchUp(done bool) {
	if done && !o.caughtUp {
		o.caughtUp = true
		o.CaughtUp()
	}
}

// pace keeps the original gaps between the messages that were stored before the
// start. A server that does so answers no pull meanwhile, as if it were dead.
func (o *Ordered) pace(ctx context.Context, d *Delivery) {
	if o.Config.ReplayPolicy != natsjs.ReplayOriginalPolicy || d.StoredAt.After(o.opened) {
		return
	}
	if !o.began.IsZero() {
		backoff.Sleep(ctx, d.StoredAt.Sub(o.passedAt)-time.Since(o.began))
	}
	o.began = time.Now()
}

// Discard deletes the current consumer, if the loop may. [Ordered.Run] does so itself.
func (o *Ordered) Discard(ctx context.Context) {
	if info := o.binding.Consumer; o.Tidy {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelGrace)
		defer cancel()
		_ = o.API.Call(ctx, "CONSUMER.DELETE."+info.Stream+"."+info.Name, nil, nil) // it expires anyway
	}
}
