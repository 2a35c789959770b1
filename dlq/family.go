package dlq

import (
	"cmp"
	"slices"
	"strings"
)

// family is the reports and states that have one [failureKey]. That is one case, unless several
// consumers of a service failed on the message, or the source stream was
// recreated and its sequence failed again.
type family struct {
	reports []*report
	states  map[caseID]state
	rows    []*row
	// purged are the cases of which a purge had to leave something. They are not listed.
	purged []*row
}

// row is a case as the desk lists it. A case that changes gets a new row, so a
// row can be read without the index. Only the index reads and writes stale.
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
	// former are the states under the IDs that it has had before, oldest first.
	former []state
	// wasUntagged says that it was acted on under an ID without its tag.
	wasUntagged bool
	stale       bool
}

// regroup sorts the reports into cases.
func (f *family) regroup() {
	ids := make([]caseID, len(f.reports))
	for i, r := range f.reports {
		ids[i] = f.caseOf(r)
	}
	f.rows, f.purged = nil, nil
	for i, id := range ids {
		if slices.Index(ids, id) < i {
			continue
		}
		var reports []*report
		for j, r := range f.reports {
			if ids[j] == id {
				reports = append(reports, r)
			}
		}
		r := f.rowOf(id, reports)
		switch {
		case r == nil:
		case r.state.Purged && (r.main.advisory || r.Type == TypeExpired):
			f.purged = append(f.purged, r)
		default:
			f.rows = append(f.rows, r)
		}
	}
}

// caseOf returns the ID of a report's case. An advisory does not say when its
// message was stored, so it is taken to be about the last one stored before it.
func (f *family) caseOf(r *report) caseID {
	id := r.id
	if id.stamp != 0 {
		return id
	}
	at := r.heldAt.UnixMilli()
	consider := func(other caseID) {
		if other.tag == r.id.tag && other.stamp > 0 && other.stamp >= id.stamp && other.stamp <= at {
			id = other
		}
	}
	for _, other := range f.reports {
		if other.anonymous && other.id.stamp > id.stamp && other.id.stamp <= at {
			id = other.id
		}
	}
	for _, other := range f.reports {
		consider(other.id)
	}
	for other := range f.states {
		consider(other)
	}
	return id
}

// find also takes an ID that a case has had before, without its stamp or its
// tag, as long as that can mean only one case.
func (f *family) find(id caseID) *row {
	var candidates []*row
	for _, r := range f.rows {
		if r.id == id {
			return r
		}
		if (id.stamp == 0 || id.stamp == r.id.stamp) && (id.tag == noTag || id.tag == r.id.tag) {
			candidates = append(candidates, r)
		}
	}
	if len(candidates) > 1 {
		candidates = slices.DeleteFunc(candidates, func(r *row) bool { return !r.wasUntagged })
	}
	if len(candidates) != 1 {
		return nil
	}
	return candidates[0]
}

// rowOf returns nil if the reports make no case.
func (f *family) rowOf(id caseID, reports []*report) *row {
	var main *report
	for _, r := range reports {
		if r.opensCase() && (main == nil || r.outranks(main)) {
			main = r
		}
	}
	if main == nil {
		return nil
	}
	r := &row{Case: main.Case, id: id, reports: reports, main: main}
	f.findState(r)
	for _, other := range reports {
		r.Consumer = cmp.Or(r.Consumer, other.Consumer)
	}
	r.lost = main.advisory && main.Type != TypeMalformed && !main.source.found
	if main.source.subject != "" {
		r.Subject, r.Redrives = main.source.subject, main.source.redrives
	}
	r.ID = id.String()
	r.Status = r.statusGiven(r.state)
	if r.Status == StatusFailed {
		r.Cause = r.state.Cause
	}
	return r
}

// outranks reports whether r says more about their case than the other does.
func (r *report) outranks(other *report) bool {
	switch {
	case r.rank() != other.rank():
		return r.rank() > other.rank()
	case r.advisory:
		return r.heldAt.After(other.heldAt)
	}
	return r.LastSequence > other.LastSequence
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

// findState looks for the case's state under its ID, and under those that it has
// had before.
func (f *family) findState(r *row) {
	// An operator may have acted on the advisory before the letter came.
	early := caseID{key: r.id.key, tag: r.id.tag}
	s := f.states[early]
	if r.id.stamp != 0 && s.Covers.UnixMilli() >= r.id.stamp {
		r.former = append(r.former, s)
	}
	// The first release had no tags. Its state belongs to the one consumer whose
	// report it acted on.
	for _, untagged := range slices.Compact([]caseID{{key: r.id.key}, {key: r.id.key, stamp: r.id.stamp}}) {
		s := f.states[untagged]
		if r.id.tag != noTag && slices.ContainsFunc(r.reports, s.isFor) {
			r.former = append(r.former, s)
			r.wasUntagged = true
		}
	}
	own, acted := f.states[r.id]
	isAnothers := func(other *report) bool { return own.isFor(other) && !slices.Contains(r.reports, other) }
	switch {
	case !acted:
		r.state = r.inherited()
	case r.id.tag == noTag && slices.ContainsFunc(f.reports, isAnothers):
		r.state = own.blank()
	default:
		r.state = own.about(r.id, r.main)
	}
}

// inherited returns the state that applies while the case has none of its own.
func (r *row) inherited() state {
	if len(r.former) == 0 {
		return state{}
	}
	s := r.former[len(r.former)-1].about(r.id, r.main)
	s.revision, s.Claimed = 0, false
	return s
}

// storedStates returns all the states that the case has, with its current one last.
func (r *row) storedStates(current state) []state {
	return append(slices.Clone(r.former), current)
}

// statusGiven returns the status that the case has if s is its state.
func (r *row) statusGiven(s state) Status {
	switch {
	case s.Status.isClosed():
		return s.Status
	case r.main.isDrop():
		return StatusDiscarded
	case r.lost:
		return StatusUnavailable
	}
	return cmp.Or(s.Status, StatusOpen)
}

func newestFirst(a, b *row) int {
	order := b.FailedAt.Compare(a.FailedAt)
	if order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(b.main.sequences[0], a.main.sequences[0]), strings.Compare(a.ID, b.ID))
}
