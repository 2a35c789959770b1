package consume

import (
	"sync"

	"github.com/jetbind/jetbind/internal/engine/order"
)

// maxIdle is how many workers wait for work. Any more end.
const maxIdle = 512

// Crew is the workers that the partitions of one subscription share. They are made on
// demand, and take the oldest message first, whichever partition it is of.
type Crew struct {
	concurrency int

	mu      sync.Mutex
	work    sync.Cond
	queue   order.Queue[*task]
	running int
	idle    int
	rousing bool // a worker is on its way to the queue
	closed  bool
	pace    pace
}

// NewCrew returns a crew that runs so many handlers at once.
func NewCrew(concurrency int) *Crew {
	c := &Crew{concurrency: concurrency}
	c.work.L = &c.mu
	return c
}

// Close ends the workers, each as soon as its handler has returned.
func (c *Crew) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.work.Broadcast()
}

// submit queues messages, and returns how many may be running or about to start.
func (c *Crew) submit(messages []*order.Message[*task]) (window int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range messages {
		c.queue.Add(m)
	}
	c.rouse()
	return c.concurrency + c.pace.ahead(now(), c.concurrency)
}

// withdraw takes back the messages of a term that no worker has taken yet.
func (c *Crew) withdraw(of *term) (withdrawn []*order.Message[*task]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := c.queue
	c.queue = nil
	for _, m := range all {
		if m.Body.term == of {
			withdrawn = append(withdrawn, m)
		} else {
			c.queue.Add(m)
		}
	}
	return withdrawn
}

// rouse starts one worker at a time, as the pool's does.
func (c *Crew) rouse() {
	if c.rousing || len(c.queue) == 0 || c.running >= c.concurrency {
		return
	}
	c.rousing = true
	if c.idle == 0 {
		go c.serve()
		return
	}
	c.idle--
	c.work.Signal()
}

func (c *Crew) serve() {
	c.mu.Lock()
	for !c.closed {
		c.rousing = false
		for len(c.queue) > 0 && c.running < c.concurrency {
			c.runNext()
		}
		if c.closed || c.idle >= maxIdle {
			break
		}
		c.idle++
		c.work.Wait()
	}
	c.mu.Unlock()
}

// runNext is called with the lock held, and gives it up while the handler runs.
func (c *Crew) runNext() {
	t := c.queue.Take().Body
	c.running++
	c.rouse()
	c.mu.Unlock()

	began, returned := now(), false
	defer func() {
		ended := now()
		c.mu.Lock()
		c.running--
		c.pace.record(ended, ended-began)
		if !returned { // runtime.Goexit, as a failed test calls it, is ending this worker.
			c.rouse()
			c.mu.Unlock()
		}
	}()
	t.run(began)
	returned = true
}
