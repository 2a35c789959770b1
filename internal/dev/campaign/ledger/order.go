package ledger

import (
	"maps"
	"slices"
)

// keyOrder has, for each key, the sequences that were handled, in rising order.
type keyOrder map[int][]uint64

// note lets a message run again, as it may after a fault. Its first run must not come
// after that of a later message with its key.
func (k keyOrder) note(r Record, breaches *Breaches) {
	key := Message{ID: r.ID}.Key()
	handled := k[key]
	i, isRepeat := slices.BinarySearch(handled, r.Sequence)
	if isRepeat {
		return
	}
	if i < len(handled) {
		breaches.add(Keyed, OutOfOrder, "key %d: sequence %d came after %d", key, r.Sequence, handled[len(handled)-1])
	}
	k[key] = slices.Insert(handled, i, r.Sequence)
}

// streamOrder has, for each process, the ordered messages that it has handled.
type streamOrder map[uint32][]position

type position struct {
	sequence uint64
	id       int
}

func (s streamOrder) note(r Record) {
	s[r.Process] = append(s[r.Process], position{r.Sequence, r.ID})
}

// check demands that each process has read the one history from its start, with no
// gap or repeat, and that the running ones have reached its end.
func (s streamOrder) check(running []uint32, breaches *Breaches) {
	history := s.history()
	for process, read := range s {
		for i, p := range read {
			if i >= len(history) || p != history[i] {
				breaches.add(Ordered, OutOfOrder, "process %d got sequence %d, message %d, in place %d", process, p.sequence, p.id, i+1)
				break
			}
		}
	}
	for _, process := range running {
		if len(s[process]) < len(history) {
			breaches.add(Ordered, Stuck, "process %d has %d messages of %d", process, len(s[process]), len(history))
		}
	}
}

// history is every message that some process has read, by sequence.
func (s streamOrder) history() []position {
	ids := map[uint64]int{}
	for _, read := range s {
		for _, p := range read {
			ids[p.sequence] = p.id
		}
	}
	var history []position
	for _, sequence := range slices.Sorted(maps.Keys(ids)) {
		history = append(history, position{sequence, ids[sequence]})
	}
	return history
}
