package order

import (
	"maps"
	"time"
)

const (
	// probePause is the time between the pulls of a fence that is offered only new
	// messages, which it has to hold.
	probePause = 100 * time.Millisecond

	// A takeover is no attempt, but a message that kills its process must not do so for
	// ever. All that a crash leaves behind is the count of deliveries, which rises for
	// every message that was held. So after a crash, those that were delivered this often
	// run one at a time, oldest first. The harmless ones are then acked, which makes the
	// killer the oldest, and the oldest is given up if the crashes still go on. The
	// deliveries that a [Note] accounts for were no crashes, and do not count.
	suspectFrom = 6
	killerFrom  = 10
)

// Survey is what a consumer says of itself at one moment.
type Survey struct {
	// Serial is that of its last delivery, and Sequence the greatest that it has delivered.
	Serial, Sequence uint64
	// Unacked is how many of the delivered messages wait for an ack.
	Unacked int
}

// Note is what a term leaves for the next. Order does not depend on it.
type Note struct {
	// Serial is that of the last delivery to a term that ended without a crash.
	Serial uint64 `json:"serial"`
	// Harmless is how many deliveries of each message up to Sequence ended in no crash.
	Harmless int    `json:"harmless,omitempty"`
	Sequence uint64 `json:"sequence,omitempty"`
	// Failed is by sequence.
	Failed map[uint64]Failed `json:"failed,omitempty"`
}

// After returns the note as it stands once some time has passed.
func (n Note) After(elapsed time.Duration) Note {
	n.Failed = maps.Clone(n.Failed)
	for sequence, failed := range n.Failed {
		failed.Wait = max(failed.Wait-elapsed, 0)
		n.Failed[sequence] = failed
	}
	return n
}

// unexplained is how many of a message's deliveries the note does not account for.
func (n Note) unexplained(sequence uint64, deliveries int) int {
	if sequence > n.Sequence {
		return deliveries
	}
	return deliveries - n.Harmless
}

// Failed is the progress of a message through its retries.
type Failed struct {
	Failures int           `json:"failures"`
	Wait     time.Duration `json:"wait,omitempty"`
}

// fence counts the messages that were unacked at the survey, as they come again.
//
// The server does not say which they are. But whatever it delivers after the survey
// with a sequence that it had reached before was unacked all along. So once as many
// different ones have come as the survey counted, none is left.
type fence struct {
	missing int
	flowing bool // the last delivery was one of them
	askAt   time.Duration
	note    Note
	crashed bool // the term before this one did not end in good order
}

func newFence(survey Survey, note Note) fence {
	return fence{missing: survey.Unacked, note: note, crashed: note.Serial != survey.Serial}
}

func (f *fence) count(earlier bool, now time.Duration) {
	f.flowing = earlier
	if earlier {
		f.missing--
		return
	}
	// The server prefers redeliveries, so a new message shows that none is due yet.
	f.askAt = now + probePause
}

func (f *fence) wanted(now time.Duration) int {
	switch {
	case f.flowing:
		return f.missing
	case now < f.askAt:
		return 0
	}
	return 1
}

// Review takes a later survey. A message that its last holder has acked after all,
// or that the stream has lost, would keep the fence shut for ever. The count cannot
// tell whether that was one of the missing or one of the held, so the term retires
// and the next one counts afresh.
func (t *Term[T]) Review(survey Survey) {
	if t.phase == Fenced && survey.Serial == t.serial && survey.Unacked <= len(t.held) {
		t.Retire()
	}
}

func (t *Term[T]) openIfWhole(now time.Duration) {
	if t.fence.missing > 0 {
		return
	}
	t.phase = Open
	for i, m := range t.inOrder() {
		failed, known := t.fence.note.Failed[m.Sequence]
		if known && m.Deliveries > 1 { // After a rewind, a message starts afresh.
			m.Failures, m.due = failed.Failures, now+failed.Wait
		}
		unexplained := t.fence.note.unexplained(m.Sequence, m.Deliveries)
		m.suspect = t.fence.crashed && unexplained >= suspectFrom
		m.Killer = t.fence.crashed && unexplained >= killerFrom && i == 0
		t.schedule.add(m)
	}
}

func (t *Term[T]) note(now time.Duration) Note {
	if t.fence.missing > 0 { // It has run nothing, so what it was told still holds.
		note := t.fence.note
		note.Harmless++
		note.Sequence = t.newest
		if !t.fence.crashed {
			note.Serial = t.serial
		}
		return note
	}
	note := Note{Serial: t.serial, Sequence: t.newest, Failed: t.failed(now)}
	for _, m := range t.held {
		note.Harmless = max(note.Harmless, m.Deliveries)
	}
	return note
}

// CrashNote returns the note to leave in case the term ends in a crash, so that the next
// one goes on counting the attempts. It reports false if there is nothing to tell.
func (t *Term[T]) CrashNote(now time.Duration) (Note, bool) {
	note := t.fence.note
	note.Failed = t.failed(now)
	return note, t.phase == Open && len(note.Failed) > 0
}

func (t *Term[T]) failed(now time.Duration) map[uint64]Failed {
	failed := map[uint64]Failed{}
	for _, m := range t.held {
		if m.Failures > 0 {
			failed[m.Sequence] = Failed{Failures: m.Failures, Wait: max(m.due-now, 0)}
		}
	}
	return failed
}
