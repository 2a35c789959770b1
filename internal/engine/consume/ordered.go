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
	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
)

const orderedBatch = 512

// movingStarts would mean a later message if they were asked for again.
var movingStarts = []natsjs.DeliverPolicy{natsjs.DeliverNewPolicy, natsjs.DeliverLastPolicy, natsjs.DeliverLastPerSubjectPolicy}

// createPatience is how long the tries to create a consumer wait, but for the last, which
// waits as long as any request so that a slow link gets through.
var createPatience = []time.Duration{time.Second, time.Second, 2 * time.Second}

var errGap = errors.New("a message was lost on its way from the server")

// Ordered is the source of messages that one replica handles in sequence. It reads
// through an ephemeral consumer. Whenever it cannot be sure to have missed no
// message, it replaces the consumer with one that starts at the next message.
type Ordered struct {
	API link.API
	// Config is the first consumer's. Its name is a prefix.
	Config natsjs.ConsumerConfig
	// Tidy lets the reader delete its consumers; otherwise they expire.
	Tidy  bool
	Gates gate.Set
	// Bind makes or checks the stream, after each fault.
	Bind func(context.Context) (*natsjs.StreamInfo, error)
	// Handle and Recovered are as in [Options].
	Handle    func(*Delivery) Settlement
	Recovered func()
	// CaughtUp is called once, when all that was stored before the first Open is done with.
	CaughtUp func()

	binding *Binding
	// Once placed is set, passed and passedAt are the sequence and time of the last
	// message that is not to be delivered again.
	placed   bool
	passed   uint64
	passedAt time.Time
	// doubtful says that the sequences may have started over since that message.
	doubtful bool
	opened   time.Time // the server's time at the first Open
	began    time.Time // our time when the last message began
	caughtUp bool

	undeleted atomic.Pointer[natsjs.ConsumerInfo]
	inHand    atomic.Pointer[Delivery]
	pending   atomic.Uint64
	position  atomic.Uint64
	unsettled atomic.Value // the result of the latest handleInPlace
}

// Open creates a consumer at the reader's position in stream.
func (o *Ordered) Open(ctx context.Context, stream *natsjs.StreamInfo) error {
	config := o.Config
	config.ReplayPolicy = natsjs.ReplayInstantPolicy // keepOriginalGap does the pacing.
	replaced := o.placed && !stream.Created.Equal(o.binding.Stream.Created)
	o.doubtful = o.doubtful || o.placed && o.seemsRenumbered(stream.State)
	if replaced || o.doubtful {
		config.DeliverPolicy, config.OptStartSeq = natsjs.DeliverByStartTimePolicy, 0
		config.OptStartTime = new(o.passedAt.Add(time.Nanosecond))
	} else if o.placed {
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = natsjs.DeliverByStartSequencePolicy, o.passed+1, nil
	}
	info, err := createEphemeral(ctx, o.API, stream.Config.Name, config)
	if err != nil {
		return fmt.Errorf("create an ordered consumer on %s: %w", stream.Config.Name, err)
	}
	o.binding = &Binding{Stream: stream, Consumer: info}
	o.undeleted.Store(info)
	o.pending.Store(info.NumPending)
	o.position.Store(info.Delivered.Stream)
	if o.opened.IsZero() {
		o.opened = info.Created
	}
	o.catchUp(info.NumPending == 0)
	if replaced {
		o.passed = info.Delivered.Stream
	} else if slices.Contains(movingStarts, config.DeliverPolicy) {
		o.placed, o.passed, o.passedAt = true, info.Delivered.Stream, info.Created
	}
	return nil
}

// createEphemeral takes the config's name for a prefix. A cluster may place the consumer on
// a server that has died, and then never answers. So a try that goes unanswered is soon
// followed by another under a new name, which is placed anew. What it leaves expires.
func createEphemeral(ctx context.Context, api link.API, stream string, config natsjs.ConsumerConfig) (info *natsjs.ConsumerInfo, err error) {
	for _, patience := range createPatience {
		try, cancel := context.WithTimeout(ctx, patience)
		info, err = createUnderNewName(try, api, stream, config)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return info, err
		}
	}
	return createUnderNewName(ctx, api, stream, config)
}

func createUnderNewName(ctx context.Context, api link.API, stream string, config natsjs.ConsumerConfig) (*natsjs.ConsumerInfo, error) {
	config.Name += nuid.Next()
	endpoint := "CONSUMER.CREATE." + stream + "." + config.Name
	if config.FilterSubject != "" {
		endpoint += "." + config.FilterSubject
	}
	var info natsjs.ConsumerInfo
	err := api.Call(ctx, endpoint, map[string]any{"stream_name": stream, "config": config}, &info)
	return &info, err
}

// seemsRenumbered reports whether the sequences of a stream with the same creation time may
// have started over. A cluster keeps the creation time of a memory stream that a restart has
// emptied. But a server that has not yet caught up after an election looks just the same.
func (o *Ordered) seemsRenumbered(state natsjs.StreamState) bool {
	reusesSequences := state.Msgs > 0 && state.FirstSeq <= o.passed && state.FirstTime.After(o.passedAt)
	return state.LastSeq < o.passed || reusesSequences
}

// isNew tells the next message from a repeat, which a consumer on a server that was behind
// may deliver. While the sequences are in doubt, the times decide.
func (o *Ordered) isNew(d *Delivery) bool {
	return d.Sequence > o.passed || o.doubtful && d.StoredAt.After(o.passedAt)
}

// Start has nothing to do, since [Ordered.Watch] does the reading.
func (o *Ordered) Start(context.Context) {}

// Watch handles the messages of the current consumer until there is a fault or ctx
// ends. [Ordered.Open] must have succeeded.
func (o *Ordered) Watch(ctx context.Context) error {
	defer o.deleteConsumer()
	p, err := newPuller(o.API, orderedBatch)
	if err != nil {
		return err
	}
	defer p.unsubscribe()
	p.aim(o.binding.Consumer)
	defer stayPresent(o.API, o.binding.Stream, o.binding.Consumer)()
	ticker := time.NewTicker(maxTick)
	defer ticker.Stop()

	var delivered uint64
	proven := false
	for ctx.Err() == nil {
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
		if err != nil {
			return err
		}
		if !proven && p.answered {
			proven = true
			o.Recovered()
		}
		if d == nil {
			o.catchUp(p.dry) // What was still to come may have been deleted meanwhile.
			continue
		}
		delivered++
		if d.consumerSequence != delivered {
			return errGap
		}
		if o.isNew(d) {
			o.take(ctx, d)
		}
	}
	return nil
}

// Rebind proves the stream again after a fault, and makes a new consumer.
func (o *Ordered) Rebind(ctx context.Context) error {
	stream, err := o.Bind(ctx)
	if err != nil {
		return err
	}
	return o.Open(ctx, stream)
}

// take handles the next message, and moves the reader's position past it.
func (o *Ordered) take(ctx context.Context, d *Delivery) {
	o.catchUp(d.StoredAt.After(o.opened))
	o.keepOriginalGap(ctx, d)
	d.Binding, d.touched = o.binding, now()
	o.pending.Store(d.backlog)
	o.inHand.Store(d)
	unsettled := handleInPlace(ctx, d, o.Gates, o.Handle)
	o.unsettled.Store(unsettled)
	o.inHand.Store(nil)
	o.placed, o.passed, o.passedAt = true, d.Sequence, d.StoredAt
	o.doubtful = false
	o.position.Store(d.Sequence)
	o.catchUp(d.backlog == 0 && ctx.Err() == nil)
}

func (o *Ordered) catchUp(done bool) {
	if done && !o.caughtUp {
		o.caughtUp = true
		o.CaughtUp()
	}
}

// keepOriginalGap replays the messages that were stored before the start at their
// original pace. The server could do that, but answers no pull meanwhile, as if it
// were dead.
func (o *Ordered) keepOriginalGap(ctx context.Context, d *Delivery) {
	if o.Config.ReplayPolicy != natsjs.ReplayOriginalPolicy || d.StoredAt.After(o.opened) {
		return
	}
	if !o.began.IsZero() {
		backoff.Sleep(ctx, d.StoredAt.Sub(o.passedAt)-time.Since(o.began))
	}
	o.began = time.Now()
}

// Drain has nothing to wait for, since [Ordered.Watch] returns with no message in hand.
func (o *Ordered) Drain(context.Context) {}

// Halt reports whether a message is still in hand. The stream keeps it for the next start.
func (o *Ordered) Halt() bool { return o.inHand.Load() != nil }

// Close gives a dead letter that was still being tried a moment to end. It then
// deletes the current consumer, if [Ordered.Watch] has not.
func (o *Ordered) Close(context.Context) error {
	unsettled, _ := o.unsettled.Load().(inPlace)
	if unsettled != nil {
		select {
		case <-unsettled:
		case <-time.After(graceful.Grace):
		}
	}
	o.deleteConsumer()
	return nil
}

func (o *Ordered) deleteConsumer() {
	info := o.undeleted.Swap(nil)
	if info == nil || !o.Tidy {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), graceful.Grace)
	defer cancel()
	_ = o.API.Call(ctx, "CONSUMER.DELETE."+info.Stream+"."+info.Name, nil, nil) // It expires anyway.
}
