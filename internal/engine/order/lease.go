package order

import (
	"slices"
	"time"
)

// lease leaves a fifth of ack_wait for cancelled handlers to return, and for the
// clocks of the servers to differ.
func (t *Term[T]) lease() time.Duration { return t.limits.AckWait - t.limits.AckWait/5 }

// LeaseEnd is the time before which a message that was handed out may still start.
func (t *Term[T]) LeaseEnd() time.Duration {
	if t.phase != Open {
		return 0
	}
	return t.leaseEnd
}

// checkLeases lapses the term if a lease has run out, and finds the next to end.
func (t *Term[T]) checkLeases(now time.Duration) {
	t.leaseEnd = never
	for _, m := range t.held {
		if now >= m.leaseEnd {
			t.Lapse()
		} else {
			t.leaseEnd = min(t.leaseEnd, m.leaseEnd)
		}
	}
}

// Renewals returns the messages of which the server must hear now: a keep-alive for
// those in alive, and their ack once more for those in unconfirmed. Call it at least
// ten times in each ack_wait.
func (t *Term[T]) Renewals(now time.Duration) (alive, unconfirmed []*Message[T]) {
	t.checkLeases(now)
	lease := t.lease()
	for _, m := range t.held {
		left := m.leaseEnd - now
		if left <= 0 || left > lease*2/3 || now-m.renewedAt < lease/6 {
			continue
		}
		m.renewedAt = now
		if m.stage != settling {
			alive = append(alive, m)
		} else if t.phase != Lapsed {
			unconfirmed = append(unconfirmed, m)
		}
	}
	slices.SortFunc(alive, bySequence)
	slices.SortFunc(unconfirmed, bySequence)
	return alive, unconfirmed
}

// Renewed takes the server's confirmation of a keep-alive, given when that was sent.
// The server confirms one for a message that it has given away too, so it counts
// only if the lease has not run out meanwhile.
func (t *Term[T]) Renewed(m *Message[T], sent, now time.Duration) {
	if now < m.leaseEnd {
		m.leaseEnd = max(m.leaseEnd, sent+t.lease())
	}
}

// Over reports whether the term has ended, and has no handler or ack to wait for.
// One whose lease has run out is not waited for, as its message is another's by now.
func (t *Term[T]) Over(now time.Duration) bool {
	if t.phase != Lapsed {
		return t.phase == Retiring && t.schedule.count[running]+t.schedule.count[settling] == 0
	}
	for _, m := range t.held {
		if m.stage == running && now < m.leaseEnd {
			return false
		}
	}
	return true
}

// HandBack is the last call of a term. It returns the messages to Nak, so that the
// next term need not wait for ack_wait, and the note for that term. It leaves out
// those that still run, and those that may be another's, which a Nak would take away.
func (t *Term[T]) HandBack(now time.Duration) ([]*Message[T], Note) {
	note := t.note(now)
	return slices.DeleteFunc(t.inOrder(), func(m *Message[T]) bool {
		return m.stage == running || now >= m.leaseEnd
	}), note
}
