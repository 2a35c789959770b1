package dispatch

import (
	"errors"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/internal/graceful"
)

// Outcome is what became of one delivery.
type Outcome string

// The outcomes. jetstream documents them for users.
const (
	Acked        Outcome = "acked"
	Retried      Outcome = "retried"
	DeadLettered Outcome = "dead-lettered"
	Failed       Outcome = "failed"
	Dropped      Outcome = "dropped"
	Skipped      Outcome = "skipped"
	Held         Outcome = "held"
)

// Verdict is an error that chooses its own outcome.
type Verdict struct {
	Outcome Outcome
	Delay   time.Duration // of a retry
	Cause   error         // may be nil
}

func (v *Verdict) Error() string {
	if v.Cause == nil {
		return fmt.Sprintf("%s at the handler's request", v.Outcome)
	}
	return v.Cause.Error()
}

func (v *Verdict) Unwrap() error { return v.Cause }

// VerdictOf returns the outcome that err asks for, or "".
func VerdictOf(err error) Outcome {
	verdict := verdictIn(err)
	if verdict == nil {
		return ""
	}
	return verdict.Outcome
}

// verdictIn returns nil for a plain error.
func verdictIn(err error) *Verdict { return find[*Verdict](err) }

// find is [errors.AsType] for a handler's error, whose Unwrap method may panic.
func find[E error](err error) E {
	var brokenUnwrap error
	defer graceful.Recover(&brokenUnwrap)
	found, _ := errors.AsType[E](err)
	return found
}

// Outage is a plain error whose handler knows that the message is not to blame.
type Outage struct{ Cause error }

func (o *Outage) Error() string { return o.Cause.Error() }

func (o *Outage) Unwrap() error { return o.Cause }

// Reason is the text of err. An Error method is user code, and one that panics,
// as a typed nil's does, must not take the process with it; fmt sees to that.
func Reason(err error) string { return fmt.Sprint(err) }
