package binder

import (
	"fmt"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// checkConflicts reports the changes that the account has no room for, and those
// that would delete what is still needed.
func (e entity) checkConflicts() {
	if e.isMigrating() {
		return // the stream's limits are the migration's, and its backup takes room for now
	}
	for _, conflict := range e.Exceeds {
		fix := "raise the limit, or delete what is unused"
		if conflict.Field != "" {
			fix = "set " + e.Key(conflict.Field) + " to a value that fits, or raise the limit"
		}
		e.fail(Finding{Code: CodeLimitExceeded, Problem: conflict.Problem, Fix: fix})
	}
	for _, conflict := range e.Deletes {
		e.fail(Finding{
			Code:    CodeEvictsUnhandled,
			Problem: conflict.Problem,
			Fix: "leave " + e.Key(conflict.Field) + " as it was until they are handled; if they may go, first remove them with: " +
				e.command("stream purge", []string{e.Stream.Name}),
		})
	}
}

func (e entity) checkReplicas() {
	if e.Shortfall == "" || e.isMigrating() {
		return
	}
	e.warn(Finding{
		Code:    CodeFewReplicas,
		Problem: "it has too few replicas to outlive the loss of a server: " + e.Shortfall,
		Wanted:  fmt.Sprint(plan.DefaultReplicas), Found: fmt.Sprint(e.Stream.Replicas),
		Fix: fmt.Sprintf("set %s to %d once the system has room, or to %d to accept it",
			e.Key("num_replicas"), plan.DefaultReplicas, e.Stream.Replicas),
	})
}
