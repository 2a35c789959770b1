package order

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// Phase is how far a [Term] has come. It only ever moves forward.
type Phase int

const (
	// Fenced is a term that still collects what earlier ones left unacked.
	Fenced Phase = iota
	// Open is a term that starts messages.
	Open
	// Retiring is a term that starts nothing more, and lets running handlers finish.
	Retiring
	// Lapsed is a term that may have lost a message to another. The caller cancels
	// the running handlers, and nothing more is acked.
	Lapsed
)

const never = time.Duration(math.MaxInt64)

// Limits are those of a [Term].
type Limits struct {
	// AckWait is the consumer's.
	AckWait time.Duration
	// Messages and Bytes are the most that an open term asks to hold.
	Messages, Bytes int
}

// Term is one replica's turn at a consumer. It is not safe for concurrent use.
type Term[T any] struct {
	limits   Limits
	phase    Phase
	fence    fence
	schedule schedule[T]
	held     map[uint64]*Message[T] // by sequence
	bytes    int
	serial   uint64        // of the last delivery
	newest   uint64        // the greatest sequence that the consumer has delivered
	leaseEnd time.Duration // no lease ends sooner
}

// Begin starts a term. The survey must be from before the term's first pull. The
// note is the last that any replica has left for the consumer, or the zero Note.
func Begin[T any](limits Limits, survey Survey, note Note) *Term[T] {
	t := &Term[T]{
		limits:   limits,
		fence:    newFence(survey, note),
		schedule: schedule[T]{lanes: map[string]lane[T]{}},
		held:     map[uint64]*Message[T]{},
		serial:   survey.Serial,
		newest:   survey.Sequence,
		leaseEnd: never,
	}
	t.openIfWhole(0)
	return t
}

// Phase is as the last call has left it.
func (t *Term[T]) Phase() Phase { return t.phase }

// Retire ends the term in good order.
func (t *Term[T]) Retire() { t.phase = max(t.phase, Retiring) }

// Lapse ends the term because its leases can no longer be trusted.
func (t *Term[T]) Lapse() { t.phase = Lapsed }

// Receive takes a delivery, given when the pull that it answers was sent.
func (t *Term[T]) Receive(m *Message[T], asked, now time.Duration) {
	switch {
	case m.Serial <= t.serial:
		t.Lapse() // The consumer was rewound or replaced, so an ack could hit another delivery.
	case m.Serial > t.serial+1:
		t.Retire()
	}
	t.serial = m.Serial
	if t.held[m.Sequence] != nil {
		return
	}
	t.hold(m, asked)
	earlier := m.Sequence <= t.newest
	t.newest = max(t.newest, m.Sequence)

	switch {
	case t.phase == Fenced:
		t.fence.count(earlier, now)
		t.openIfWhole(now)
	case t.phase == Open && earlier:
		t.Retire() // The server has forgotten an ack, and may have forgotten more.
	case t.phase == Open:
		t.schedule.add(m)
	}
}

func (t *Term[T]) hold(m *Message[T], asked time.Duration) {
	m.leaseEnd = asked + t.lease()
	t.leaseEnd = min(t.leaseEnd, m.leaseEnd)
	t.held[m.Sequence] = m
	t.bytes += m.Size
	t.schedule.count[waiting]++
}

// inOrder returns the held messages, oldest first.
func (t *Term[T]) inOrder() []*Message[T] {
	return slices.SortedFunc(maps.Values(t.held), bySequence)
}

func bySequence[T any](a, b *Message[T]) int { return cmp.Compare(a.Sequence, b.Sequence) }

// Wanted is how many more messages may be on their way, given how many the workers
// can have running or about to start. One that waits behind another takes no room
// there, so a stuck key holds up the rest only once it has filled the limits.
func (t *Term[T]) Wanted(window int, now time.Duration) int {
	switch {
	case t.phase == Fenced:
		return t.fence.wanted(now)
	case t.phase != Open || t.bytes >= t.limits.Bytes:
		return 0
	}
	busy := t.schedule.count[ready] + t.schedule.count[running]
	return max(min(window-busy, t.limits.Messages-len(t.held)), 0)
}

// Advance tells the term the time. Call it before [Term.Peek].
func (t *Term[T]) Advance(now time.Duration) {
	if now >= t.leaseEnd {
		t.checkLeases(now)
	}
	t.schedule.wake(now)
}

// Alarm is when [Term.Advance] or [Term.Wanted] next has news, if nothing else happens.
func (t *Term[T]) Alarm(now time.Duration) time.Duration {
	alarm := t.leaseEnd
	if t.phase == Fenced && t.fence.askAt > now {
		alarm = min(alarm, t.fence.askAt)
	}
	if len(t.schedule.delayed) > 0 {
		alarm = min(alarm, t.schedule.delayed[0].due)
	}
	return alarm
}

// Peek returns the message that may start next, or nil.
func (t *Term[T]) Peek() *Message[T] {
	if t.phase != Open {
		return nil
	}
	return t.schedule.peek()
}

// Start hands out the message that [Term.Peek] has just returned. Its run ends in
// one of [Term.Settle], [Term.Retry], [Term.Park] and [Term.Resume].
func (t *Term[T]) Start() *Message[T] { return t.schedule.start() }

// Retry counts a failure, and has the message run again when it is due. Its key waits.
func (t *Term[T]) Retry(m *Message[T], due time.Duration) {
	if t.phase != Lapsed { // A handler that was cancelled is not to blame.
		m.Failures++
		m.due = due
	}
	m.suspect = false
	t.schedule.enqueue(m)
}

// Park sets a message aside until [Term.Resume] or [Term.Settle]. Its key waits.
func (t *Term[T]) Park(m *Message[T]) {
	m.suspect = false
	t.schedule.move(m, parked)
}

// Resume has a message run again, or after all, as the same attempt.
func (t *Term[T]) Resume(m *Message[T]) { t.schedule.enqueue(m) }

// Settle notes that a message is done with, and reports whether its ack may be sent.
func (t *Term[T]) Settle(m *Message[T], now time.Duration) bool {
	t.Advance(now)
	if t.phase == Lapsed {
		t.schedule.move(m, parked)
		return false
	}
	t.schedule.move(m, settling)
	m.renewedAt = now
	return true
}

// Settled takes the server's confirmation of an ack, and lets the key go on.
func (t *Term[T]) Settled(m *Message[T]) {
	if m.stage != settling {
		return // An ack that was sent twice is confirmed twice.
	}
	delete(t.held, m.Sequence)
	t.bytes -= m.Size
	t.schedule.remove(m)
}

// Host lines up a message of another consumer behind those with its key. It has no lease,
// and its run ends in [Term.Dismiss], [Term.Park] or [Term.Resume].
func (t *Term[T]) Host(m *Message[T]) {
	t.schedule.count[waiting]++
	t.schedule.add(m)
}

// Dismiss lets the key of a message from [Term.Host] go on.
func (t *Term[T]) Dismiss(m *Message[T]) { t.schedule.remove(m) }

// Load is what a term holds.
type Load struct {
	Held int
	// Missing is how many messages the fence still waits for.
	Missing int
	// Full says that the limits let in no more, and that nothing waits for a worker.
	// Key then has the most messages, namely Queued. Heavy says that the limit on bytes
	// is reached.
	Full, Heavy bool
	Key         string
	Queued      int
}

// Load looks at every key if the term is full.
func (t *Term[T]) Load() Load {
	load := Load{Held: len(t.held), Missing: t.fence.missing}
	// A busy key frees a place now and then, which does not help the others.
	nearly := func(limit int) int { return limit - limit/10 }
	load.Heavy = t.bytes >= nearly(t.limits.Bytes)
	atLimit := load.Heavy || len(t.held) >= nearly(t.limits.Messages)
	load.Full = t.phase == Open && atLimit && t.schedule.count[ready] == 0
	if !load.Full {
		return load
	}
	for key, l := range t.schedule.lanes {
		if l.length > load.Queued || l.length == load.Queued && key < load.Key {
			load.Key, load.Queued = key, l.length
		}
	}
	return load
}
