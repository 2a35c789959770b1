package consume

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

// watchInterval is how often a loop reads its consumer's limits and lag.
const watchInterval = 5 * time.Second

var errRecreated = errors.New("the consumer was recreated")

// watcher is the half of a durable consumer's source that its supervisor runs. It
// binds, follows the consumer, and passes what it learns as news to the half that pulls.
type watcher struct {
	Options
	acks    *acks
	binding atomic.Pointer[Binding]

	news     chan news     // to the half that pulls
	faults   chan error    // to the supervisor
	doubts   chan struct{} // to the supervisor, which then looks at the consumer
	rechecks chan struct{} // to the supervisor, which then binds again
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

func newWatcher(ctx context.Context, o Options, b *Binding) (*watcher, error) {
	w := &watcher{
		Options: o, acks: newAcks(o.API.Conn),
		news: make(chan news), faults: make(chan error, 1),
		doubts: make(chan struct{}, 1), rechecks: make(chan struct{}, 1),
	}
	w.binding.Store(b)
	return w, w.confineAcks(ctx)
}

// confineAcks keeps the acks from reaching a consumer of the same name in
// another domain, and fails if that cannot be done.
func (w *watcher) confineAcks(ctx context.Context) error {
	consumer := w.Binding().Consumer
	route, err := w.API.AckRoute(ctx, consumer.Stream, consumer.Name)
	if err != nil {
		return err
	}
	w.acks.aim(route)
	return nil
}

// Recheck has the source bind again, because the infrastructure may no longer fit.
func (w *watcher) Recheck() { graceful.Nudge(w.rechecks) }

// Binding returns the stream and consumer as they were last seen.
func (w *watcher) Binding() *Binding { return w.binding.Load() }

// Watch follows the consumer until there is a fault, and then suspends the pulling.
// It returns nil when ctx ends.
func (w *watcher) Watch(ctx context.Context) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var fault error
	for fault == nil {
		select {
		case <-ctx.Done():
			return nil
		case fault = <-w.faults:
		case <-w.rechecks:
			fault = w.recheck(ctx)
		case <-w.doubts:
			fault = w.look(ctx, false)
		case <-ticker.C:
			fault = w.look(ctx, true)
		}
	}
	w.tell(ctx, news{})
	return fault
}

// Rebind proves the stream and consumer again after a fault, and resumes the pulling.
func (w *watcher) Rebind(ctx context.Context) error {
	if len(w.faults) > 0 {
		w.Log.Debug("another fault preceded the rebind", "error", <-w.faults)
	}
	return w.bind(ctx)
}

func (w *watcher) bind(ctx context.Context) error {
	doubt := w.acks.doubt()
	b, err := w.Bind(ctx)
	if err != nil {
		return err
	}
	err = w.confineAcks(ctx)
	if err != nil {
		return err
	}
	w.tell(ctx, news{binding: b, bound: true, doubt: doubt})
	return nil
}

func (w *watcher) recheck(ctx context.Context) (fault error) {
	err := w.bind(ctx)
	if err == nil || w.Tolerates(err) {
		return nil
	}
	return err
}

// look reads the consumer, and the age of its backlog if it is to be thorough.
func (w *watcher) look(ctx context.Context, thorough bool) (fault error) {
	old := w.Binding()
	// A slow answer must not delay the healing that a fault asks for.
	quick, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	info, err := w.API.Consumer(quick, old.Consumer.Stream, old.Consumer.Name)
	switch {
	case link.IsNotFound(err):
		w.acks.park()
		return err
	case errors.Is(err, link.ErrDenied):
		return err
	case err != nil:
		return nil
	case !info.Created.Equal(old.Consumer.Created):
		w.acks.park()
		return errRecreated
	}
	fresh := &Binding{Stream: old.Stream, Consumer: info, oldest: old.oldest}
	if thorough {
		fresh.oldest = 0
		w.measureAge(ctx, fresh)
	}
	w.tell(ctx, news{binding: fresh})
	if slices.Equal(natsconfig.Filters(info.Config), natsconfig.Filters(old.Consumer.Config)) {
		return nil
	}
	// Another replica, or the consumer's owner, has written over the filters.
	return w.recheck(ctx)
}

func (w *watcher) tell(ctx context.Context, n news) {
	select {
	case w.news <- n:
	case <-ctx.Done():
	}
}

// observe picks, from the errors of the connection, those that concern this consumer.
func (w *watcher) observe(err error) {
	info := w.Binding().Consumer
	denied, isDenial := errors.AsType[*link.DeniedError](err)
	deniesUs := isDenial && !denied.Subscribe && strings.Contains(denied.Subject+".", "."+info.Stream+"."+info.Name+".")
	if deniesUs || errors.Is(err, link.ErrDisconnected) {
		w.fail(err)
	}
}

func (w *watcher) fail(err error) {
	if errors.Is(err, link.ErrDisconnected) || errors.Is(err, errGone) {
		w.acks.park()
	}
	select {
	case w.faults <- err:
	default:
	}
}
