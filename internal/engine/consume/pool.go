package consume

import (
	"slices"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/graceful"
)

const (
	// maxHeldBytes stops the pulling, however many workers are free.
	maxHeldBytes = 32 << 20
	// linger is how long a worker waits for work before it ends.
	linger = 5 * time.Second
)

// pool holds the fetched deliveries and runs them on workers made on demand.
type pool struct {
	concurrency int
	handle      func(*Delivery) Settlement
	acks        *acks
	// wake tells the intake that there is room to pull, or nothing left to hold.
	wake    chan struct{}
	workers sync.WaitGroup

	mu        sync.Mutex
	held      Delivery // the head of a ring of every unsettled delivery
	heldCount int
	heldBytes int
	queue     []*Delivery // held, and waiting for a worker from head on
	head      int
	running   int
	reclaims  []*reclaim
	isolated  int    // deliveries that run alone, and have not finished
	highest   uint64 // the greatest sequence that was admitted
	requested int    // asked of the server, and not yet here
	lastTry   bool   // a crash would cost a waiting message its only attempt
	pace      pace
	idle      []*worker
	rousing   bool // a worker is on its way to the queue
	draining  bool
	closed    bool
}

type worker struct {
	wake  chan bool // false ends it
	since instant
}

func newPool(concurrency int, handle func(*Delivery) Settlement, a *acks) *pool {
	p := &pool{concurrency: concurrency, handle: handle, acks: a, wake: make(chan struct{}, 1)}
	p.held.prev, p.held.next = &p.held, &p.held
	return p
}

func (p *pool) setSingleAttempt(single bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastTry = single
}

// admit takes over new deliveries, and returns how many more to ask for.
func (p *pool) admit(deliveries []*Delivery, requested int) (demand int) {
	at := now()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, d := range deliveries {
		original := p.originalOf(d)
		if original != nil {
			original.touched = at
			continue
		}
		p.highest = max(p.highest, d.Sequence)
		p.hold(d, at)
	}
	p.requested = requested
	p.rouse()
	return p.demand(at)
}

// hold takes over a delivery, and lines it up for a worker.
func (p *pool) hold(d *Delivery, at instant) {
	if d.Alone {
		d.isolated = true
		p.isolated++
	}
	d.pool, d.keeper, d.touched = p, p, at
	d.prev, d.next = p.held.prev, &p.held
	d.prev.next, d.next.prev = d, d
	p.heldCount++
	p.heldBytes += d.weight()
	p.enqueue(d)
}

// originalOf returns the held delivery that d repeats, or nil. The server delivers a
// message again when it has heard nothing during an outage, and it must not run
// twice at once here. A server that was killed may even call the repeat a first attempt.
func (p *pool) originalOf(d *Delivery) *Delivery {
	if d.Sequence > p.highest {
		return nil
	}
	return p.find(d.Sequence, d.StoredAt)
}

// find returns the delivery of a message that the pool keeps alive, or nil.
func (p *pool) find(sequence uint64, storedAt time.Time) *Delivery {
	for d := p.held.next; d != &p.held; d = d.next {
		if d.Sequence == sequence && d.StoredAt.Equal(storedAt) && !d.void && d.touched != 0 && !d.IsGuest() {
			return d
		}
	}
	return nil
}

func (p *pool) keeps(sequence uint64, storedAt time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.find(sequence, storedAt) != nil
}

// demand is how many messages to ask for. It is zero until there is room for half as
// many as are waiting or on their way, since small pulls cost more than they bring.
func (p *pool) demand(at instant) int {
	window := p.concurrency
	if !p.lastTry {
		window += p.pace.ahead(at, p.concurrency)
	}
	supply := len(p.queue) - p.head + p.requested
	room := window - p.running - supply
	if room <= 0 || 2*room < supply || p.heldBytes >= maxHeldBytes || p.isolated > 0 {
		return 0
	}
	return room
}

// rouse starts one worker at a time; each starts the next if work is left. Fast
// handlers thus run on few goroutines and slow ones on as many as they need.
func (p *pool) rouse() {
	if p.rousing || p.closed || p.head == len(p.queue) || p.running >= p.concurrency {
		return
	}
	p.rousing = true
	last := len(p.idle) - 1
	if last >= 0 {
		p.idle[last].wake <- true
		p.idle = p.idle[:last]
		return
	}
	p.workers.Go(p.work)
}

func (p *pool) work() {
	w := &worker{wake: make(chan bool, 1)}
	for awake := true; awake; awake = <-w.wake {
		p.mu.Lock()
		p.rousing = false
		d := p.take(w, now())
		p.mu.Unlock()
		for d != nil {
			d = p.run(w, d)
		}
	}
}

// take returns the next delivery, or parks the worker and returns nil.
func (p *pool) take(w *worker, at instant) *Delivery {
	if p.closed {
		w.wake <- false
		return nil
	}
	if p.head == len(p.queue) || p.running >= p.concurrency {
		w.since = at
		p.idle = append(p.idle, w)
		return nil
	}
	d := p.queue[p.head]
	p.head++
	if 2*p.head >= len(p.queue) {
		p.queue, p.head = slices.Delete(p.queue, 0, p.head), 0
	}
	d.started = at
	p.seat(d)
	p.rouse()
	return d
}

func (p *pool) run(w *worker, d *Delivery) (next *Delivery) {
	var s Settlement
	defer func() {
		if s == "" { // runtime.Goexit, as a failed test calls it, is ending this worker
			p.finish(nil, d, handBack)
		}
	}()
	s = p.handle(d)
	return p.finish(w, d, s)
}

func (p *pool) finish(w *worker, d *Delivery, s Settlement) (next *Delivery) {
	at := now()
	p.mu.Lock()
	p.vacate(d, at)
	d.started = 0
	p.endIsolation(d)
	flush := false
	if s != Later {
		flush = p.release(d, s)
	}
	if d.rerun {
		p.enqueue(d)
	}
	if w != nil {
		next = p.take(w, at)
	} else {
		p.rouse()
	}
	// With no more work in sight, waiting for a fuller burst of acks gains nothing.
	flush = flush || p.running == 0 && d.backlog == 0
	p.signal(at)
	p.mu.Unlock()
	if flush {
		p.acks.flush()
	}
	return next
}

func (p *pool) settleLater(d *Delivery, s Settlement) {
	p.mu.Lock()
	flush := p.release(d, s)
	p.signal(now())
	p.mu.Unlock()
	if flush {
		p.acks.flush()
	}
}

// runAgain may come before the worker that ran the delivery has let go of it.
func (p *pool) runAgain(d *Delivery, counts bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	d.rerun, d.Counts = true, counts
	if d.started == 0 {
		p.enqueue(d)
		p.rouse()
	}
}

// enqueue lines a held delivery up for a worker or, once the pool is closed, hands it back.
func (p *pool) enqueue(d *Delivery) {
	d.rerun = false
	if p.closed {
		p.release(d, handBack)
		return
	}
	p.queue = append(p.queue, d)
}

func (p *pool) endIsolation(d *Delivery) {
	if d.isolated {
		d.isolated = false
		p.isolated--
	}
}

// release lets go of a delivery with its last word, and reports whether a burst of acks is due.
func (p *pool) release(d *Delivery, s Settlement) (flush bool) {
	d.prev.next, d.next.prev = d.next, d.prev
	d.prev, d.next = nil, nil
	p.heldCount--
	p.heldBytes -= d.weight()
	if d.IsGuest() {
		d.visit.end(s)
	}
	if d.void || d.IsGuest() {
		return false
	}
	return p.acks.add(d.Reply, s)
}

// signal wakes the intake if it has something to do.
func (p *pool) signal(at instant) {
	if p.draining && p.heldCount == 0 || !p.draining && p.demand(at) > 0 {
		graceful.Nudge(p.wake)
	}
}

// keepAlive restarts ack_wait for what has been silent for interval, and ends
// workers that found no work. It returns the deliveries that it gives up on
// because their handlers have run for limit.
func (p *pool) keepAlive(interval, limit time.Duration) (overdue []*Delivery) {
	at := now()
	p.mu.Lock()
	defer p.mu.Unlock()
	for d := p.held.next; d != &p.held; d = d.next {
		switch {
		case d.void || d.touched == 0:
		case d.started != 0 && at-d.started >= limit:
			d.touched = 0
			overdue = append(overdue, d)
			p.endIsolation(d)
			if d.IsGuest() {
				d.visit.end(handBack)
			}
		case at-d.touched >= interval && !d.IsGuest():
			d.touched = at
			p.acks.add(d.Reply, inProgress)
		}
	}
	for len(p.idle) > 0 && at-p.idle[0].since > linger {
		p.idle[0].wake <- false
		p.idle = p.idle[1:]
	}
	return overdue
}

// disown silences every held delivery, after one last word if s is not empty.
func (p *pool) disown(s Settlement) (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for d := p.held.next; d != &p.held; d = d.next {
		switch {
		case d.void || s == "":
		case d.IsGuest():
			d.visit.end(s)
		default:
			p.acks.add(d.Reply, s)
		}
		d.void = true
	}
	return p.heldCount
}

func (p *pool) holds() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.heldCount > 0
}

// drained reports whether nothing is held. From the first call on, wake tells when
// the last delivery is settled.
func (p *pool) drained() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.draining = true
	return p.heldCount == 0
}

// close lets no further handler start, and hands back what still waits for one. It
// reports whether anything was held.
func (p *pool) close() (held bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	held = p.heldCount > 0
	for _, w := range p.idle {
		w.wake <- false
	}
	for _, d := range p.queue[p.head:] {
		p.release(d, handBack)
	}
	p.idle, p.queue, p.head = nil, nil, 0
	graceful.Nudge(p.wake)
	return held
}
