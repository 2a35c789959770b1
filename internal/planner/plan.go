package planner

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const defaultRecheckInterval = 5 * time.Minute

// Plan returns the plan for the config and what has been registered so far. The caller
// may change it. The error matches [ErrInvalidConfig] and lists every mistake.
func (p *Planner) Plan() (plan.Plan, error) {
	problems := slices.Clone(p.mistakes)
	p.checkPlan(&problems)
	err := problems.Err(ErrInvalidConfig)
	if err != nil {
		return plan.Plan{}, err
	}
	whole := plan.Plan{Version: plan.Version, Service: p.service}
	for _, c := range p.connections {
		planned := c.plan()
		planned.Publications = append(planned.Publications, p.publicationsToTargets(c)...)
		whole.Connections = append(whole.Connections, planned)
	}
	return whole, nil
}

func (c *connection) plan() plan.Connection {
	planned := plan.Connection{
		Name:                      c.name,
		Management:                c.Provisioning.Management,
		Domain:                    c.Domain,
		InboxPrefix:               strings.TrimSuffix(c.InboxPrefix, "."),
		AllowDestructiveMigration: isTrue(c.Provisioning.AllowDestructiveMigration),
		PruneFilters:              isTrue(c.Provisioning.PruneFilters),
		PreflightStorageCheck:     isTrue(c.Provisioning.PreflightStorageCheck),
		IgnoreWarnings:            slices.Clone(c.Provisioning.IgnoreWarnings),
		Strict:                    isTrue(c.Provisioning.Strict),
		RecheckInterval:           cmp.Or(c.Provisioning.RecheckInterval, defaultRecheckInterval),
	}
	for _, s := range c.active() {
		planned.Subscriptions = append(planned.Subscriptions, s.plan(c.bucket()))
	}
	for _, s := range c.neededStreams() {
		planned.Streams = addStream(planned.Streams, s.plan())
		if s == c.dlq {
			planned.Publications = append(planned.Publications, plan.Publication{Subject: s.name(), Kind: s.kind.name, Stream: s.name()})
		}
	}
	c.planRegistry(&planned)
	planned.Leftovers = c.leftovers(planned.Subscriptions)
	return planned
}

// neededStreams returns those of the connection's streams that belong in the plan.
func (c *connection) neededStreams() []*stream {
	if isTrue(c.PublisherOnly) {
		return nil
	}
	var needed []*stream
	readsAny := false
	for _, s := range c.subscriptions {
		reads := len(s.handlers) > 0 && !s.inCore()
		// A service that only publishes to a shared stream has a say in it too.
		shapes := s.stream.kind.shared && s.stream.isShaped()
		if (reads || shapes) && !slices.Contains(needed, s.stream) {
			needed = append(needed, s.stream)
		}
		readsAny = readsAny || reads
	}
	if readsAny && !c.DLQ.Disabled {
		needed = append(needed, c.dlq)
	}
	return needed
}

// addStream lists each stream once. Several kinds can be bound to one Manual stream,
// which then has the label of the first, and must meet the needs of all.
func addStream(streams []plan.Stream, next plan.Stream) []plan.Stream {
	i := slices.IndexFunc(streams, func(s plan.Stream) bool { return s.Name() == next.Name() })
	// The DLQ is found by its role, so it keeps an entry of its own.
	if i < 0 || next.Role == plan.DeadLetters {
		return append(streams, next)
	}
	first := &streams[i]
	added := slices.DeleteFunc(next.Stated, first.States)
	natsconfig.Copy(&first.Config, next.Config, added...)
	first.Stated = append(first.Stated, added...)
	slices.Sort(first.Stated)
	first.Config.Subjects = subject.Minimize(append(first.Config.Subjects, next.Config.Subjects...))
	first.Scheduling = first.Scheduling || next.Scheduling
	return streams
}

// leftovers says where an earlier version of the service may have left recurring
// schedules, if this one handles none. Only a service that has a durable consumer looks,
// and only in a stream that it would own.
func (c *connection) leftovers(running []plan.Subscription) *plan.Leftovers {
	if !slices.ContainsFunc(running, func(s plan.Subscription) bool { return s.Consumer != nil }) {
		return nil
	}
	for _, s := range c.subscriptions {
		if s.kind.ticks && len(s.handlers) == 0 && s.stream.management == plan.Auto {
			return &plan.Leftovers{Stream: s.stream.name(), Holders: everythingUnder(s.stream.holderPrefix)}
		}
	}
	return nil
}

// publicationsToTargets lists what the config says is sent through the connection.
func (p *Planner) publicationsToTargets(c *connection) []plan.Publication {
	var publications []plan.Publication
	listed := map[plan.Publication]bool{}
	for _, service := range slices.Sorted(maps.Keys(p.targets)) {
		target := p.Target(service, "")
		if target.Connection != c.name {
			continue
		}
		for _, k := range kinds {
			patterns := k.block(p.targets[service].blocks).Patterns
			for _, pattern := range slices.Sorted(slices.Values(patterns)) {
				publication := target.Destination(k.name).publication(service, pattern)
				if !listed[publication] {
					publications = append(publications, publication)
				}
				listed[publication] = true
			}
		}
	}
	return publications
}

func (d *Destination) publication(service, pattern string) plan.Publication {
	if d.Shared {
		service = ""
	}
	return plan.Publication{
		Subject: d.Prefix + pattern, Kind: d.Kind, Service: service, Stream: d.Stream,
		Prefix: d.Prefix, Holders: everythingUnder(d.HolderPrefix), Replies: d.Replies, Ticks: d.Ticks,
	}
}
