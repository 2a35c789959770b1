package batch

import (
	"cmp"
	"context"
	"slices"

	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/graceful"
)

// search is the calls for one batch: the first, and those that look for the
// message that made it fail. Each further call has half of the messages of an
// earlier one, so there are never more than twice as many calls as messages.
type search[M any] struct {
	ctx     context.Context
	leader  *Ticket
	call    func(context.Context, []M, []error) error
	members []*member[M]
}

// failure is what a call leaves undecided.
type failure[M any] struct {
	// members failed together, and any of them may have made the others fail.
	members []*member[M]
	// errs holds the error of each of them.
	errs []error
	// err is what the call returned.
	err error
	// selective says that the call got past its first message before it failed
	// another, which it could not have done in an outage.
	selective bool
}

// try makes one call. It decides the members but for those that it returns.
func (s search[M]) try(members []*member[M]) failure[M] {
	if len(members) == 0 {
		return failure[M]{}
	}
	if s.leader.Handlers.Err() != nil {
		conclude(context.Canceled, members...)
		return failure[M]{}
	}
	for _, m := range s.members { // the keep-alive's limit is for one call
		if !m.decided || m.Ticket == s.leader {
			m.Delivery.Renew()
		}
	}
	messages, failures := make([]M, len(members)), make([]error, len(members))
	for i, m := range members {
		messages[i] = m.message
	}
	err := s.timed(messages, failures)
	return judge(members, failures, err)
}

// judge decides the members whose outcome a call has proved.
//
// A call that fails several messages and then fails itself proves nothing about
// them. After one bad statement in a transaction, PostgreSQL refuses all the later
// ones, and the handler has no way to tell those from the first.
func judge[M any](members []*member[M], failures []error, err error) failure[M] {
	failedSingly := 0
	for _, own := range failures {
		if own != nil {
			failedSingly++
		}
	}
	f := failure[M]{err: err, selective: failedSingly > 0 && failures[0] == nil}
	for i, m := range members {
		outcome := cmp.Or(failures[i], err)
		onlyOneBlamed := failures[i] != nil && failedSingly == 1
		if err == nil || len(members) == 1 || onlyOneBlamed {
			conclude(outcome, m)
			continue
		}
		f.members = append(f.members, m)
		f.errs = append(f.errs, outcome)
	}
	return f
}

func (s search[M]) timed(messages []M, failures []error) (err error) {
	defer graceful.Recover(&err)
	ctx := s.ctx
	if s.leader.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.leader.Timeout)
		defer cancel()
	}
	return s.call(ctx, messages, failures)
}

// isolate halves a failure that is suspect. When both halves fail it looks like an
// outage, which more calls would not help; but no message is given up on for what
// may be another's fault.
func (s search[M]) isolate(f failure[M], suspect bool) {
	if len(f.members) == 0 {
		return
	}
	worthSearching := (suspect || f.selective) && dispatch.VerdictOf(f.err) != dispatch.Retried
	if !worthSearching && !f.isFinal() {
		for i, m := range f.members {
			conclude(f.errs[i], m)
		}
		return
	}
	half := len(f.members) / 2
	left, right := s.try(f.members[:half]), s.try(f.members[half:])
	s.isolate(left, right.err == nil)
	s.isolate(right, left.err == nil)
}

// isFinal reports whether the failure would be the end of one of its messages.
func (f failure[M]) isFinal() bool {
	return slices.ContainsFunc(f.errs, givesUp) || slices.ContainsFunc(f.members, func(m *member[M]) bool { return m.Last })
}

func givesUp(err error) bool {
	verdict := dispatch.VerdictOf(err)
	return verdict == dispatch.DeadLettered || verdict == dispatch.Dropped
}
