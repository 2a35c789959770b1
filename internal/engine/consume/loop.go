package consume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

// watchInterval is how often a loop reads its consumer's limits and lag.
const watchInterval = 5 * time.Second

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
// waits for the server. The caller's supervisor runs [Loop.Watch] and [Loop.Rebind],
// which do wait, and passes what it learns to the intake as news.
type Loop struct {
	Options
	pool    *pool
	puller  *puller
	binding atomic.Pointer[Binding]

	news     chan news     // to the intake
	faults   chan error    // to the supervisor
	doubts   chan struct{} // to the supervisor, which then looks at the consumer
	rechecks chan struct{} // to the supervisor, which then binds again

	intake        *intake // nil before Start
	stopObserving func()
	halted        context.Context
	halt          context.CancelFunc
	closing       chan struct{}
}

// news is what the supervisor has learnt of the consumer.
type news struct {
	// binding is nil to suspend the pulling.
	binding *Binding
	// bound says that the binding comes from Bind, which has read the stream too.
	// Only that resumes the pulling and releases parked acks.
	bound bool
	doubt uint64
}

// NewLoop takes the steps of a start that can fail. Nothing is pulled before [Loop.Start].
func NewLoop(ctx context.Context, o Options, b *Binding) (*Loop, error) {
	l := &Loop{
		Options: o, pool: newPool(o.Concurrency, hosting(o.Handle), newAcks(o.API.Conn)),
		news: make(chan news), faults: make(chan error, 1),
		doubts: make(chan struct{}, 1), rechecks: make(chan struct{}, 1), closing: make(chan struct{}),
	}
	l.binding.Store(b)
	err := l.confineAcks(ctx)
	if err != nil {
		return nil, err
	}
	l.puller, err = newPuller(o.API, o.Concurrency+maxAhead)
	if err != nil {
		return nil, err
	}
	l.halted, l.halt = context.WithCancel(context.Background())
	return l, nil
}

// confineAcks keeps the loop's acks from reaching a consumer of the same name in
// another domain, and fails if that cannot be done.
func (l *Loop) confineAcks(ctx context.Context) error {
	consumer := l.Binding().Consumer
	route, err := l.API.AckRoute(ctx, consumer.Stream, consumer.Name)
	if err != nil {
		return err
	}
	l.pool.acks.aim(route)
	return nil
}

// Start pulls until running ends.
func (l *Loop) Start(running context.Context) {
	l.stopObserving = l.API.Observe(l.observe)
	l.intake = newIntake(l)
	go l.intake.run(running)
}

// Recheck has the loop bind again, because the infrastructure may no longer fit.
func (l *Loop) Recheck() { graceful.Nudge(l.rechecks) }

// Keeps reports whether the loop holds a message and keeps it alive.
func (l *Loop) Keeps(sequence uint64, storedAt time.Time) bool {
	return l.pool.keeps(sequence, storedAt)
}

// Binding returns the stream and consumer as they were last seen.
func (l *Loop) Binding() *Binding { return l.binding.Load() }

// Watch follows the consumer until there is a fault, and then suspends the pulling.
// It returns nil when ctx ends.
func (l *Loop) Watch(ctx context.Context) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var fault error
	for fault == nil {
		select {
		case <-ctx.Done():
			return nil
		case fault = <-l.faults:
		case <-l.rechecks:
			fault = l.recheck(ctx)
		case <-l.doubts:
			fault = l.look(ctx, false)
		case <-ticker.C:
			fault = l.look(ctx, true)
		}
	}
	l.tell(ctx, news{})
	return fault
}

// Rebind proves the stream and consumer again after a fault, and resumes the pulling.
func (l *Loop) Rebind(ctx context.Context) error {
	if len(l.faults) > 0 {
		l.Log.Debug("another fault preceded the rebind", "error", <-l.faults)
	}
	return l.bind(ctx)
}

func (l *Loop) bind(ctx context.Context) error {
	doubt := l.pool.acks.doubt()
	b, err := l.Bind(ctx)
	if err != nil {
		return err
	}
	err = l.confineAcks(ctx)
	if err != nil {
		return err
	}
	l.tell(ctx, news{binding: b, bound: true, doubt: doubt})
	return nil
}

func (l *Loop) recheck(ctx context.Context) (fault error) {
	err := l.bind(ctx)
	if err == nil || l.Tolerates(err) {
		return nil
	}
	return err
}

// look reads the consumer, and the age of its backlog if it is to be thorough.
func (l *Loop) look(ctx context.Context, thorough bool) (fault error) {
	old := l.Binding()
	// A slow answer must not delay the healing that a fault asks for.
	quick, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	info, err := l.API.Consumer(quick, old.Consumer.Stream, old.Consumer.Name)
	switch {
	case link.IsNotFound(err):
		l.pool.acks.park()
		return err
	case errors.Is(err, link.ErrDenied):
		return err
	case err != nil:
		return nil
	case !info.Created.Equal(old.Consumer.Created):
		l.pool.acks.park()
		return errors.New("the consumer was recreated")
	}
	fresh := &Binding{Stream: old.Stream, Consumer: info, oldest: old.oldest}
	if thorough {
		fresh.oldest = 0
		l.measureAge(ctx, fresh)
	}
	l.tell(ctx, news{binding: fresh})
	if slices.Equal(natsconfig.Filters(info.Config), natsconfig.Filters(old.Consumer.Config)) {
		return nil
	}
	// Another replica, or the consumer's owner, has written over the filters.
	return l.recheck(ctx)
}

func (l *Loop) tell(ctx context.Context, n news) {
	select {
	case l.news <- n:
	case <-ctx.Done():
	}
}

// observe picks, from the errors of the connection, those that concern this consumer.
func (l *Loop) observe(err error) {
	info := l.Binding().Consumer
	denied, isDenial := errors.AsType[*link.DeniedError](err)
	deniesUs := isDenial && !denied.Subscribe && strings.Contains(denied.Subject+".", "."+info.Stream+"."+info.Name+".")
	if deniesUs || errors.Is(err, link.ErrDisconnected) {
		l.fail(err)
	}
}

func (l *Loop) fail(err error) {
	if errors.Is(err, link.ErrDisconnected) || errors.Is(err, errGone) {
		l.pool.acks.park()
	}
	select {
	case l.faults <- err:
	default:
	}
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
