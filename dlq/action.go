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
	prepare func(context.Context, selection, *row) (step, error)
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
		prepare: func(context.Context, selection, *row) (step, error) {
			return func(_ context.Context, s *state) (string, error) {
				s.Status, s.Cause = StatusDiscarded, ""
				return "", nil
			}, nil
		},
	})
}

// Purge deletes the dead letters of the selected cases that are closed, which
// makes room in their DLQs, and stops listing those cases. The audit keeps them.
func (d *Desk) Purge(ctx context.Context, f Filter, a Action) (Tally, error) {
	return d.act(ctx, f, a, verb{
		name: VerbPurge,
		eligible: func(r *row, s state) bool {
			return r.statusGiven(s).isClosed() && (!s.Purged || s.revision == r.state.revision)
		},
		prepare: func(_ context.Context, _ selection, r *row) (step, error) {
			return func(ctx context.Context, s *state) (string, error) {
				for _, report := range r.reports {
					if err := d.deleteLetter(ctx, report); err != nil {
						return "", err
					}
				}
				s.Status, s.Purged = r.statusGiven(*s), true
				return "", nil
			}, nil
		},
	})
}

func (d *Desk) deleteLetter(ctx context.Context, r *report) error {
	if r.advisory { // others read the capture stream too
		return nil
	}
	// In a DLQ that was recreated meanwhile, the sequences are other letters'.
	first, err := d.api.Get(ctx, r.holder, link.Query{Sequence: r.sequences[0]})
	if err != nil || first == nil || !first.Time.Equal(r.heldAt) {
		return err
	}
	for _, sequence := range slices.Backward(r.sequences) {
		if err := d.api.Call(ctx, "STREAM.MSG.DELETE."+r.holder, map[string]any{"seq": sequence, "no_erase": true}, nil); err != nil {
			return fmt.Errorf("delete it from %s: %w", r.holder, err)
		}
	}
	return nil
}

// run is one action on its selection.
type run struct {
	*Desk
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
	r := &run{Desk: d, Action: a, verb: v, selection: selected, tally: Tally{Selected: len(selected.rows)}}
	if !a.DryRun && slices.ContainsFunc(r.rows, func(row *row) bool { return v.eligible(row, row.state) }) {
		if err := r.begin(ctx, f); err != nil {
			return r.tally, err
		}
	}
	err = r.all(ctx)
	return r.tally, err
}

// begin makes sure, before any case is touched, that the audit takes records.
func (r *run) begin(ctx context.Context, f Filter) error {
	if err := r.provide(ctx, r.config.cases(), r.config.audit()); err != nil {
		return err
	}
	filter, _ := json.Marshal(f) // the view has encoded it before
	detail := fmt.Sprintf("%d selected by %s", len(r.rows), wire.Line(string(filter), maxNoteBytes))
	if r.Force {
		detail += ", forced"
	}
	return r.record(ctx, Record{Actor: r.Actor, Action: r.name, Result: ResultRequested, Detail: detail, Note: r.Note})
}

func (r *run) all(ctx context.Context) error {
	pace := rate.NewLimiter(cmp.Or(rate.Limit(r.Rate), rate.Inf), 1)
	group, working := errgroup.WithContext(ctx)
	if group.SetLimit(actionWidth); r.Force {
		group.SetLimit(1) // the readers of a log may rely on its order
	}
	var cut error
	for _, row := range slices.Backward(r.rows) {
		if cut = working.Err(); cut == nil && !r.DryRun && r.eligible(row, row.state) {
			cut = pace.Wait(working)
		}
		if cut != nil {
			break
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), caseTimeout)
			defer cancel()
			record := Record{Actor: r.Actor, Action: r.name, Case: row.ID, Note: r.Note}
			if err := r.one(ctx, row, &record); err != nil {
				return fmt.Errorf("%s case %s: %w", r.name, row.ID, err)
			}
			r.count(record)
			return nil
		})
	}
	return cmp.Or(group.Wait(), cut)
}

// one claims a case, acts, records that, and only then stores the new status. If
// it is killed between any two, the next run takes the case up again.
func (r *run) one(ctx context.Context, row *row, record *Record) error {
	if record.Result = ResultSkipped; !r.eligible(row, row.state) {
		record.Detail = "it is " + string(row.Status)
		return nil
	}
	perform, err := r.prepare(ctx, r.selection, row)
	if why, refused := errors.AsType[refusal](err); refused {
		if record.Result, record.Detail = ResultRefused, string(why); r.DryRun {
			return nil
		}
		return r.record(ctx, *record)
	}
	if record.Result = ResultDone; err != nil || r.DryRun {
		return err
	}
	s, claimed, err := r.claim(ctx, row, nuid.Next(), r.eligible)
	if !claimed {
		record.Result, record.Detail = ResultSkipped, "another operator was first"
		return err
	}
	if record.Detail, err = perform(ctx, &s); err != nil {
		record.Result, record.Detail = ResultFailed, wire.Line(err.Error(), maxNoteBytes)
	}
	unrecorded := r.record(ctx, *record)
	if unrecorded != nil && record.Result != ResultFailed { // a refusal must be counted all the same
		return unrecorded
	}
	s.Claimed = false
	if _, err = r.writeState(ctx, row, s); errors.Is(err, errConflict) {
		record.Result, record.Detail, err = ResultSkipped, "another operator took it over", nil
	}
	return cmp.Or(unrecorded, err)
}

func (r *run) count(record Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch record.Result {
	case ResultDone:
		r.tally.Done++
	case ResultRefused:
		r.tally.Refused++
	case ResultFailed:
		r.tally.Failed++
	default:
		r.tally.Skipped++
	}
	if r.Progress != nil {
		record.Time = time.Now()
		r.Progress(record, r.tally)
	}
}
