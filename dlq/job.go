package dlq

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// actionWidth is how many cases are acted on at once.
	actionWidth = 16
	// caseTimeout bounds the work on a case that has begun, which outlasts a cancellation.
	caseTimeout = 30 * time.Second
)

// job is one action on its cases.
type job struct {
	*eraser
	Action
	rules
	selection
	verb      Verb
	filter    Filter
	consumers *consumerLists
	// rows are the cases to go through, newest first. Each is acted on only if it
	// still stands as its row says.
	rows []*row
	// changed are cases that were confirmed but have changed since, and vanished
	// counts those of them that cannot be named. Both are skipped.
	changed  []*row
	vanished int

	mu    sync.Mutex
	tally Tally
}

// newJob selects the cases as they stand now.
func (d *Desk) newJob(ctx context.Context, verb Verb, f Filter, a Action) (*job, error) {
	rules, err := rulesOf(verb, f)
	if err != nil {
		return nil, err
	}
	selected, err := d.selectCases(ctx, f)
	// A real retry reads each message, and so notices one that is gone. A dry run reads
	// none, so it first checks those that only an advisory points to.
	if err == nil && verb == VerbRetry && a.DryRun && slices.ContainsFunc(selected.rows, func(r *row) bool { return r.main.advisory }) {
		err = d.withIndex(ctx, func(x *index) error { return x.recheckSources(ctx, selected.rows) })
		if err == nil {
			selected, err = d.selectCases(ctx, f)
		}
	}
	if err != nil {
		return nil, err
	}
	a.Note = strings.TrimSpace(strings.ReplaceAll(a.Note, "\r\n", "\n"))
	return &job{
		eraser: d.newEraser(selected.streams), Action: a, rules: rules, selection: selected,
		verb: verb, filter: f, rows: selected.rows, tally: Tally{Selected: len(selected.rows)},
		consumers: newConsumerLists(ctx, d.api),
	}, nil
}

// foresee returns what would become of a case, and why if it would not be done.
func (work *job) foresee(r *row) (result Result, why *refusal) {
	if !work.callsFor(r) {
		return ResultSkipped, &refusal{why: "it is " + string(r.status())}
	}
	if work.objection != nil {
		why = work.objection(work, r)
	}
	if why == nil || why.forceable && work.Force {
		return ResultDone, nil
	}
	return ResultRefused, why
}

// forecast counts what would become of the job's rows.
func (work *job) forecast() (tally Tally) {
	for _, r := range work.rows {
		result, _ := work.foresee(r)
		tally.add(result, 1)
	}
	return tally
}

func (work *job) perform(ctx context.Context) (Tally, error) {
	err := work.ready(ctx)
	if err == nil {
		err = work.announce(ctx)
	}
	if err == nil {
		err = work.all(ctx)
	}
	return work.tally, err
}

// writes reports whether the job has anything to record.
func (work *job) writes() bool { return !work.DryRun && slices.ContainsFunc(work.rows, work.callsFor) }

// ready makes sure, before any case is touched, that the desk's streams exist and
// that the audit has room.
func (work *job) ready(ctx context.Context) error {
	if !work.writes() {
		return nil
	}
	err := work.provide(ctx, work.config.cases(), work.config.audit())
	if err != nil {
		return err
	}
	work.updateCapture(ctx)
	expected := work.forecast()
	return work.checkAuditRoom(ctx, 1+expected.Done+expected.Refused)
}

// announce writes the record with which an action begins.
func (work *job) announce(ctx context.Context) error {
	if !work.writes() {
		return nil
	}
	filter, _ := json.Marshal(work.filter) // This cannot fail, since selecting the cases encoded it too.
	detail := fmt.Sprintf("%d selected by %s", work.tally.Selected, wire.Line(string(filter), maxDetailBytes))
	if work.Force {
		detail += ", forced"
	}
	return work.record(ctx, work.recordOf(nil, ResultRequested, detail))
}

// recordOf returns a record about one case or, given nil, about several.
func (work *job) recordOf(r *row, result Result, detail string) Record {
	record := Record{Actor: work.Actor, Action: work.verb, Result: result, Detail: detail, Note: work.Note}
	if r != nil {
		record.Case = r.id.String()
	}
	return record
}

// all goes through the cases, oldest first.
func (work *job) all(ctx context.Context) error {
	for _, r := range work.changed {
		work.skip(r, changedTo(r.status()), 1)
	}
	if work.vanished > 0 {
		detail := fmt.Sprintf("%d changed after the preview, or can no longer be found", work.vanished)
		work.skip(nil, detail, work.vanished)
	}
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(actionWidth)
	if work.Force {
		group.SetLimit(1) // the readers of a log may rely on its order
	}
	cut := work.dispatch(working, group)
	err := cmp.Or(group.Wait(), cut)
	if err != nil || work.DryRun || work.verb != VerbPurge {
		return err
	}
	err = work.Tidy(ctx)
	if errors.Is(err, errUndeletable) { // The purge has hidden what it may not delete.
		return nil
	}
	return err
}

func changedTo(status Status) string {
	return "it changed after it was selected, and is now " + string(status)
}

// dispatch hands each case that needs work to the group, until ctx ends.
func (work *job) dispatch(ctx context.Context, group *errgroup.Group) error {
	pace := rate.NewLimiter(cmp.Or(rate.Limit(work.Rate), rate.Inf), 1)
	for _, r := range slices.Backward(work.rows) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		result, why := work.foresee(r)
		record := work.recordOf(r, result, "")
		if why != nil {
			record.Detail = why.why
		}
		if work.DryRun || result == ResultSkipped {
			work.count(record, 1)
			continue
		}
		if result == ResultDone {
			err := pace.Wait(ctx)
			if err != nil {
				return err
			}
		}
		group.Go(func() error { return work.one(ctx, r, record) })
	}
	return nil
}

// one sees a case through to its end, even if ctx ends meanwhile.
func (work *job) one(ctx context.Context, r *row, record Record) error {
	if ctx.Err() != nil { // it ended while the case waited for its turn
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), caseTimeout)
	defer cancel()
	var perform step
	var err error
	if record.Result == ResultDone {
		perform, err = work.prepare(ctx, work, r)
	}
	why, refused := errors.AsType[*refusal](err)
	if refused {
		record.Result, record.Detail = ResultRefused, why.why
	}
	switch {
	case record.Result == ResultRefused:
		work.count(record, 1)
		err = work.record(ctx, record)
	case err == nil:
		err = work.apply(ctx, r, record, perform)
	}
	if err != nil {
		return fmt.Errorf("%s case %s: %w", work.verb, record.Case, err)
	}
	return nil
}

// apply claims a case, acts, records that, and only then stores the new status. If
// it is killed between any two, the next action takes the case up again. What it has
// done is counted and stored even if the audit refuses its record.
func (work *job) apply(ctx context.Context, r *row, record Record, perform step) error {
	s, skipped, err := work.take(ctx, r)
	if err != nil {
		return err
	}
	if skipped != "" {
		work.skip(r, skipped, 1)
		return nil
	}
	record.Detail, err = perform(ctx, &s)
	if err != nil {
		record.Result, record.Detail = ResultFailed, wire.Line(err.Error(), maxDetailBytes)
	}
	unrecorded := work.record(ctx, record)
	if unrecorded != nil {
		unrecorded = fmt.Errorf("the result is %q, but the audit lacks it: %w", record.Result, unrecorded)
	}
	err = work.release(ctx, r, s)
	switch {
	case errors.Is(err, errConflict):
		work.skip(r, "another operator took it over", 1)
		return unrecorded
	case err != nil && work.verb == VerbRetry:
		err = fmt.Errorf("the result is %q, but the case does not show it: %w", record.Result, err)
	case err != nil: // The other verbs do nothing but store the status, so they have failed.
		record.Result, record.Detail = ResultFailed, err.Error()
	}
	if errors.Is(err, link.ErrFull) && work.verb == VerbPurge {
		err = nil // the other cases may make room
	}
	work.count(record, 1)
	return cmp.Or(unrecorded, err)
}

// take claims the case, or says why it is skipped.
func (work *job) take(ctx context.Context, r *row) (s state, skipped string, err error) {
	s, ok, err := work.claim(ctx, r)
	if errors.Is(err, link.ErrFull) && work.verb == VerbPurge {
		// A purge is what makes room, and two at once do no harm, so it goes on unclaimed.
		s, err = work.readState(ctx, r)
		ok = r.isAsSelected(s)
	}
	const purged = "it was purged after it was selected"
	switch {
	case err != nil:
		return s, "", err
	case !ok && (s.Purged || s.revision == 0):
		return s, purged, nil
	case !ok:
		return s, changedTo(r.statusGiven(s)), nil
	case !s.first:
		return s, "", nil
	}
	// A case that was closed and purged meanwhile has no state, just as a new one.
	main, err := work.api.Get(ctx, r.main.holder, link.Query{Sequence: r.main.sequences[0]})
	if err != nil || main != nil && main.Time.Equal(r.main.heldAt.time()) {
		return s, "", err
	}
	_ = work.eraseStates(ctx, &s) // If this fails, the next tidying deletes the state.
	return s, purged, nil
}

// release stores the case's new state, or deletes the last trace of a purged one.
func (work *job) release(ctx context.Context, r *row, s state) error {
	if s.obsolete {
		err := work.eraseStates(ctx, r.storedStates(&s)...)
		if !errors.Is(err, errUndeletable) {
			return err
		}
	}
	s.Claimed = false
	_, err := work.writeState(ctx, r, s)
	return err
}

// skip counts a case that has changed since it was selected or, given nil, several.
func (work *job) skip(r *row, why string, cases int) {
	record := work.recordOf(r, ResultSkipped, why)
	record.Changed = true
	work.count(record, cases)
}

// count adds a record that stands for so many cases to the tally.
func (work *job) count(record Record, cases int) {
	work.mu.Lock()
	defer work.mu.Unlock()
	work.tally.add(record.Result, cases)
	if work.Progress != nil {
		record.Time = time.Now()
		work.Progress(record, work.tally)
	}
}
