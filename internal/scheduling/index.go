package scheduling

import (
	"cmp"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/link"
)

// index knows when to look again at each holder under one filter. The server
// cannot list holders by their due time, so each is read once to learn it. A million
// of them take 16 MB here, and no further read until they are due.
type index struct {
	filter string
	// entries are in the order of their sequences.
	entries []entry
	// discovered is the sequence up to which the stream has been read.
	discovered uint64
	// resumeAt is where the last revisit ran out of time, so that all get their turn.
	resumeAt uint64
}

type entry struct {
	sequence uint64
	lookAt   int64 // in Unix milliseconds on the server's clock
}

// reader is what an index needs of a [Watcher]'s round.
type reader interface {
	// next returns the first message that matches filter from a sequence on, or nil.
	next(filter string, from uint64) (*link.Stored, error)
	// examine returns when to look at a message again, or the zero time for never.
	examine(*link.Stored) (time.Time, error)
	hasTime() bool
}

// discover reads the holders that are new, up to the stream's last sequence.
func (x *index) discover(r reader, last uint64) error {
	for x.discovered < last && r.hasTime() {
		stored, err := r.next(x.filter, x.discovered+1)
		if err != nil {
			return err
		}
		if stored == nil {
			x.discovered = last
			return nil
		}
		lookAt, err := r.examine(stored)
		if err != nil {
			return err
		}
		if !lookAt.IsZero() {
			x.entries = append(x.entries, entry{stored.Sequence, lookAt.UnixMilli()})
		}
		x.discovered = stored.Sequence
	}
	return nil
}

// revisit examines the holders whose time has come, and forgets those that are gone.
// One read passes over a whole run of holders that have fired.
func (x *index) revisit(r reader, now time.Time) error {
	const dropped = 0
	defer func() {
		x.entries = slices.DeleteFunc(x.entries, func(e entry) bool { return e.sequence == dropped })
	}()
	var found *link.Stored // the first holder from the sequence that was last asked for
	var goneBelow uint64   // the reads so far show that no holder is left before this sequence
	for i := range x.entries {
		e := &x.entries[i]
		isDue := e.sequence >= x.resumeAt && e.lookAt <= now.UnixMilli()
		if isDue && e.sequence > goneBelow {
			if !r.hasTime() {
				x.resumeAt = e.sequence
				return nil
			}
			var err error
			found, err = r.next(x.filter, e.sequence)
			if err != nil {
				return err
			}
			goneBelow = x.discovered + 1
			if found != nil {
				goneBelow = found.Sequence
			}
		}
		switch {
		case e.sequence < goneBelow:
			e.sequence = dropped
		case isDue:
			lookAt, err := r.examine(found)
			if err != nil {
				return err
			}
			e.lookAt = lookAt.UnixMilli()
			if lookAt.IsZero() {
				e.sequence = dropped
			}
		}
	}
	x.resumeAt = 0
	return nil
}

// watchAgain takes back a holder that examine had let go.
func (x *index) watchAgain(sequence uint64, lookAt time.Time) {
	at, _ := slices.BinarySearchFunc(x.entries, sequence, func(e entry, s uint64) int { return cmp.Compare(e.sequence, s) })
	x.entries = slices.Insert(x.entries, at, entry{sequence, lookAt.UnixMilli()})
}
