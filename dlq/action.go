package dlq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxNoteLength is how many characters the note of an [Action] may have.
const MaxNoteLength = 2000

// maxDetailBytes bounds an actor's name, and the texts that the desk stores itself.
const maxDetailBytes = 1024

// ErrInvalidAction matches when an [Action] has a fault, which the error names.
var ErrInvalidAction = errors.New("invalid action")

// Action says who acts, and how.
type Action struct {
	// Actor goes into the audit, and is required.
	Actor string
	// Note goes into the audit too. It may have several lines. One that is longer
	// than [MaxNoteLength] is an error.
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

func (a Action) validate() error {
	length := utf8.RuneCountInString(a.Note)
	switch {
	case strings.TrimSpace(a.Actor) == "" || len(a.Actor) > maxDetailBytes:
		return fmt.Errorf("%w: it needs an actor of at most 1 KiB, for the audit", ErrInvalidAction)
	case length > MaxNoteLength:
		return fmt.Errorf("%w: the note has %d characters, and may have %d", ErrInvalidAction, length, MaxNoteLength)
	case !utf8.ValidString(a.Note):
		return fmt.Errorf("%w: the note is not UTF-8", ErrInvalidAction)
	case !(a.Rate >= 0):
		return fmt.Errorf("%w: the rate must not be negative", ErrInvalidAction)
	}
	return nil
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

// Left counts the cases that the action has not come to.
func (t Tally) Left() int { return t.Selected - t.Done - t.Refused - t.Failed - t.Skipped }

func (t *Tally) add(result Result, cases int) {
	switch result {
	case ResultDone:
		t.Done += cases
	case ResultRefused:
		t.Refused += cases
	case ResultFailed:
		t.Failed += cases
	default:
		t.Skipped += cases
	}
}

// rules are what differs between the verbs.
type rules struct {
	// callsFor reports whether the verb applies to a case of that status.
	callsFor func(*row) bool
	// objection, if set, says why the verb cannot be applied to the case all the same.
	objection func(*job, *row) *refusal
	// prepare returns the step for a case, or a *refusal. It changes nothing.
	prepare func(context.Context, *job, *row) (step, error)
}

// step acts on a claimed case, and leaves its new state in s.
type step func(ctx context.Context, s *state) (detail string, err error)

// refusal is why a case is not acted on.
type refusal struct {
	why string
	// forceable says that [Action.Force] overrules it.
	forceable bool
}

func (r *refusal) Error() string { return r.why }

func rulesOf(verb Verb, f Filter) (rules, error) {
	isClosed := func(r *row) bool { return r.status().isClosed() }
	switch verb {
	case VerbRetry:
		return retrying(f), nil
	case VerbResolve:
		return rules{callsFor: func(r *row) bool { return !isClosed(r) }, prepare: changing(discard)}, nil
	case VerbReopen:
		return rules{callsFor: func(r *row) bool { return isClosed(r) && !r.state.Purged }, prepare: changing(reopen)}, nil
	case VerbPurge:
		return rules{callsFor: isClosed, prepare: preparePurge}, nil
	}
	return rules{}, fmt.Errorf("%w: %.80q is not retry, resolve, reopen or purge", ErrInvalidAction, verb)
}

// changing prepares a step that does nothing but change a case's state.
func changing(change func(*state)) func(context.Context, *job, *row) (step, error) {
	return func(context.Context, *job, *row) (step, error) {
		return func(_ context.Context, s *state) (string, error) {
			change(s)
			return "", nil
		}, nil
	}
}

// Resolve closes the selected cases as [StatusDiscarded]. It deletes nothing. Like
// the other actions it goes oldest first, skips a case that changes before its turn,
// and can be run again after it was cut short. Its error is about the whole, and the
// tally about the cases.
//
// To ask someone first, use [Desk.Preview].
func (d *Desk) Resolve(ctx context.Context, f Filter, a Action) (Tally, error) {
	return d.act(ctx, VerbResolve, f, a)
}

func discard(s *state) { s.Status, s.Cause = StatusDiscarded, "" }

// Reopen makes the selected closed cases [StatusOpen] again. A retry of one then
// publishes its message anew, even if it was retried before.
func (d *Desk) Reopen(ctx context.Context, f Filter, a Action) (Tally, error) {
	return d.act(ctx, VerbReopen, f, a)
}

func reopen(s *state) {
	s.Status, s.Cause = StatusOpen, ""
	s.SpentIDs++
}

// Purge deletes the dead letters, advisories and statuses of the selected cases
// that are closed, which makes room in their streams, and stops listing those
// cases. The audit keeps them. It ends with [Desk.Tidy].
func (d *Desk) Purge(ctx context.Context, f Filter, a Action) (Tally, error) {
	return d.act(ctx, VerbPurge, f, a)
}

func preparePurge(_ context.Context, work *job, r *row) (step, error) {
	return func(ctx context.Context, s *state) (string, error) {
		complete, err := work.eraseReports(ctx, r)
		if err == nil {
			s.Status, s.Purged, s.obsolete = r.status(), true, complete
		}
		return "", err
	}, nil
}

func (d *Desk) act(ctx context.Context, verb Verb, f Filter, a Action) (Tally, error) {
	err := a.validate()
	if err != nil {
		return Tally{}, err
	}
	work, err := d.newJob(ctx, verb, f, a)
	if err != nil {
		return Tally{}, err
	}
	return work.perform(ctx)
}
