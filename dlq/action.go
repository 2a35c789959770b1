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

	"github.com/nats-io/nuid"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	actionWidth = 16
	// caseTimeout bounds the work on a case that has begun, which outlasts a cancellation.
	caseTimeout  = 30 * time.Second
	maxNoteBytes = 1024
)

// ErrInvalidAction matches when an [Action] has a fault, which the error names.
var ErrInvalidAction = errors.New("invalid action")

// Action says who acts, and how.
type Action struct {
	// Actor goes into the audit, and is required.
	Actor string
	// Note goes into the audit too. Each has at most 1 KiB.
	Note string
	// DryRun counts what would be done, and changes nothing.
	DryRun bool
	// Force retries a case also where that reaches other consumers.
	Force bool
	// Rate is the most cases to act on in a second; 0 is no limit.
	Rate float64
	// Progress, if set, is told of each case's record and the tally so far, one
	// call at a time.
	Progress func(Record, Tally)
}

// Tally counts the cases of an action by their [Result].
type Tally struct {
	// Selected is the sum of the others, unless the action was cut short.
	Selected int `json:"selected"`
	Done     int `json:"done"`
	Refused  int `json:"refused"`
	Failed   int `json:"failed"`
	Skipped  int `json:"skipped"`
}

// verb is what differs between the actions.
type verb struct {
	name     Verb
	eligible func(*row, state) bool
	// prepare returns the step for a case, or why it refuses the case. It changes nothing.
	prepare func(context.Context, *run, *row) (step, error)
}

// step acts on a claimed case, and leaves its new state in s.
type step func(ctx context.Context, s *state) (detail string, err error)

// refusal is why a case is not acted on.
type refusal string

func (r refusal) Error() string { return string(r) }

// Resolve closes the selected cases as [StatusDiscarded]. It deletes nothing. Like
// the other actions it goes oldest first, and can be run again after it was cut
// short; its error is about the run, and the tally about the cases.
func (d *Desk) Resolve(ctx context.Context, f Filter, a Action) (Tally, error) {
	return d.act(ctx, f, a, verb{
		name:     VerbResolve,
		eligible: func(r *row, s state) bool { return !r.statusGiven(s).isClosed() },
		prepare: func(context.Context, *run, *row) (step, error) {
			return func(_ context.Context, s *state) (string, error) {
				s.Status, s.Cause = StatusDiscarded, ""
				return "", nil
			}, nil
		},
	})
}

// Purge deletes the dead letters, advisories and statuses of the selected cases
// that are closed, which makes room in their streams, and stops listing those
// cases. The audit keeps them. It ends with [Desk.Tidy].
func (d *Desk) Purge(ctx context.Context, f Filter, a Action) (Tally, error) {
	tally, err := d.act(ctx, f, a, verb{
		name: VerbPurge,
		eligible: func(r *row, s state) bool {
			return r.statusGiven(s).isClosed() && (!s.Purged || s.revision == r.state.revision)
		},
		prepare: func(_ context.Context, work *run, r *row) (step, error) {
			return func(ctx context.Context, s *state) (string, error) {
				complete, err := work.eraseReports(ctx, r)
				if err == nil {
					s.Status, s.Purged, s.obsolete = r.statusGiven(*s), true, complete
				}
				return "", err
			}, nil
		},
	})
	if err != nil || a.DryRun {
		return tally, err
	}
	// What may not be deleted is no fault of the purge, which has hidden it.
	err = d.Tidy(ctx)
	if !errors.Is(err, errUndeletable) {
		return tally, err
	}
	return tally, nil
}

// run is one action on its selection.
type run struct {
	*eraser
	Action
	verb
	selection

	mu    sync.Mutex
	tally Tally
}

func (d *Desk) act(ctx context.Context, f Filter, a Action, v verb) (Tally, error) {
	switch {
	case strings.TrimSpace(a.Actor) == "":
		return Tally{}, fmt.Errorf("%w: it needs an actor, for the audit", ErrInvalidAction)
	case len(a.Actor) > maxNoteBytes || len(a.Note) > maxNoteBytes:
		return Tally{}, fmt.Errorf("%w: the actor and the note may have 1 KiB each", ErrInvalidAction)
	case !(a.Rate >= 0):
		return Tally{}, fmt.Errorf("%w: the rate must not be negative", ErrInvalidAction)
	}
	selected, err := d.selectCases(ctx, f)
	if err != nil {
		return Tally{}, err
	}
	work := &run{eraser: d.newEraser(selected.streams), Action: a, verb: v, selection: selected, tally: Tally{Selected: len(selected.rows)}}
	if !a.DryRun && slices.ContainsFunc(work.rows, func(row *row) bool { return v.eligible(row, row.state) }) {
		err := work.begin(ctx, f)
		if err != nil {
			return work.tally, err
		}
	}
	err = work.all(ctx)
	return work.tally, err
}

// begin makes sure, before any case is touched, that the audit takes records.
func (work *run) begin(ctx context.Context, f Filter) error {
	err := work.provide(ctx, work.config.cases(), work.config.audit())
	if err != nil {
		return err
	}
	work.updateCapture(ctx)
	filter, _ := json.Marshal(f) // the view has encoded it before
	detail := fmt.Sprintf("%d selected by %s", len(work.rows), wire.Line(string(filter), maxNoteBytes))
	if work.Force {
		detail += ", forced"
	}
	return work.record(ctx, Record{Actor: work.Actor, Action: work.name, Result: ResultRequested, Detail: detail, Note: work.Note})
}

func (work *run) all(ctx context.Context) error {
	pace := rate.NewLimiter(cmp.Or(rate.Limit(work.Rate), rate.Inf), 1)
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(actionWidth)
	if work.Force {
		group.SetLimit(1) // the readers of a log may rely on its order
	}
	var cut error
	for _, row := range slices.Backward(work.rows) {
		cut = working.Err()
		if cut == nil && !work.DryRun && work.eligible(row, row.state) {
			cut = pace.Wait(working)
		}
		if cut != nil {
			break
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), caseTimeout)
			defer cancel()
			record := Record{Actor: work.Actor, Action: work.name, Case: row.ID, Note: work.Note}
			err := work.one(ctx, row, &record)
			if err != nil {
				return fmt.Errorf("%s case %s: %w", work.name, row.ID, err)
			}
			work.count(record)
			return nil
		})
	}
	return cmp.Or(group.Wait(), cut)
}

// one claims a case, acts, records that, and only then stores the new status. If
// it is killed between any two, the next run takes the case up again.
func (work *run) one(ctx context.Context, row *row, record *Record) error {
	record.Result = ResultSkipped
	if !work.eligible(row, row.state) {
		record.Detail = "it is " + string(row.Status)
		return nil
	}
	perform, err := work.prepare(ctx, work, row)
	why, refused := errors.AsType[refusal](err)
	if refused {
		record.Result, record.Detail = ResultRefused, string(why)
		if work.DryRun {
			return nil
		}
		return work.record(ctx, *record)
	}
	record.Result = ResultDone
	if err != nil || work.DryRun {
		return err
	}
	s, claimed, err := work.take(ctx, row)
	if !claimed {
		record.Result, record.Detail = ResultSkipped, "another operator was first"
		return err
	}
	record.Detail, err = perform(ctx, &s)
	if err != nil {
		record.Result, record.Detail = ResultFailed, wire.Line(err.Error(), maxNoteBytes)
	}
	unrecorded := work.record(ctx, *record)
	if unrecorded != nil && record.Result != ResultFailed { // a refusal must be counted all the same
		return unrecorded
	}
	err = work.release(ctx, row, s)
	switch {
	case errors.Is(err, errConflict):
		record.Result, record.Detail, err = ResultSkipped, "another operator took it over", nil
	case errors.Is(err, link.ErrFull) && work.name == VerbPurge: // the other cases may make room
		record.Result, record.Detail, err = ResultFailed, err.Error(), nil
	}
	return cmp.Or(unrecorded, err)
}

// take claims the case, unless another operator has dealt with it since it was selected.
func (work *run) take(ctx context.Context, row *row) (s state, ok bool, err error) {
	s, ok, err = work.claim(ctx, row, nuid.Next(), work.eligible)
	if errors.Is(err, link.ErrFull) && work.name == VerbPurge {
		// A purge is what makes room, and two at once do no harm, so it goes on unclaimed.
		s, err = work.readState(ctx, row)
		return s, err == nil && work.eligible(row, s), err
	}
	if !ok || !s.first {
		return s, ok, err
	}
	// A case that was closed and purged meanwhile has no state, just as a new one.
	main, err := work.api.Get(ctx, row.main.holder, link.Query{Sequence: row.main.sequences[0]})
	if err != nil || main != nil && main.Time.Equal(row.main.heldAt) {
		return s, err == nil, err
	}
	_ = work.eraseStates(ctx, s) // or the next tidying does
	return s, false, nil
}

// release stores the case's new state, or deletes the last trace of a purged one.
func (work *run) release(ctx context.Context, row *row, s state) error {
	if s.obsolete {
		err := work.eraseStates(ctx, row.storedStates(s)...)
		if !errors.Is(err, errUndeletable) {
			return err
		}
	}
	s.Claimed = false
	_, err := work.writeState(ctx, row, s)
	return err
}

func (work *run) count(record Record) {
	work.mu.Lock()
	defer work.mu.Unlock()
	switch record.Result {
	case ResultDone:
		work.tally.Done++
	case ResultRefused:
		work.tally.Refused++
	case ResultFailed:
		work.tally.Failed++
	default:
		work.tally.Skipped++
	}
	if work.Progress != nil {
		record.Time = time.Now()
		work.Progress(record, work.tally)
	}
}
