package dlq

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/wire"
)

// family is all that has one failure key. That is one case, unless the source
// stream was recreated and its sequence failed again.
type family struct {
	reports []*report
	// states are keyed by stamp.
	states map[int64]state
	rows   []*row
}

// row is a case as the desk lists it. But for stale, it never changes.
type row struct {
	Case
	id      caseID
	group   string
	reports []*report
	// main is the report through which the message is found.
	main *report
	// lost says that it has no letter, and that its message has left its stream.
	lost bool
	// state is the one that applies, with the revision that an action must replace.
	state state
	stale bool
}

// regroup sorts the reports into cases.
func (f *family) regroup(key failureKey) {
	stamps := slices.Collect(maps.Keys(f.states))
	for _, r := range f.reports {
		stamps = append(stamps, r.id.stamp)
	}
	slices.Sort(stamps)
	stamps = slices.Compact(stamps)
	f.rows = nil
	for i, stamp := range stamps {
		// An advisory is about the last message that was stored before it.
		others := func(r *report) bool {
			if r.id.stamp != 0 {
				return r.id.stamp != stamp
			}
			at := r.heldAt.UnixMilli()
			return at < stamp || i+1 < len(stamps) && at >= stamps[i+1]
		}
		if row := f.rowOf(caseID{key, stamp}, slices.DeleteFunc(slices.Clone(f.reports), others)); row != nil {
			f.rows = append(f.rows, row)
		}
	}
}

// rowOf returns nil if the reports make no case, or a purged one.
func (f *family) rowOf(id caseID, reports []*report) *row {
	var main *report
	for _, r := range reports {
		if r.opensCase() && (main == nil || r.rank() > main.rank() || r.advisory && r.rank() == main.rank() && r.heldAt.After(main.heldAt)) {
			main = r
		}
	}
	if main == nil {
		return nil
	}
	r := &row{Case: main.Case, id: id, reports: reports, main: main, state: f.stateOf(id, main)}
	if r.state.Purged && main.advisory {
		return nil
	}
	for _, other := range reports {
		r.Consumer = cmp.Or(r.Consumer, other.Consumer)
	}
	if r.lost = main.advisory && main.Type != TypeMalformed && !main.source.found; main.source.subject != "" {
		r.Subject, r.Redrives = main.source.subject, main.source.redrives
	}
	r.ID, r.Status = id.String(), r.statusGiven(r.state)
	if r.Status == StatusFailed {
		r.Cause = r.state.Cause
	}
	return r
}

// rank puts a whole letter first, and an advisory last.
func (r *report) rank() int {
	switch {
	case r.advisory:
		return 0
	case r.Type == TypeMalformed:
		return 1
	}
	return 2
}

func (f *family) stateOf(id caseID, main *report) state {
	own, acted := f.states[id.stamp]
	// An operator may have acted on the advisory before the letter came.
	if early := f.states[0]; !acted && id.stamp != 0 && early.Covers.UnixMilli() >= id.stamp {
		early.revision, early.Claimed = 0, false
		return early
	}
	return own.about(id, main)
}

func (r *row) statusGiven(s state) Status {
	switch main := r.main; {
	case s.Status.isClosed():
		return s.Status
	case main.advisory && strings.HasPrefix(main.Reason, wire.Dropped):
		return StatusDiscarded
	case r.lost:
		return StatusUnavailable
	}
	return cmp.Or(s.Status, StatusOpen)
}

func newestFirst(a, b *row) int {
	if order := b.FailedAt.Compare(a.FailedAt); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(b.main.sequences[0], a.main.sequences[0]), strings.Compare(a.ID, b.ID))
}
