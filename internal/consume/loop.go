package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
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
	// Handle runs on a worker. Its context ends at the deadline of [Loop.Stop].
	Handle func(context.Context, *Delivery) Settlement
	// Report is told nil when the loop consumes, and otherwise why it does not.
	Report func(error)
	Log    *slog.Logger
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

	bound  chan *Binding // to the intake; nil suspends the pulling
	faults chan error    // to the supervisor
	doubts chan struct{} // to the supervisor, which then looks at the consumer

	stopping       <-chan struct{}
	stopPulling    context.CancelFunc
	patience       context.Context // ends at the deadline of Stop
	losePatience   context.CancelFunc
	handlers       context.Context // ends after it, once no handler can start
	cancelHandlers context.CancelFunc
	supervisor     sync.WaitGroup
	done           chan error // from the intake
}

// Start begins to consume from b. It keeps the values of ctx, not its end.
func Start(ctx context.Context, o Options, b *Binding) (*Loop, error) {
	l := &Loop{Options: o, bound: make(chan *Binding), faults: make(chan error, 1), doubts: make(chan struct{}, 1), done: make(chan error, 1)}
	var err error
	if l.puller, err = newPuller(o.API, o.Concurrency+maxAhead); err != nil {
		return nil, err
	}
	l.pool = newPool(o.Concurrency, func(d *Delivery) Settlement { return o.Handle(l.handlers, d) }, newAcks(o.API.Conn))
	l.binding.Store(b)
	l.handlers, l.cancelHandlers = context.WithCancel(context.WithoutCancel(ctx))
	l.patience, l.losePatience = context.WithCancel(context.Background())
	pulling, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.stopping, l.stopPulling = pulling.Done(), stop
	in := newIntake(l, b)
	l.Report(cmp.Or(in.shut, pauseOf(b)))
	go func() { l.done <- in.run() }()
	l.supervisor.Go(func() { l.supervise(pulling) })
	return l, nil
}

// Binding returns the stream and consumer as they were last seen.
func (l *Loop) Binding() *Binding { return l.binding.Load() }

// Stop ends the pulling, finishes what was fetched and confirms the acks. When
// ctx ends first, it cancels the handlers, hands back the rest and says so.
func (l *Loop) Stop(ctx context.Context) error {
	defer l.losePatience()
	defer context.AfterFunc(ctx, l.losePatience)()
	l.stopPulling()
	l.supervisor.Wait()
	return <-l.done
}

func (l *Loop) supervise(ctx context.Context) {
	defer l.API.Observe(l.observe)()
	delay := backoff.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		began := time.Now()
		fault := l.watch(ctx)
		if fault == nil || !l.hand(ctx, nil) {
			return
		}
		if time.Since(began) > 2*delay.Max {
			delay.Reset()
		}
		var b *Binding
		for fault != nil {
			l.Report(fault)
			if !delay.Wait(ctx) {
				return
			}
			_ = l.API.AwaitConnection(ctx) // Bind meets the same error
			if len(l.faults) > 0 {
				l.Log.Debug("another fault preceded the rebind", "error", <-l.faults)
			}
			if b, fault = l.Bind(ctx); ctx.Err() != nil {
				return
			}
		}
		l.hand(ctx, b)
	}
}

// watch follows the consumer until there is a fault. It returns nil when ctx ends.
func (l *Loop) watch(ctx context.Context) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		doubting := false
		select {
		case <-ctx.Done():
			return nil
		case fault := <-l.faults:
			return fault
		case <-l.doubts:
			doubting = true
		case <-ticker.C:
		}
		old := l.Binding()
		// A slow answer must not delay the healing that a fault asks for.
		quick, cancel := context.WithTimeout(ctx, time.Second)
		info, err := l.API.Consumer(quick, old.Consumer.Stream, old.Consumer.Name)
		cancel()
		switch {
		case link.IsNotFound(err):
			l.pool.acks.park()
			return err
		case errors.Is(err, link.ErrDenied):
			return err
		case err != nil:
			continue
		case !info.Created.Equal(old.Consumer.Created):
			l.pool.acks.park()
			return errors.New("the consumer was recreated")
		case doubting:
			continue
		}
		fresh := &Binding{Stream: old.Stream, Consumer: info}
		if !reflect.DeepEqual(link.Filters(info.Config), link.Filters(old.Consumer.Config)) {
			// Another replica may have written over our filters. If they
			// cannot be mended, what they still let in is worth consuming.
			if mended, err := l.Bind(ctx); err == nil {
				fresh = mended
			}
		}
		l.measureAge(ctx, fresh)
		l.hand(ctx, fresh)
	}
}

func (l *Loop) hand(ctx context.Context, b *Binding) bool {
	select {
	case l.bound <- b:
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
