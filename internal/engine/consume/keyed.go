package consume

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/roster"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
)

// The pause between looks at a consumer whose pin another replica still holds doubles
// from the shortest to the longest.
const (
	shortestPinWait = 10 * time.Millisecond
	longestPinWait  = 500 * time.Millisecond
)

var errSettingsChanged = errors.New("settings of the consumer that the order relies on have changed")

// KeyFunc returns a message's key. known is false for one that no handler takes.
type KeyFunc func(*Delivery) (key string, known bool, err error)

// KeyedOptions describe a [Keyed] source, together with the [Options] of a loop.
type KeyedOptions struct {
	// Partition is the consumer's, from 0, out of Partitions.
	Partition, Partitions int
	Seat                  *roster.Seat
	Crew                  *Crew
	Key                   KeyFunc
	// Handle runs on a worker. Its context is made from Handlers, and also ends when
	// the replica may have lost its right to the message.
	Handle   func(context.Context, *Delivery) Settlement
	Handlers context.Context
	// Standing is told why the replica does not work on the partition, and "" when it does.
	Standing func(reason string)
	// HeldUp is told what keeps messages from starting, and "" when that is over.
	HeldUp func(reason string)
}

// Keyed is the source of messages for a durable consumer that keeps order per key.
// Package order explains how.
//
// Like a [Loop] it has a watcher, and a goroutine that pulls. That one stands by until
// the roster gives it the partition, and then serves one term after another.
type Keyed struct {
	*watcher
	keyed KeyedOptions
	// firstFilters are those that the consumer had when the source was made.
	firstFilters subject.Set

	wake          chan struct{}
	done          chan struct{} // nil before Start
	closing       context.Context
	close         context.CancelFunc
	stopObserving func()
	halted        atomic.Bool
	current       atomic.Pointer[term]

	// The rest belongs to the goroutine that pulls.
	running  context.Context
	bound    bool // no fault has come since the last bind
	unproven bool // it was rebound, and has not yet called Recovered
	warned   bool // it has warned of missing replies
	proof    replyProof
	standing string
	stopErr  error // why the last term was not handed over
}

// NewKeyed takes the steps of a start that can fail. Nothing is pulled before [Keyed.Start].
func NewKeyed(ctx context.Context, o Options, keyed KeyedOptions, b *Binding) (*Keyed, error) {
	w, err := newWatcher(ctx, o, b)
	if err != nil {
		return nil, err
	}
	k := &Keyed{watcher: w, keyed: keyed, wake: make(chan struct{}, 1), bound: true}
	k.firstFilters = subject.SetOf(natsconfig.Filters(b.Consumer.Config)...)
	k.closing, k.close = context.WithCancel(context.Background())
	return k, nil
}

// Start takes part in the work until running ends.
func (k *Keyed) Start(running context.Context) {
	k.stopObserving = k.API.Observe(k.observe)
	k.running, k.done = running, make(chan struct{})
	k.Paused(pauseOf(k.Binding().Consumer))
	k.isWanted()
	go func() {
		defer close(k.done)
		defer k.Gates.Watch(k.wake)()
		for running.Err() == nil {
			survey := k.awaitTurn()
			if survey != nil {
				k.serveTerm(survey)
			}
		}
		k.keyed.Seat.SetAble(false)
	}()
}

// isWanted tells the roster whether the replica could work on the partition, and
// reports whether it should.
func (k *Keyed) isWanted() bool {
	able := k.bound && k.running.Err() == nil && !k.Gates.Pass(0).Shut
	k.keyed.Seat.SetAble(able)
	owner := k.keyed.Seat.Owner()
	switch {
	case owner.Self:
	case owner.Name != "":
		k.stand("replica " + owner.Name + " works on it")
	case k.keyed.Seat.IsWaiting():
		k.stand("it has no handler for the next message, and waits for a newer replica")
	}
	return able && owner.Self
}

func (k *Keyed) stand(reason string) {
	if reason != k.standing {
		k.standing = reason
		k.keyed.Standing(reason)
	}
}

// awaitTurn returns the consumer as it is once this replica may pull from it. It
// returns nil after a fault, and when the source stops.
func (k *Keyed) awaitTurn() *natsjs.ConsumerInfo {
	pause := shortestPinWait
	for k.running.Err() == nil {
		var lookAgain <-chan time.Time
		if k.isWanted() {
			survey, err := k.survey(k.running)
			switch {
			case err != nil:
				k.suspendOn(err)
				return nil
			case pinOf(survey) == "":
				return survey
			}
			k.stand("another replica holds its pin")
			lookAgain = time.After(pause)
			pause = min(2*pause, longestPinWait)
		}
		k.prove() // There is no pull whose answer could prove more than the bind has.
		select {
		case <-k.running.Done():
		case <-k.wake:
		case <-lookAgain:
		case <-k.keyed.Seat.Changed():
			pause = shortestPinWait
		case n := <-k.news:
			k.hear(n)
		}
	}
	return nil
}

// survey reads the consumer, and fails if it is no longer the one that was bound.
func (k *Keyed) survey(ctx context.Context) (*natsjs.ConsumerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, link.AckTimeout)
	defer cancel()
	bound := k.Binding().Consumer
	info, err := k.API.Consumer(ctx, bound.Stream, bound.Name)
	switch {
	case err != nil:
		return nil, err
	case !info.Created.Equal(bound.Created):
		return nil, errRecreated
	case !givesSameOrder(info.Config, bound.Config):
		return nil, errSettingsChanged
	}
	return info, nil
}

// givesSameOrder compares the settings that a term relies on.
func givesSameOrder(a, b natsjs.ConsumerConfig) bool {
	return ackWait(a) == ackWait(b) && a.MaxDeliver == b.MaxDeliver && a.MaxAckPending == b.MaxAckPending &&
		a.PriorityPolicy == b.PriorityPolicy && a.PinnedTTL == b.PinnedTTL && slices.Equal(a.PriorityGroups, b.PriorityGroups)
}

// IsPinned reports whether some replica held the consumer's pin.
func (b *Binding) IsPinned() bool { return pinOf(b.Consumer) != "" }

func pinOf(consumer *natsjs.ConsumerInfo) string {
	if len(consumer.PriorityGroups) == 0 {
		return ""
	}
	return consumer.PriorityGroups[0].PinnedClientID
}

func (k *Keyed) suspendOn(fault error) {
	k.bound = false
	k.fail(fault)
}

func (k *Keyed) prove() {
	if k.unproven && k.bound {
		k.unproven = false
		k.Recovered()
	}
}

// hear takes news of the consumer, and reports whether that is still the same one.
func (k *Keyed) hear(n news) (same bool) {
	old := k.Binding().Consumer
	switch {
	case n.binding == nil:
		k.bound = false
		return true
	case n.bound:
		k.acks.forgetParked() // They were of a term that has lapsed.
		k.acks.unpark(n.doubt)
		k.unproven = k.unproven || !k.bound
		k.bound = true
	case !k.bound:
		return true // The consumer was read before the fault, so the news proves nothing.
	case !givesSameOrder(n.binding.Consumer.Config, old.Config):
		k.suspendOn(errSettingsChanged)
		return true
	}
	k.binding.Store(n.binding)
	k.Paused(pauseOf(n.binding.Consumer))
	return n.binding.Consumer.Created.Equal(old.Created)
}

// Keeps is always false. The server gives up on no message of this consumer, so one
// that it has left behind is not held.
func (k *Keyed) Keeps(uint64, time.Time) bool { return false }

// Drain returns once the running handlers have finished, and the partition is handed over.
func (k *Keyed) Drain(context.Context) {
	if k.done != nil {
		<-k.done
	}
}

// Halt gives up on the running handlers, and reports whether there were any.
func (k *Keyed) Halt() bool {
	k.halted.Store(true)
	graceful.Nudge(k.wake)
	t := k.current.Load()
	return t != nil && t.out.Load() > 0
}

// Close hands the partition over, but for the messages whose handlers have not
// returned. The next replica gets those after ack_wait, and waits for them.
func (k *Keyed) Close(context.Context) error {
	k.close()
	if k.done == nil {
		return nil
	}
	defer k.stopObserving()
	if !graceful.Linger(k.done) {
		return nil // It is stuck in a key function.
	}
	return k.stopErr
}
