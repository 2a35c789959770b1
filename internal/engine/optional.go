package engine

import (
	"slices"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// runnablePlan returns the plan without its optional part, if the boot has found that
// the service cannot have that.
func (i *infrastructure) runnablePlan() plan.Connection {
	required, optional := i.plan.SplitOptional()
	snapshot := i.lastSnapshot()
	for _, s := range optional.Subscriptions {
		_, exists := snapshot.Consumer(s.Stream, s.Consumer.Name())
		if !exists || i.judge(i.part(s.Stream, []plan.Subscription{s}), snapshot).Err() != nil {
			return required
		}
	}
	return i.plan
}

// noteObstacles remembers the changes that had to leave something out. The binder cannot
// foresee them all, since a server's own limits are not in a snapshot.
func (i *infrastructure) noteObstacles(changes []plan.Change) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.hindered = slices.DeleteFunc(slices.Clone(changes), func(c plan.Change) bool { return c.Obstacle == "" })
}

// obstacleTo says what the update of a consumer had to leave out, or returns "".
func (i *infrastructure) obstacleTo(stream, consumer string) string {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, change := range i.hindered {
		if change.Stream.Name == stream && change.Consumer != nil && change.Consumer.Durable == consumer {
			return change.Obstacle
		}
	}
	return ""
}

// withObstacles adds why the server would not make an optional stream, unless the
// findings tell of that already.
func (i *infrastructure) withObstacles(findings []binder.Finding) []binder.Finding {
	i.mu.Lock()
	defer i.mu.Unlock()
	isTold := slices.ContainsFunc(findings, func(f binder.Finding) bool { return f.Code == binder.CodeRetryQueueUnavailable })
	for _, change := range i.hindered {
		if change.Action == plan.Postponed && !isTold {
			findings = append(findings, binder.Unavailable(i.plan, change)...)
		}
	}
	return findings
}
