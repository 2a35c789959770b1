package batch

import (
	"context"
	"slices"

	"github.com/jetbind/jetbind/internal/dispatch"
)

// search is the calls for one batch: the first, and those that look for the
// message that made it fail.
type search[M any] struct {
	ctx     context.Context
	leader  *Ticket
	call    func(context.Context, []M, []error) error
	members []*member[M]
}

// failure is the members that share the error of a call with others.
type failure[M any] struct {
	members []*member[M]
	err     error
}

// try makes one call. It decides the members but for those that it returns.
func (s search[M]) try(members []*member[M]) (f failure[M]) {
	if len(members) == 0 {
		return f
	}
	if s.leader.Handlers.Err() != nil {
		decide(context.Canceled, members...)
		return f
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
	f.err = s.timed(messages, failures)
	for i, m := range members {
		switch {
		case failures[i] != nil:
			decide(failures[i], m)
		case f.err == nil || len(members) == 1:
			decide(f.err, m)
		default:
			f.members = append(f.members, m)
		}
	}
	return f
}

func (s search[M]) timed(messages []M, failures []error) (err error) {
	defer dispatch.Recover(&err)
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
	verdict := dispatch.VerdictOf(f.err)
	final := verdict == dispatch.DeadLettered || verdict == dispatch.Dropped ||
		slices.ContainsFunc(f.members, func(m *member[M]) bool { return m.Last })
	if !final && (!suspect || verdict == dispatch.Retried) {
		decide(f.err, f.members...)
		return
	}
	left, right := s.try(f.members[:len(f.members)/2]), s.try(f.members[len(f.members)/2:])
	s.isolate(left, right.err == nil)
	s.isolate(right, left.err == nil)
}
