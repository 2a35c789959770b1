package consume

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
)

// Past these, a request is refused at once rather than left to time out.
const (
	maxWaiting      = 4096
	maxWaitingBytes = 32 << 20
)

// Group is the source of the requests that reach a queue group of core NATS. It
// runs a bounded number of them at a time.
type Group struct {
	Link           *link.Link
	Subject, Queue string
	Concurrency    int
	Handle         func(msg *nats.Msg, arrived time.Time)
	// Refuse answers a request that there is no room or no time left for.
	Refuse func(*nats.Msg)
	// Recovered is as in [Options].
	Recovered func()

	faults  chan error
	workers sync.WaitGroup

	// listening is held while sub is replaced or ended. It is taken before mu.
	listening sync.Mutex
	sub       *link.Subscription // nil while the group is not joined
	left      bool

	mu           sync.Mutex
	running      int
	waiting      []request
	waitingBytes int
	closed       bool // no request is let in
	// One worker stays, parked on spare, because growing a new goroutine's stack
	// costs more than a small request does.
	spare  chan request
	parked bool
}

type request struct {
	msg     *nats.Msg
	arrived time.Time
}

// Open joins the group, and fails if the server denies that. Requests arrive at once.
func (g *Group) Open(ctx context.Context) (err error) {
	g.faults, g.spare = make(chan error, 1), make(chan request, 1)
	g.sub, err = g.Link.ListenConfirmed(ctx, g.interest())
	return err
}

func (g *Group) interest() link.Interest {
	return link.Interest{Subject: g.Subject, Queue: g.Queue, Handler: g.admit, Report: g.fail}
}

func (g *Group) fail(err error) {
	if err == nil {
		return
	}
	select {
	case g.faults <- err:
	default:
	}
}

// Start has nothing to do, since [Group.Open] has let the requests in.
func (g *Group) Start(context.Context) {}

// Watch returns why the service is no longer in the group, or nil when ctx ends.
func (g *Group) Watch(ctx context.Context) error {
	select {
	case fault := <-g.faults:
		return fault
	case <-ctx.Done():
		return nil
	}
}

// Rebind returns nil once the service is in the group again.
func (g *Group) Rebind(context.Context) error {
	g.listening.Lock()
	err := g.join()
	g.listening.Unlock()
	if err == nil {
		g.Recovered()
	}
	return err
}

// join subscribes, unless that is done. The link renews a denied subscription itself.
func (g *Group) join() (err error) {
	if g.sub != nil {
		return g.sub.Err()
	}
	if !g.left {
		g.sub, err = g.Link.Listen(g.interest())
	}
	return err
}

// leave ends the subscription, but lets in what was already sent to it.
func (g *Group) leave(ctx context.Context) {
	if g.sub == nil {
		return
	}
	select {
	case <-g.sub.Withdraw():
	case <-ctx.Done():
	}
	g.sub.Close()
	g.sub = nil
}

// StepOut leaves the requests to the other replicas while f runs, so that none is
// on its way here. ctx bounds the leaving. Once the group is drained, f is not called.
func (g *Group) StepOut(ctx context.Context, f func()) {
	g.listening.Lock()
	defer g.listening.Unlock()
	if g.left {
		return
	}
	g.leave(ctx)
	f()
	g.fail(g.join())
	_ = g.Link.Flush(ctx) // On a broken link, the subscription is made at the reconnect.
}

func (g *Group) admit(msg *nats.Msg) {
	r := request{msg, time.Now()}
	g.mu.Lock()
	admitted := !g.closed && len(g.waiting) < maxWaiting && g.waitingBytes < maxWaitingBytes
	switch {
	case admitted && g.parked:
		g.running++
		g.parked = false
		g.spare <- r
	case admitted && g.running < g.Concurrency:
		g.running++
		g.workers.Go(func() { g.work(r) })
	case admitted:
		g.waiting = append(g.waiting, r)
		g.waitingBytes += len(msg.Data)
	}
	g.mu.Unlock()
	if !admitted {
		g.Refuse(msg)
	}
}

func (g *Group) work(r request) {
	for more := true; more; r, more = g.next() {
		g.Handle(r.msg, r.arrived)
	}
}

// next returns the worker's next request, or reports false if it is to end.
func (g *Group) next() (request, bool) {
	g.mu.Lock()
	if len(g.waiting) > 0 {
		r := g.waiting[0]
		g.waiting[0] = request{}
		g.waiting = g.waiting[1:]
		g.waitingBytes -= len(r.msg.Data)
		g.mu.Unlock()
		return r, true
	}
	anotherIsParked := g.parked
	g.running--
	g.parked = true
	g.mu.Unlock()
	if anotherIsParked {
		return request{}, false
	}
	r, open := <-g.spare
	return r, open
}

// Drain leaves the group, and returns once what had arrived is answered.
func (g *Group) Drain(ctx context.Context) {
	g.listening.Lock()
	g.left = true
	g.leave(ctx)
	g.listening.Unlock()

	g.mu.Lock()
	g.closed = true
	close(g.spare)
	g.mu.Unlock()
	g.workers.Wait()
}

// Halt refuses the requests that have not started, and reports whether any request
// was still in hand.
func (g *Group) Halt() bool {
	g.mu.Lock()
	busy, unstarted := g.running > 0, g.waiting
	g.closed, g.waiting = true, nil
	g.mu.Unlock()
	for _, r := range unstarted {
		g.Refuse(r.msg)
	}
	return busy
}

// Close sends the last replies. The callers of any that are lost time out.
func (g *Group) Close(context.Context) error {
	ctx, cancel := context.WithTimeout(context.Background(), graceful.Grace)
	defer cancel()
	_ = g.Link.Flush(ctx)
	return nil
}

// Lag counts the requests that this replica has, since nothing is stored.
func (g *Group) Lag() Lag {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Lag{Pending: uint64(len(g.waiting)), InFlight: g.running}
}
