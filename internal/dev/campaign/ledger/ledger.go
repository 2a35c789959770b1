package ledger

import (
	"fmt"
	"math"
	"sync"
	"time"
)

// Standing is what a message's sender was told.
type Standing uint8

const (
	// Unconfirmed means that the message may or may not be stored.
	Unconfirmed Standing = iota
	// Accepted means that the server has confirmed it.
	Accepted
	// Answered means that a command's caller has its result.
	Answered
	// Withdrawn means that a delayed message was cancelled before it was due.
	Withdrawn
)

type entry struct {
	path     Path
	fate     Fate
	standing Standing
	receipts [maxReceivers]receipt
}

// isCutOff reports whether the receiver is behind one that fails on the message, and so
// must not get it. After a retry from the DLQ it must.
func (e *entry) isCutOff(receiver int) bool {
	// The next receiver may record its success before the first one does.
	isMended := e.fate == Mendable && (e.receipts[0].runs > 0 || e.receipts[receiver].runs > 0)
	return traits[e.path].Receivers[receiver].Behind != "" && e.fate >= Mendable && !isMended
}

// receipt is what became of a message at one receiver.
type receipt struct{ runs, rows, letters uint8 }

func increase(n *uint8) { *n = min(*n, math.MaxUint8-1) + 1 }

// Ledger is what is known of every message. It is safe for concurrent use.
type Ledger struct {
	mu       sync.Mutex
	entries  []entry // by ID
	due      map[int]time.Time
	reasons  map[int]string // of the dead letters
	keyed    keyOrder
	ordered  streamOrder
	ticks    map[uint64]struct{} // by sequence
	lastTick time.Time
	breaches Breaches // those that show in a single record or letter
}

// New returns an empty ledger.
func New() *Ledger {
	return &Ledger{
		entries: make([]entry, 1), due: map[int]time.Time{}, reasons: map[int]string{},
		keyed: keyOrder{}, ordered: streamOrder{}, ticks: map[uint64]struct{}{},
	}
}

// Open enters a message that is about to be sent.
func (l *Ledger) Open(path Path, fate Fate) Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, entry{path: path, fate: fate})
	return Message{ID: len(l.entries) - 1, Fate: fate}
}

// Mark notes what the message's sender was told.
func (l *Ledger) Mark(id int, standing Standing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries[id].standing = standing
}

// Delay notes that the message must not be handled before it is due.
func (l *Ledger) Delay(id int, due time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.due[id] = due
}

// Answer notes the result that a command's caller got, which must be the command's ID.
func (l *Ledger) Answer(id, result int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries[id].standing = Answered
	if result != id {
		l.breaches.add(Command, WrongAnswer, "message %d got %d", id, result)
	}
}

// Record notes a handler's success.
func (l *Ledger) Record(r Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := time.Unix(0, r.At)
	if r.Path == Tick {
		l.ticks[r.Sequence] = struct{}{}
		l.lastTick = at
		return
	}
	if !l.has(r.ID) || l.entries[r.ID].path != r.Path {
		l.breaches.add(r.Path, Stray, "message %d was not sent on this path", r.ID)
		return
	}
	e := &l.entries[r.ID]
	increase(&e.receipts[r.Receiver].runs)
	if r.Retried && e.fate.At(int(r.Receiver)) != Mendable {
		l.breaches.add(r.Path, Stray, "the retry of message %d reached receiver %d, which had not failed", r.ID, r.Receiver)
	}
	due := l.due[r.ID]
	if at.Before(due) {
		l.breaches.add(r.Path, Early, "message %d by %v", r.ID, due.Sub(at))
	}
	switch r.Path {
	case Keyed:
		l.keyed.note(r, &l.breaches)
	case Ordered:
		l.ordered.note(r)
	}
}

func (l *Ledger) has(id int) bool { return id > 0 && id < len(l.entries) }

// Row notes a row that a receiver has committed for the message.
func (l *Ledger) Row(id, receiver int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	increase(&l.entries[id].receipts[receiver].rows)
}

// Letter is a dead letter. Its ID is 0 if it has no message of the ledger's, as for a
// tick or a record of expired messages.
type Letter struct {
	ID                        int
	Service, Consumer, Reason string
}

// DeadLetter notes a letter in a DLQ.
func (l *Ledger) DeadLetter(letter Letter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.has(letter.ID) {
		l.breaches.add(Paths, SoundInDLQ, "%+v", letter)
		return
	}
	e := &l.entries[letter.ID]
	receiver := e.path.receiverOf(letter.Service, letter.Consumer)
	if receiver < 0 {
		l.breaches.add(e.path, Stray, "%+v", letter)
		return
	}
	increase(&e.receipts[receiver].letters)
	l.reasons[letter.ID] = letter.Reason
}

// Handled reports whether the message's first receiver has handled it.
func (l *Ledger) Handled(id int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[id].receipts[0].runs > 0
}

// InDLQ reports whether the message's first receiver has dead-lettered it.
func (l *Ledger) InDLQ(id int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[id].receipts[0].letters > 0
}

func (l *Ledger) describe(id, receiver int) string {
	e := l.entries[id]
	return fmt.Sprintf("message %d at receiver %d (%d runs, %d rows, %d letters) %s",
		id, receiver, e.receipts[receiver].runs, e.receipts[receiver].rows, e.receipts[receiver].letters, l.reasons[id])
}
