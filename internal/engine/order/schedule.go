package order

import "time"

// Message is a delivered message, for as long as a [Term] holds it. All times in
// this package are readings of one monotonic clock.
type Message[T any] struct {
	Body T
	// Key is empty for a message that waits for no other.
	Key string
	// Sequence is the message's place in its stream, and Serial that of this delivery
	// among all that the consumer has made.
	Sequence, Serial uint64
	// Deliveries is how often the server has delivered the message.
	Deliveries int
	Size       int
	// Failures is how many attempts the message has used up.
	Failures int
	// Killer says that the message is taken for the cause of repeated crashes, and
	// is to be dead-lettered without another run.
	Killer bool

	stage     stage
	suspect   bool          // it runs alone
	due       time.Duration // when it may be tried again
	leaseEnd  time.Duration
	renewedAt time.Duration // when a renewal was last asked for
	next      *Message[T]   // the following one with its key
}

type stage int

const (
	waiting  stage = iota // behind the fence, or behind another message with its key
	delayed               // until its next attempt is due
	ready                 // for a worker
	running               // handed out by Next
	parked                // until an outage ends, or the DLQ takes its letter
	settling              // until the server confirms its ack
	gone
	stages
)

// lane holds the messages of one key. Only the first is past waiting.
type lane[T any] struct {
	first, last *Message[T]
	length      int
}

// schedule moves messages through their stages. A key has a lane only while it has
// messages, so memory does not grow with the number of keys.
type schedule[T any] struct {
	lanes   map[string]lane[T]
	ready   Queue[T] // by sequence, so that a busy key is not put behind newer messages
	delayed Queue[T] // by due time
	count   [stages]int
	alone   *Message[T] // the suspect that is running or settling
}

// add takes messages in the order of their stream.
func (s *schedule[T]) add(m *Message[T]) {
	if m.Key == "" {
		s.enqueue(m)
		return
	}
	l := s.lanes[m.Key]
	if l.first == nil {
		l.first = m
		s.enqueue(m)
	} else {
		l.last.next = m
	}
	l.last = m
	l.length++
	s.lanes[m.Key] = l
}

// enqueue lets a message run as soon as it is due.
func (s *schedule[T]) enqueue(m *Message[T]) {
	if m.due > 0 {
		s.move(m, delayed)
		s.delayed.Add(m)
		return
	}
	s.move(m, ready)
	s.ready.Add(m)
}

// wake makes ready what has come due.
func (s *schedule[T]) wake(now time.Duration) {
	for len(s.delayed) > 0 && s.delayed[0].due <= now {
		m := s.delayed.Take()
		m.due = 0
		s.enqueue(m)
	}
}

// peek returns the message that may start next, or nil.
func (s *schedule[T]) peek() *Message[T] {
	if len(s.ready) == 0 || s.alone != nil {
		return nil
	}
	m := s.ready[0]
	if m.suspect && s.count[running]+s.count[settling] > 0 {
		return nil
	}
	return m
}

// start takes the message that peek has returned.
func (s *schedule[T]) start() *Message[T] {
	m := s.ready.Take()
	s.move(m, running)
	if m.suspect {
		s.alone = m
	}
	return m
}

// remove lets the message's key go on.
func (s *schedule[T]) remove(m *Message[T]) {
	s.move(m, gone)
	if m.Key == "" {
		return
	}
	if m.next == nil {
		delete(s.lanes, m.Key)
		return
	}
	l := s.lanes[m.Key]
	l.first = m.next
	l.length--
	s.lanes[m.Key] = l
	m.next = nil
	s.enqueue(l.first)
}

func (s *schedule[T]) move(m *Message[T], to stage) {
	if s.alone == m && to != settling {
		s.alone = nil
	}
	s.count[m.stage]--
	s.count[to]++
	m.stage = to
}
