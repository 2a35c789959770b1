package planner

import (
	"maps"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// checkPlan finds the mistakes that show only once the handlers are known.
func (p *Planner) checkPlan(problems *configfile.Problems) {
	for _, c := range p.connections {
		c.checkStreamsAreApart(problems)
		c.checkSubscriptionsAreApart(problems)
		c.checkRetryQueue(problems)
		for _, s := range c.subscriptions {
			s.checkRetries(problems, c)
			s.checkOrder(problems, c, c.path+s.key)
			if !s.kind.named {
				p.checkUnusedSettings(problems, c, s)
			}
		}
	}
	p.checkSubscriptionNames(problems)
	p.checkDeclarations(problems)
}

// checkStreamsAreApart refuses streams that could not be created side by side.
func (c *connection) checkStreamsAreApart(problems *configfile.Problems) {
	streams := c.neededStreams()
	var subjectsOf [][]string
	for i, s := range streams {
		key, subjects := c.path+s.key, s.defaults().Subjects
		subjectsOf = append(subjectsOf, subjects)
		for j, earlier := range streams[:i] {
			theirs := subjectsOf[j]
			switch {
			case s.name() == earlier.name() && (s.isCreated() || earlier.isCreated()):
				problems.Add(key+".stream.name", "%s is also the stream of %s; they can share only a Manual stream", s.name(), earlier.key)
			case s.isCreated() && earlier.isCreated() && subject.AnyOverlap(subjects, theirs...):
				problems.Add(key, "its subjects %v overlap those of %s, %v", subjects, earlier.key, theirs)
			}
		}
	}
}

// checkSubscriptionsAreApart refuses a subscription that would get what is not meant for it.
func (c *connection) checkSubscriptionsAreApart(problems *configfile.Problems) {
	type consumerID struct{ stream, name string }
	usedBy := map[consumerID]string{}
	for _, s := range c.active() {
		planned := s.plan(c.bucket())
		key := c.path + planned.ConfigKey
		if planned.Group != nil {
			c.checkGroup(problems, key, planned.Group)
		}
		if planned.Consumer == nil {
			continue
		}
		filter, _, takesHolders := subject.FirstOverlap(natsconfig.Filters(planned.Consumer.Config), []string{planned.Holders})
		if planned.Holders != "" && s.stream.holdsSchedules() && takesHolders {
			problems.Add(key, "holders-consumed: a handler for %s would receive the holders of schedules (%s), "+
				"and acking a holder deletes its schedule; start the pattern with a literal token", filter, planned.Holders)
		}
		id := consumerID{planned.Stream, planned.Consumer.Name()}
		other, isTaken := usedBy[id]
		if isTaken {
			problems.Add(key+".consumer.durable_name", "%s is also the consumer of %s", id.name, other)
		}
		usedBy[id] = planned.ConfigKey
	}
}

// checkGroup refuses a core subscription that would also hear the messages of a stream.
func (c *connection) checkGroup(problems *configfile.Problems, key string, group *plan.Group) {
	for _, s := range c.plan().Streams {
		ours, theirs, overlaps := subject.FirstOverlap([]string{group.Subject}, s.Config.Subjects)
		if overlaps {
			problems.Add(key+".subject_prefix", "the commands %s overlap the %s subjects %s", ours, s.Kind, theirs)
		}
	}
}

// checkRetries refuses retry delays that a stated max_deliver never lets a message reach.
func (s *subscription) checkRetries(problems *configfile.Problems, c *connection) {
	limit, path := s.given.MaxDeliver, c.path+s.key+"."
	check := func(where string, delays []time.Duration) {
		// A single delay means "this long between attempts", however few there are.
		if limit > 0 && len(delays) > 1 && len(delays) >= limit {
			problems.Add(where, "its %d retry delays take %d attempts, but %sconsumer.max_deliver is %d; remove that key, or some delays",
				len(delays), len(delays)+1, path, limit)
		}
	}
	check(path+"retry", s.config.Retry)
	if isTrue(c.PublisherOnly) {
		return
	}
	for _, pattern := range slices.Sorted(maps.Keys(s.handlers)) {
		check(s.handlers[pattern].label(), s.handlers[pattern].Retry)
	}
}

// checkUnusedSettings refuses settings that do nothing, since a reader of the config would
// rely on them. They may be inherited, so it is enough that any connection has a use for them.
func (p *Planner) checkUnusedSettings(problems *configfile.Problems, c *connection, s *subscription) {
	var stores, provisions, handles bool
	for _, other := range p.connections {
		same := other.preset(s.kind.name)
		stores = stores || !same.inCore()
		provisions = provisions || !isTrue(other.PublisherOnly)
		// A publisher with handlers shares its config with a deployment that runs them.
		handles = handles || len(same.handlers) > 0
	}
	switch {
	case !stores && (s.stream.isShaped() || len(s.stated) > 0):
		problems.Add(c.path+s.key, "its stream and consumer have no effect in core mode; set mode: jetstream, or remove them")
	case !provisions && !handles && s.stream.kind.shared && s.stream.isShaped():
		problems.Add(c.path+s.key, "its stream and keep have no effect, since publisher_only provisions nothing; "+
			"remove publisher_only, which a service without handlers does not need, or remove them")
	}
}
