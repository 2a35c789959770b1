package consume

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// A guest waits this long for a paused loop before it is turned away, since
	// another replica's may be running.
	shortestPatience = 2 * time.Second
	// The longer the line, the longer the wait, so that at most 100 are turned away a second.
	patiencePerGuest = 10 * time.Millisecond
)

// visit is the stay of a guest: a delivery that runs in one loop's pool, although
// the consumer of another loop has delivered it. That other delivery is its carrier.
// The carrier's loop keeps the message alive, and tells the server what became of it.
type visit struct {
	carrier *Delivery
	// started is called whenever the guest's handler is, and does its work only once.
	started func()
	// isAwaited says that the host's stop waits for the carrier's loop, so the guest may
	// still enter then.
	isAwaited bool
	settled   chan Settlement
}

// end passes on the guest's settlement. The first one stands.
func (v *visit) end(s Settlement) {
	select {
	case v.settled <- s:
	default:
	}
}

// IsGuest reports whether the delivery came through an [Entrance], as the retry of a dead
// letter or from a backfill. Its Sequence then says nothing of where the consumer is.
func (d *Delivery) IsGuest() bool { return d.visit != nil }

// Entrance lets other consumers' messages into a loop, as guests. They pass its gates and
// share its workers, like the messages of its own consumer. The zero value is not
// ready to use; see [NewEntrance].
type Entrance struct {
	// opened is closed once loop and lobby are set.
	opened chan struct{}
	loop   *Loop
	// lobby has a place for each guest that is in the pool and has not started. It is
	// small, so that a long line of guests neither outlasts a pause nor delays a stop.
	lobby chan struct{}

	// turn is held by the first guest in line.
	turn    chan struct{}
	waiting atomic.Int64
}

// NewEntrance returns an entrance at which guests wait until [Entrance.Open].
func NewEntrance() *Entrance {
	return &Entrance{opened: make(chan struct{}), turn: make(chan struct{}, 1)}
}

// Open leads the entrance to its loop. It is called once.
func (e *Entrance) Open(l *Loop) {
	e.loop = l
	e.lobby = make(chan struct{}, l.Concurrency)
	close(e.opened)
}

// Host has the loop handle the retry that carrier holds, and returns what is to become
// of it. It is called on the carrier's worker, whose place it gives up meanwhile.
//
// It reports false if the handler was not called, because the loop has been paused
// for a while or running has ended.
func (e *Entrance) Host(running context.Context, carrier *Delivery, retry wire.Retry) (Settlement, bool) {
	carrier.Yield()
	admitted := e.awaitPlace(running, carrier)
	if !admitted {
		return "", false
	}
	v := &visit{carrier: carrier, started: sync.OnceFunc(func() { <-e.lobby }), settled: make(chan Settlement, 1)}
	defer v.started()
	admitted = e.loop.pool.admitGuest(&Delivery{
		Msg:     &nats.Msg{Subject: retry.Subject, Header: retry.Header, Data: carrier.Data},
		Binding: e.loop.Binding(), Attempt: retry.Spent + carrier.Attempt, Alone: carrier.Alone,
		Sequence: retry.Sequence, StoredAt: retry.StoredAt, visit: v,
	})
	if !admitted {
		return "", false
	}
	return <-v.settled, true
}

// Pass is [Entrance.Host] for a message of the loop's own stream, and an open entrance.
// The carrier's loop must have the same gates, and must drain before this one halts.
// The carrier keeps its worker's place until the guest starts, which limits the pulling.
func (e *Entrance) Pass(carrier *Delivery) Settlement {
	v := &visit{carrier: carrier, started: sync.OnceFunc(carrier.Yield), isAwaited: true, settled: make(chan Settlement, 1)}
	admitted := e.loop.pool.admitGuest(&Delivery{
		Msg: carrier.Msg, Binding: e.loop.Binding(), Attempt: carrier.Attempt, Alone: carrier.Alone,
		Sequence: carrier.Sequence, StoredAt: carrier.StoredAt, visit: v,
	})
	if !admitted {
		return handBack
	}
	return <-v.settled
}

// awaitPlace reports whether the guest has got a place in the lobby and passed the gates.
func (e *Entrance) awaitPlace(running context.Context, carrier *Delivery) bool {
	ahead := e.waiting.Add(1)
	defer e.waiting.Add(-1)
	patient, cancel := context.WithTimeout(running, max(shortestPatience, time.Duration(ahead)*patiencePerGuest))
	defer cancel()
	if e.isClosed() {
		carrier.stopIsolating() // Or the retries of other subscriptions would wait too.
	}

	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-running.Done():
		return false
	}
	select {
	case <-e.opened:
	case <-patient.Done():
	}
	if !e.isOpened() {
		return false
	}
	select {
	case e.lobby <- struct{}{}:
	case <-running.Done():
		return false
	}
	passed := e.awaitGates(running, patient)
	if !passed {
		<-e.lobby
	}
	return passed
}

// awaitGates waits out a rate limit until running ends, and a pause until patient does.
func (e *Entrance) awaitGates(running, patient context.Context) bool {
	gates := e.loop.Gates
	changed := make(chan struct{}, 1)
	defer gates.Watch(changed)()
	for running.Err() == nil {
		var due <-chan time.Time
		var outOfPatience <-chan struct{}
		allowed := gates.Pass(0)
		switch {
		case allowed.Shut || e.isClosed():
			outOfPatience = patient.Done()
		case allowed.Messages == 0:
			due = time.After(allowed.Wait)
		default:
			gates.Pass(1)
			return true
		}
		select {
		case <-changed:
		case <-due:
		case <-running.Done():
		case <-outOfPatience:
			return false
		}
	}
	return false
}

func (e *Entrance) isOpened() bool {
	select {
	case <-e.opened:
		return true
	default:
		return false
	}
}

// isClosed reports whether the loop takes no message for now. A pause on the server
// counts, although it shuts no gate.
func (e *Entrance) isClosed() bool {
	return !e.isOpened() || errors.Is(e.loop.Gates.Reason(), gate.ErrPaused)
}

// admitGuest reports false if the pool's loop is stopping.
func (p *pool) admitGuest(d *Delivery) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.draining && !d.visit.isAwaited || p.closed {
		return false
	}
	p.hold(d, now())
	p.rouse()
	return true
}

// hosting wraps a loop's handler, so that a guest's visit learns of each call.
func hosting(handle func(*Delivery) Settlement) func(*Delivery) Settlement {
	return func(d *Delivery) Settlement {
		if d.IsGuest() {
			d.visit.started()
			defer d.visit.carrier.stopIsolating() // The process has survived it.
		}
		return handle(d)
	}
}

// stopIsolating lets the loop of a delivery that runs [Delivery.Alone] pull again.
func (d *Delivery) stopIsolating() {
	if !d.Alone {
		return
	}
	d.pool.mu.Lock()
	defer d.pool.mu.Unlock()
	d.pool.endIsolation(d)
	graceful.Nudge(d.pool.wake)
}
