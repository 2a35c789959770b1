package consume

import (
	"sync"
	"sync/atomic"

	"github.com/jetbind/jetbind/internal/engine/order"
	"github.com/jetbind/jetbind/internal/graceful"
)

// task is a delivery that a term holds.
type task struct {
	order.Message[*task]
	delivery *Delivery
	term     *term
	// foreign says that the message is another partition's, so this one only acks it.
	foreign bool
	// unrouted says that no handler of this replica takes it.
	unrouted bool
	// began is when its handler was called, and 0 while none runs.
	began atomic.Int64

	// The rest belongs to the term's goroutine.
	out        bool     // the crew has it
	early      *outcome // what came after Later, and overtook it
	settlement Settlement
}

// outcome is what became of a task that was with the crew, or that was parked.
type outcome struct {
	task *task
	// settlement is empty if the task is to run again, or after all.
	settlement Settlement
	// late says that it follows a settlement of Later. counts is then as in [Delivery.Rerun].
	late, counts bool
}

// run is called by a worker.
func (t *task) run(at instant) {
	result := outcome{task: t}
	defer func() {
		t.began.Store(0)
		t.term.outcomes.post(result)
	}()
	// The process may have been frozen since the term last looked at the clock.
	if at >= instant(t.term.leaseEnd.Load()) {
		return
	}
	t.began.Store(int64(at))
	result.settlement = handBack // in case of runtime.Goexit
	result.settlement = t.term.keyed.Handle(t.term.handlers, t.delivery)
}

func (t *task) settleLater(_ *Delivery, s Settlement) {
	_, isRetry := s.retryDelay()
	if isRetry { // The message is handed back for a stop, which is no failure of its own.
		s = ""
	}
	t.term.outcomes.post(outcome{task: t, settlement: s, late: true})
}

func (t *task) runAgain(_ *Delivery, counts bool) {
	t.term.outcomes.post(outcome{task: t, late: true, counts: counts})
}

// mailbox passes values to one goroutine, and never blocks those who post them.
type mailbox[T any] struct {
	wake chan<- struct{}

	mu           sync.Mutex
	posted, read []T
}

func (m *mailbox[T]) post(value T) {
	m.mu.Lock()
	m.posted = append(m.posted, value)
	first := len(m.posted) == 1
	m.mu.Unlock()
	if first {
		graceful.Nudge(m.wake)
	}
}

// take returns what was posted. The next call reuses the slice.
func (m *mailbox[T]) take() []T {
	clear(m.read)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.posted, m.read = m.read[:0], m.posted
	return m.read
}
