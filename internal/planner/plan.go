package planner

import (
	"cmp"
	"slices"
	"strings"
	"time"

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
		planned.Publications = append(planned.Publications, c.declaredPublications(p.Target(p.service, c.name))...)
		planned.UnusedKeys = p.unusedTopicKeys(c)
		whole.Connections = append(whole.Connections, planned)
	}
	for _, service := range p.addressees() {
		target := p.Target(service, "")
		c, planned := p.connections[target.ConnectionIndex], &whole.Connections[target.ConnectionIndex]
		for _, k := range kinds {
			sent := c.publications(target, k.name, p.sentTo(service, k))
			sent = slices.DeleteFunc(sent, func(again plan.Publication) bool {
				return slices.ContainsFunc(planned.Publications, func(known plan.Publication) bool {
					return known.Subject == again.Subject && known.Service == again.Service
				})
			})
			planned.Publications = append(planned.Publications, sent...)
		}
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
		planned.Subscriptions = append(planned.Subscriptions, s.partitions(c.bucket())...)
	}
	streams := c.neededStreams()
	planned.Streams = mergeStreams(streams)
	if slices.Contains(streams, c.dlq) {
		// The DLQ's subject is its name.
		planned.Publications = []plan.Publication{{Subject: c.dlq.name(), Kind: c.dlq.kind.name, Stream: c.dlq.name(), Own: true}}
	}
	c.planRegistry(&planned)
	c.planBuckets(&planned)
	c.planRetryQueue(&planned)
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
		if (reads || shapes) && !s.kind.named && !slices.Contains(needed, s.stream) {
			needed = append(needed, s.stream)
		}
		readsAny = readsAny || reads
	}
	needed = append(needed, c.neededTopicStreams()...)
	if readsAny && !c.DLQ.Disabled {
		needed = append(needed, c.dlq)
	}
	return needed
}

// mergeStreams lists each stream once. Several kinds can be bound to one Manual stream,
// which must then meet the needs of them all.
func mergeStreams(streams []*stream) []plan.Stream {
	var names []string
	sharers := map[string][]plan.Stream{}
	for _, s := range streams {
		if sharers[s.name()] == nil {
			names = append(names, s.name())
		}
		sharers[s.name()] = append(sharers[s.name()], s.plan())
	}
	var merged []plan.Stream
	for _, name := range names {
		merged = append(merged, plan.Merge(sharers[name]...))
	}
	return merged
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

// declaredPublications lists what the code says that it publishes.
func (c *connection) declaredPublications(self *Target) []plan.Publication {
	var publications []plan.Publication
	for _, kind := range []plan.Kind{plan.KindBroadcast, plan.KindTopic} {
		publications = append(publications, c.publications(self, kind, c.declared(c.service, kind))...)
	}
	return publications
}

// publications describes the patterns of one kind that are sent to a target.
func (c *connection) publications(target *Target, kind plan.Kind, patterns []string) []plan.Publication {
	var publications []plan.Publication
	needed := c.neededStreams()
	for _, pattern := range slices.Compact(slices.Sorted(slices.Values(patterns))) {
		to := target.Destination(kind, pattern)
		isOwn := target.Own && slices.ContainsFunc(needed, func(s *stream) bool { return s.kind.name == kind && s.name() == to.Stream })
		publications = append(publications, plan.Publication{
			Subject: to.Prefix + pattern, Kind: to.Kind, Service: target.Service, Shared: to.Shared, Stream: to.Stream, Own: isOwn,
			Prefix: to.Prefix, Holders: everythingUnder(to.HolderPrefix), Replies: to.Replies, Ticks: to.Ticks,
		})
	}
	return publications
}
