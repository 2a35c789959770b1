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

// noteObstacles remembers why the server would not make an optional stream. The binder
// cannot foresee every reason, since a server's own limits are not in a snapshot.
func (i *infrastructure) noteObstacles(changes []plan.Change) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.obstacles = nil
	for _, change := range changes {
		if change.Action == plan.Postponed && change.Obstacle != "" {
			i.obstacles = append(i.obstacles, binder.Unavailable(i.plan, change)...)
		}
	}
}

// withObstacles adds the obstacles that the findings do not tell of already.
func (i *infrastructure) withObstacles(findings []binder.Finding) []binder.Finding {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, obstacle := range i.obstacles {
		isTold := slices.ContainsFunc(findings, func(f binder.Finding) bool { return f.Code == obstacle.Code })
		if !isTold {
			findings = append(findings, obstacle)
		}
	}
	return findings
}
