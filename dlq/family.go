package dlq

import (
	"cmp"
	"slices"
)

// family is the reports and states that have one [failureKey]. That is one case, unless several
// consumers of a service failed on the message, or the source stream was
// recreated and its sequence failed again.
type family struct {
	// reports is only added to or replaced, since rows may share it.
	reports []*report
	states  []*state
	rows    []*row
	// purged are the cases of which a purge had to leave something. They are not listed.
	purged []*row
}

// row is a case as the desk lists it. A case that changes gets a new row, so a
// row can be read without the index. Only the index reads and writes stale.
type row struct {
	id      caseID
	group   groupID
	reports []*report
	// main is the report that says most, and through which the message is found.
	main *report
	// envelope and lost are those of main when the row was made. envelope is never nil.
	envelope *envelope
	// state is the one that applies, with the revision that an action must replace.
	state *state
	// former are the states under the IDs that it has had before, oldest first.
	former []*state
	lost   bool
	// wasUntagged says that it was acted on under an ID without its tag.
	wasUntagged bool
	stale       bool
}

// What the rows without a state or an envelope share.
var (
	noState    state
	noEnvelope envelope
)

func (r *row) status() Status { return r.statusGiven(*r.state) }

// consumer is the first that a report names. A NestJS letter names none.
func (r *row) consumer() string {
	consumer := r.main.consumer
	for _, other := range r.reports {
		consumer = cmp.Or(consumer, other.consumer)
	}
	return consumer
}

// party is whoever failed: the service, or the consumer of another client.
func (r *row) party() string { return cmp.Or(r.main.service, r.consumer()) }

func (r *row) toCase() Case {
	main := r.main
	c := Case{
		ID: r.id.String(), Status: r.status(), Type: main.failure, Reason: main.reason, Group: r.group.String(),
		Attempts: main.attempts, FailedAt: main.failedAt.time(), Subject: r.envelope.subject, Redrives: r.envelope.redrives,
		Service: main.service, Stream: main.stream, Consumer: r.consumer(), Sequence: main.sequence, LastSequence: main.lastSequence,
	}
	if c.Status == StatusFailed {
		c.Cause = r.state.Cause
	}
	return c
}

// state returns nil if none is stored under the ID.
func (f *family) state(id caseID) *state {
	for _, s := range f.states {
		if s.id == id {
			return s
		}
	}
	return nil
}

func (f *family) forget(s *state) {
	f.states = slices.DeleteFunc(f.states, func(other *state) bool { return other == s })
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
		reports := f.reports // which are those of one case, as a rule
		if slices.ContainsFunc(ids, func(other caseID) bool { return other != id }) {
			reports = slices.DeleteFunc(slices.Clone(reports), func(r *report) bool { return f.caseOf(r) != id })
		}
		r := f.rowOf(id, reports)
		switch {
		case r == nil:
		case r.state.Purged && (r.main.advisory || r.main.failure == TypeExpired):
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
	at := r.heldAt.time().UnixMilli()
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
	for _, other := range f.states {
		consider(other.id)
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
	r := &row{id: id, reports: reports, main: main, envelope: cmp.Or(main.envelope, &noEnvelope), lost: main.lost}
	r.group = groupOf(r.party(), main.reason)
	f.findState(r)
	return r
}

// outranks reports whether r says more about their case than the other does.
func (r *report) outranks(other *report) bool {
	switch {
	case r.rank() != other.rank():
		return r.rank() > other.rank()
	case r.advisory, r.mayRecur():
		return r.heldAt > other.heldAt
	}
	return r.lastSequence > other.lastSequence
}

// mayRecur reports whether a later letter under the same ID tells of a new failure, as
// after a replay. An ordered letter, which has no consumer, is repeated at every boot.
func (r *report) mayRecur() bool {
	return !r.advisory && r.consumer != "" && r.failure != TypeExpired && r.failure != TypeMalformed
}

// rank puts a whole letter first, and an advisory last.
func (r *report) rank() int {
	switch {
	case r.advisory:
		return 0
	case r.failure == TypeMalformed:
		return 1
	}
	return 2
}

// findState looks for the case's state under its ID, and under those that it has
// had before.
func (f *family) findState(r *row) {
	// An operator may have acted on the advisory before the letter came.
	early := f.state(caseID{key: r.id.key, tag: r.id.tag})
	if early != nil && r.id.stamp != 0 && early.Covers.UnixMilli() >= r.id.stamp {
		r.former = append(r.former, early)
	}
	// The first release had no tags. Its state belongs to the one consumer whose
	// report it acted on.
	for _, untagged := range slices.Compact([]caseID{{key: r.id.key}, {key: r.id.key, stamp: r.id.stamp}}) {
		s := f.state(untagged)
		if s != nil && r.id.tag != noTag && slices.ContainsFunc(r.reports, s.isFor) {
			r.former = append(r.former, s)
			r.wasUntagged = true
		}
	}
	own := f.state(r.id)
	isAnothers := func(other *report) bool { return own.isFor(other) && !slices.Contains(r.reports, other) }
	switch {
	case own == nil:
		r.state = r.inherited()
	case r.id.tag == noTag && slices.ContainsFunc(f.reports, isAnothers):
		r.state = own.blank()
	default:
		r.state = own.about(r.id, r.main)
	}
}

// inherited returns the state that applies while the case has none of its own.
func (r *row) inherited() *state {
	if len(r.former) == 0 {
		return &noState
	}
	s := *r.former[len(r.former)-1].about(r.id, r.main)
	s.revision, s.Claimed = 0, false
	return &s
}

// storedStates returns all the states that the case has, with its current one last.
func (r *row) storedStates(current *state) []*state {
	return append(slices.Clone(r.former), current)
}

// statusGiven returns the status that the case has if s is its state.
func (r *row) statusGiven(s state) Status {
	switch {
	case s.Status.isClosed():
		return s.Status
	case r.main.isDrop() && s.Status == "":
		return StatusDiscarded
	case r.lost:
		return StatusUnavailable
	}
	return cmp.Or(s.Status, StatusOpen)
}
