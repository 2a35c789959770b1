package consume

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/link"
)

// Options describe a [Loop].
type Options struct {
	API         link.API
	Concurrency int
	// Attempts is the limit that Handle enforces where the server has none.
	Attempts int
	// KeepAlive is the time between progress acks. It is capped at, and by
	// default is, a third of the consumer's ack_wait.
	KeepAlive time.Duration
	// MaxKeepAlive is how long a running handler's message is kept alive.
	MaxKeepAlive time.Duration
	Gates        gate.Set
	// Bind makes or checks the stream and consumer, after each fault.
	Bind func(context.Context) (*Binding, error)
	// Tolerates reports whether the loop may go on consuming although Bind, asked
	// without a fault, has failed with this error.
	Tolerates func(error) bool
	// Handle runs on a worker.
	Handle func(*Delivery) Settlement
	// Recovered is called once the consumer has been seen to work after a rebind.
	Recovered func()
	// Paused is told why the server has the consumer paused, and nil when it has not.
	Paused func(error)
	// Warn is told what slows the loop down, and nil when that is over.
	Warn func(error)
	Log  *slog.Logger
}

// Loop is the source of messages for a durable consumer.
//
// Two goroutines share its work, besides the workers. The intake pulls, and never
// waits for the server. The caller's supervisor runs the watcher, which does wait.
type Loop struct {
	*watcher
	pool   *pool
	puller *puller

	intake        *intake // nil before Start
	stopObserving func()
	halted        context.Context
	halt          context.CancelFunc
	closing       chan struct{}
}

// NewLoop takes the steps of a start that can fail. Nothing is pulled before [Loop.Start].
func NewLoop(ctx context.Context, o Options, b *Binding) (*Loop, error) {
	w, err := newWatcher(ctx, o, b)
	if err != nil {
		return nil, err
	}
	l := &Loop{watcher: w, pool: newPool(o.Concurrency, hosting(o.Handle), w.acks), closing: make(chan struct{})}
	l.puller, err = newPuller(o.API, o.Concurrency+maxAhead)
	if err != nil {
		return nil, err
	}
	l.halted, l.halt = context.WithCancel(context.Background())
	return l, nil
}

// Start pulls until running ends.
func (l *Loop) Start(running context.Context) {
	l.stopObserving = l.API.Observe(l.observe)
	l.intake = newIntake(l)
	go l.intake.run(running)
}

// Keeps reports whether the loop holds a message and keeps it alive.
func (l *Loop) Keeps(sequence uint64, storedAt time.Time) bool {
	return l.pool.keeps(sequence, storedAt)
}

// Drain returns once the pulling has ended and every fetched message is settled.
func (l *Loop) Drain(context.Context) {
	if l.intake != nil {
		<-l.intake.done
	}
}

// Halt hands back the messages that have not started, and reports whether any
// message was still in hand.
func (l *Loop) Halt() bool {
	l.halt()
	return l.pool.close()
}

// Close hands back the messages whose handlers have not returned, and waits until
// the server has processed the acks.
func (l *Loop) Close(ctx context.Context) error {
	if l.intake == nil {
		l.puller.unsubscribe()
		return nil
	}
	defer l.stopObserving()
	close(l.closing)
	<-l.intake.done
	stuck := l.pool.disown(handBack)
	if stuck == 0 {
		l.pool.workers.Wait()
	}
	return l.intake.confirmAcks(ctx)
}

func pauseOf(consumer *natsjs.ConsumerInfo) error {
	until := consumer.Config.PauseUntil
	if !consumer.Paused || until == nil {
		return nil
	}
	return fmt.Errorf("%w until %s", gate.ErrPaused, until.Format(time.RFC3339))
}
