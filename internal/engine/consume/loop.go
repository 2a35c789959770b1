package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

// watchInterval is how often a loop reads its consumer's limits and lag.
const watchInterval = 5 * time.Second

// ErrPaused is reported while the server or a valve has the consumer paused.
var ErrPaused = errors.New("the consumer is paused")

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
	Valves       Valves
	// Bind makes or checks the stream and consumer, after each fault.
	Bind func(context.Context) (*Binding, error)
	// Tolerates reports whether the loop may go on consuming although Bind, asked
	// without a fault, has failed so.
	Tolerates func(error) bool
	// Handle runs on a worker. Its context ends at the deadline of [Loop.Stop].
	Handle func(context.Context, *Delivery) Settlement
	// Report is told nil when the loop consumes, and otherwise why it does not.
	Report func(error)
	// Warn is told what slows the loop down, and nil when that is over.
	Warn func(error)
	Log  *slog.Logger
}

// Loop consumes from one durable consumer until it is stopped.
//
// It has two goroutines besides its workers: the intake, which never waits for
// the server, and the supervisor, which binds and watches.
type Loop struct {
	Options
	pool    *pool
	puller  *puller
	binding atomic.Pointer[Binding]

	news     chan news     // to the intake
	faults   chan error    // to the supervisor
	doubts   chan struct{} // to the supervisor, which then looks at the consumer
	rechecks chan struct{} // to the supervisor, which then binds again

	running        context.Context // ends when Stop begins
	stopPulling    context.CancelFunc
	patience       context.Context // ends at the deadline of Stop
	losePatience   context.CancelFunc
	handlers       context.Context // ends after it, once no handler can start
	cancelHandlers context.CancelFunc
	supervisor     sync.WaitGroup
	done           chan error // from the intake; nil before Start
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

// New takes the steps of a start that can fail. It keeps the values of ctx, not
// its end. Nothing is pulled before [Loop.Start].
func New(ctx context.Context, o Options, b *Binding) (*Loop, error) {
	l := &Loop{
		Options: o, news: make(chan news), faults: make(chan error, 1),
		doubts: make(chan struct{}, 1), rechecks: make(chan struct{}, 1),
	}
	var err error
	l.puller, err = newPuller(o.API, o.Concurrency+maxAhead)
	if err != nil {
		return nil, err
	}
	l.pool = newPool(o.Concurrency, func(d *Delivery) Settlement { return o.Handle(l.handlers, d) }, newAcks(o.API.Conn))
	l.binding.Store(b)
	l.handlers, l.cancelHandlers = context.WithCancel(context.WithoutCancel(ctx))
	l.patience, l.losePatience = context.WithCancel(context.Background())
	l.running, l.stopPulling = context.WithCancel(context.WithoutCancel(ctx))
	return l, nil
}

// ConfineAcks keeps the loop's acks from a consumer of the same name in another
// domain, and fails if that cannot be done. Call it before [Loop.Start].
func (l *Loop) ConfineAcks(ctx context.Context) error {
	consumer := l.Binding().Consumer
	route, err := l.API.AckRoute(ctx, consumer.Stream, consumer.Name)
	if err == nil {
		l.pool.acks.aim(route)
	}
	return err
}

// Start begins to consume.
func (l *Loop) Start() {
	in := newIntake(l, l.Binding())
	l.Report(cmp.Or(in.shut, pauseOf(l.Binding())))
	l.done = make(chan error, 1)
	go func() { l.done <- in.run() }()
	l.supervisor.Go(func() { l.supervise(l.running) })
}

// Recheck has the loop bind again, because the infrastructure may no longer fit.
func (l *Loop) Recheck() { nudge(l.rechecks) }

// Keeps reports whether the loop holds a message and keeps it alive.
func (l *Loop) Keeps(sequence uint64, storedAt time.Time) bool {
	return l.pool.keeps(sequence, storedAt)
}

// attempts is how many a message gets, or below 1 if there is no limit.
func (l *Loop) attempts(b *Binding) int {
	if limit := b.Consumer.Config.MaxDeliver; limit > 0 {
		return limit
	}
	return l.Attempts
}

// Binding returns the stream and consumer as they were last seen.
func (l *Loop) Binding() *Binding { return l.binding.Load() }

// Stop ends the pulling, finishes what was fetched and confirms the acks. When
// ctx ends first, it cancels the handlers, hands back the rest and says so.
func (l *Loop) Stop(ctx context.Context) error {
	defer l.losePatience()
	defer context.AfterFunc(ctx, l.losePatience)()
	l.stopPulling()
	if l.done == nil {
		l.cancelHandlers()
		l.puller.unsubscribe()
		return nil
	}
	l.supervisor.Wait()
	return <-l.done
}

func (l *Loop) supervise(ctx context.Context) {
	defer l.API.Observe(l.observe)()
	delay := backoff.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		began := time.Now()
		fault := l.watch(ctx)
		if fault == nil || !l.tell(ctx, news{}) {
			return
		}
		if time.Since(began) > 2*delay.Max {
			delay.Reset()
		}
		var bound news
		for fault != nil {
			l.Report(fault)
			if !delay.Wait(ctx) {
				return
			}
			_ = l.API.AwaitConnection(ctx) // Bind meets the same error
			if len(l.faults) > 0 {
				l.Log.Debug("another fault preceded the rebind", "error", <-l.faults)
			}
			bound, fault = l.bind(ctx)
			if ctx.Err() != nil {
				return
			}
		}
		l.tell(ctx, bound)
	}
}

func (l *Loop) bind(ctx context.Context) (news, error) {
	doubt := l.pool.acks.doubt()
	b, err := l.Bind(ctx)
	if err == nil {
		err = l.ConfineAcks(ctx)
	}
	return news{binding: b, bound: true, doubt: doubt}, err
}

// watch follows the consumer until there is a fault. It returns nil when ctx ends.
func (l *Loop) watch(ctx context.Context) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		var fault error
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
		if fault != nil {
			return fault
		}
	}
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
	if !slices.Equal(natsconfig.Filters(info.Config), natsconfig.Filters(old.Consumer.Config)) {
		return l.recheck(ctx) // another replica, or the owner, has written over the filters
	}
	return nil
}

func (l *Loop) recheck(ctx context.Context) (fault error) {
	bound, err := l.bind(ctx)
	switch {
	case err == nil:
		l.tell(ctx, bound)
	case !l.Tolerates(err):
		return err
	}
	return nil
}

func (l *Loop) tell(ctx context.Context, n news) bool {
	select {
	case l.news <- n:
		return true
	case <-ctx.Done():
		return false
	}
}

func (l *Loop) observe(err error) {
	denied, isDenial := errors.AsType[*link.DeniedError](err)
	info := l.Binding().Consumer
	if errors.Is(err, link.ErrDisconnected) ||
		isDenial && strings.Contains(denied.Subject+".", "."+info.Stream+"."+info.Name+".") && !denied.Subscribe {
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

func pauseOf(b *Binding) error {
	if until := b.Consumer.Config.PauseUntil; b.Consumer.Paused && until != nil {
		return fmt.Errorf("%w until %s", ErrPaused, until.Format(time.RFC3339))
	}
	return nil
}
