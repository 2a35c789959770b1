package jetstream

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning"
)

// Plan returns everything that the service needs of JetStream, given its config
// and the handlers registered so far. It uses no network.
// [provisioning.WritePlan] makes the plan file of it.
//
// The error matches [ErrInvalidConfig] and lists every mistake in registration.
func (m *Module) Plan() (provisioning.Plan, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.plan()
}

func (m *Module) plan() (provisioning.Plan, error) {
	problems := slices.Clone(m.mistakes)
	plan := provisioning.Plan{Version: provisioning.PlanVersion, Service: m.service}
	for _, c := range m.connections {
		planned := m.planConnection(c)
		checkStreams(&problems, c, planned.Streams)
		checkCommands(&problems, c, planned)
		m.checkRetries(&problems, c)
		m.checkPublisherOnly(&problems, c)
		plan.Connections = append(plan.Connections, planned)
	}
	m.checkCoreCommands(&problems)
	m.checkDeclarations(&problems)
	if err := problems.Err(ErrInvalidConfig); err != nil {
		return provisioning.Plan{}, err
	}
	return plan, nil
}

func (m *Module) planConnection(c *connectionSettings) provisioning.Connection {
	planned := provisioning.Connection{
		Name:                      c.name,
		Management:                c.Provisioning.Management,
		Domain:                    c.Domain,
		InboxPrefix:               strings.TrimSuffix(c.InboxPrefix, "."),
		AllowDestructiveMigration: isTrue(c.Provisioning.AllowDestructiveMigration),
		PruneFilters:              isTrue(c.Provisioning.PruneFilters),
		PreflightStorageCheck:     isTrue(c.Provisioning.PreflightStorageCheck),
		IgnoreWarnings:            slices.Clone(c.Provisioning.IgnoreWarnings),
		Strict:                    isTrue(c.Provisioning.Strict),
	}
	for _, k := range kinds {
		var patterns []string
		for _, h := range m.handlersOf(c, k) {
			patterns = append(patterns, h.pattern)
		}
		if k == commandKind && c.RPC.Mode == RPCCore {
			m.planCommands(&planned, c, patterns)
			continue
		}
		handles := slices.ContainsFunc(planned.Streams, func(s provisioning.Stream) bool { return len(s.Handled) > 0 })
		switch {
		case len(patterns) > 0, k == dlqKind && !c.DLQ.Disabled && handles:
			planned.Streams = append(planned.Streams, m.planStream(c, k, patterns))
		case k.shared && shapesStream(k.config(c)) && !isTrue(c.PublisherOnly):
			// A service that only publishes to the shared stream has a say in it too.
			s := m.planStream(c, k, nil)
			s.Consumer = nil
			planned.Streams = append(planned.Streams, s)
		}
	}
	planned.Leftovers = m.planLeftovers(c, planned.Streams)
	if entries := m.registryEntries(c); len(entries) > 0 {
		planned.Streams = append(planned.Streams, planRegistry(c, entries))
	}
	for _, service := range slices.Sorted(maps.Keys(m.targets)) {
		if m.connection(m.targets[service].Connection) == c {
			m.planTarget(&planned, c, service)
		}
	}
	return planned
}

func (m *Module) planCommands(planned *provisioning.Connection, c *connectionSettings, patterns []string) {
	if len(patterns) > 0 {
		prefix := commandKind.prefix(m.service, c.RPC.SubjectPrefix)
		planned.Commands, planned.CommandSubject, planned.CommandQueue = withPrefix(prefix, patterns), prefix+">", commandQueue(m.service)
	}
}

func (m *Module) planStream(c *connectionSettings, k *kind, patterns []string) provisioning.Stream {
	s := k.plan(c, m.service, patterns)
	if k.target != nil {
		s.Prefix = k.prefix(m.service, k.config(c).SubjectPrefix)
	}
	if k == orderedKind {
		s.OrderedFilters = orderedFilters(s)
	}
	m.planAttempts(&s, c, k)
	if s.Consumer != nil && !slices.Contains(s.Consumer.Stated, "max_ack_pending") {
		s.Consumer.Config.MaxAckPending = max(s.Consumer.Config.MaxAckPending, 4*largestBatch(m.handlersOf(c, k)))
	}
	return s
}

func orderedFilters(s provisioning.Stream) []string {
	filters := subject.Minimize(s.Handled)
	wild := slices.DeleteFunc(slices.Clone(filters), subject.IsLiteral)
	for i := range wild {
		// Servers before 2.12 refuse filters that partly overlap.
		if _, _, clash := subject.FirstOverlap(wild[:i], wild[i:i+1]); clash {
			return []string{s.Prefix + ">"}
		}
	}
	return filters
}

func (m *Module) planLeftovers(c *connectionSettings, streams []provisioning.Stream) *provisioning.Leftovers {
	former := scheduleKind.plan(c, m.service, nil)
	consumes := slices.ContainsFunc(streams, func(s provisioning.Stream) bool { return s.Consumer != nil })
	if !consumes || former.Management == Manual || len(m.handlersOf(c, scheduleKind)) > 0 {
		return nil
	}
	return &provisioning.Leftovers{Stream: former.Name(), Holders: former.Holders}
}

func (m *Module) planTarget(planned *provisioning.Connection, c *connectionSettings, service string) {
	to := m.newTarget(service, c.name)
	for _, k := range kinds {
		if k.target == nil {
			continue
		}
		t := provisioning.Target{Service: service, Kind: k.name, Prefix: to.prefixes[k]}
		t.Subjects = withPrefix(t.Prefix, k.target(m.targets[service]).Patterns)
		if t.Core = k == commandKind && to.mode() == RPCCore; !t.Core {
			t.Stream = to.streamName(k)
		}
		if k.holders != "" {
			t.Holders = to.holderPrefix(k) + ">"
		}
		own := slices.IndexFunc(planned.Streams, func(s provisioning.Stream) bool { return s.Kind == k.name })
		switch {
		case len(t.Subjects) == 0:
		case service == m.service && own >= 0 && !t.Core:
			planned.Streams[own].Sent = t.Subjects
		default:
			planned.Targets = append(planned.Targets, t)
		}
	}
}

// customPrefix is the subject_prefix under which service takes a kind, if any.
func (s *settings) customPrefix(c *connectionSettings, k *kind, service string) string {
	if service == s.service {
		return k.config(c).SubjectPrefix
	}
	return k.target(s.targets[service]).SubjectPrefix
}

func (s *settings) rpcMode(c *connectionSettings, service string) RPCMode {
	return cmp.Or(s.targets[service].RPC.Mode, c.RPC.Mode)
}

// checkStreams finds the mistakes that show only once the handlers are known.
func checkStreams(problems *configfile.Problems, c *connectionSettings, streams []provisioning.Stream) {
	for i, s := range streams {
		if s.Kind == provisioning.KindRegistry {
			continue
		}
		key := c.key + kindOf(s.Kind).key
		if s.Scheduling && s.Consumer != nil {
			if filter, _, ok := subject.FirstOverlap(natsconfig.Filters(s.Consumer.Config), []string{s.Holders}); ok {
				problems.Add(key, "holders-consumed: a handler for %s would receive the holders of schedules (%s), "+
					"and acking a holder deletes its schedule; start the pattern with a literal token", filter, s.Holders)
			}
		}
		for _, earlier := range streams[:i] {
			other, auto := kindOf(earlier.Kind).key, s.Management == Auto || earlier.Management == Auto
			_, _, overlap := subject.FirstOverlap(s.Config.Subjects, earlier.Config.Subjects)
			switch same := s.Name() == earlier.Name(); {
			case same && auto:
				problems.Add(key+".stream.name", "%s is also the stream of %s; two kinds can share only a Manual stream", s.Name(), other)
			case same && s.Consumer != nil && earlier.Consumer != nil && s.Consumer.Name() == earlier.Consumer.Name():
				problems.Add(key+".consumer.durable_name", "%s is also the consumer of %s", s.Consumer.Name(), other)
			case overlap && s.Management == Auto && earlier.Management == Auto:
				problems.Add(key, "its subjects %v overlap those of %s, %v", s.Config.Subjects, other, earlier.Config.Subjects)
			}
		}
	}
}

func kindOf(name Kind) *kind {
	return kinds[slices.IndexFunc(kinds, func(k *kind) bool { return k.name == name })]
}

// checkCommands refuses a core subscription that would also hear stored messages.
func checkCommands(problems *configfile.Problems, c *connectionSettings, planned provisioning.Connection) {
	if len(planned.Commands) == 0 {
		return
	}
	for _, s := range planned.Streams {
		if ours, theirs, ok := subject.FirstOverlap([]string{planned.CommandSubject}, s.Config.Subjects); ok {
			problems.Add(c.key+"rpc.subject_prefix", "the commands %s overlap the %s subjects %s", ours, s.Kind, theirs)
		}
	}
}
