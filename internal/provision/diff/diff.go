// Package diff compares a plan with a snapshot, and works out what provisioning would
// write. It uses no network, so the binder judges the same changes that are then applied.
package diff

import (
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Stream is a planned stream, together with all else in the plan that bears on it.
type Stream struct {
	plan.Stream
	// Subscriptions are all that read the stream. Durables are those of them that
	// have a durable consumer.
	Subscriptions, Durables []plan.Subscription
	// Handled lists the subjects that the service takes from the stream, and Sent
	// those that must be accepted when they are published to it.
	Handled, Sent []string
	// EssentialsOnly is as in [plan.Connection].
	EssentialsOnly bool
	// Shortfall says why Config was given fewer than the default replicas.
	Shortfall string

	pruneFilters bool
	mayMigrate   bool
}

// Streams returns the streams of c, in its order.
func Streams(c plan.Connection) []Stream {
	streams := make([]Stream, len(c.Streams))
	for i, planned := range c.Streams {
		s := Stream{
			Stream:         planned,
			Subscriptions:  c.SubscriptionsOn(planned.Name()),
			Handled:        c.HandledOn(planned.Name()),
			Sent:           c.SentTo(planned.Name()),
			EssentialsOnly: c.EssentialsOnly,
			pruneFilters:   c.PruneFilters,
			mayMigrate:     c.AllowDestructiveMigration,
		}
		for _, subscription := range s.Subscriptions {
			if subscription.Consumer != nil {
				s.Durables = append(s.Durables, subscription)
			}
		}
		if s.Role == plan.Records {
			s.Sent = s.Config.Subjects // a desk needs them all, also those that only the server publishes
		}
		streams[i] = s
	}
	return streams
}

// HasReader reports whether each replica reads the stream for itself.
func (s Stream) HasReader() bool {
	return slices.ContainsFunc(s.Subscriptions, func(sub plan.Subscription) bool { return sub.Reader != nil })
}

// toWrite picks, from the stated fields of s or of a consumer, those to write to
// an entity that exists.
func (s Stream) toWrite(stated []string) []string {
	if s.EssentialsOnly {
		return nil
	}
	return stated
}

// Step is all that provisioning would do about one stream.
type Step struct {
	// Stream has its defaults fitted to the system that the snapshot shows.
	Stream Stream
	Change plan.Change
	// Consumers has one change for each of the stream's Durables, in their order.
	Consumers []plan.Change
}

// Changes lists the stream's change, followed by those of its consumers.
func (s Step) Changes() []plan.Change { return append([]plan.Change{s.Change}, s.Consumers...) }

// Steps returns what provisioning would do about each stream of c, in its order.
// An absent Manual entity is Bound, with the config that would fit.
func Steps(c plan.Connection, snapshot plan.Snapshot) []Step {
	var steps []Step
	room := newLedger(snapshot)
	for _, s := range fit(Streams(c), snapshot) {
		step := Step{Stream: s, Change: s.Change(snapshot)}
		step.Change.Exceeds = room.conflicts(step.Change)
		step.Change.Deletes = Deletions(step.Change, snapshot.Streams[s.Name()])
		room.enter(step.Change)
		step.addConsumers(snapshot)
		step.planMigration(snapshot)
		steps = append(steps, step)
	}
	return steps
}

// Changes is [Steps] as one list: each stream, followed by its durable consumers.
func Changes(c plan.Connection, snapshot plan.Snapshot) []plan.Change {
	var changes []plan.Change
	for _, step := range Steps(c, snapshot) {
		changes = append(changes, step.Changes()...)
	}
	return changes
}

func (s *Step) addConsumers(snapshot plan.Snapshot) {
	_, hasStream := snapshot.Streams[s.Stream.Name()]
	created := 0
	for _, subscription := range s.Stream.Durables {
		var live *natsjs.ConsumerConfig
		found, exists := snapshot.Consumer(s.Stream.Name(), subscription.Consumer.Name())
		if exists {
			live = &found.Config
		}
		change := s.Stream.ConsumerChange(subscription, s.Change.Stream, live, snapshot.Account)
		change.Exceeds = consumerConflicts(change, snapshot.Account)
		if change.Action == plan.Created && s.Stream.Awaited && !hasStream {
			change.Action = plan.Postponed
		}
		s.Consumers = append(s.Consumers, change)
		if change.Action == plan.Created {
			created++
		}
	}
	s.Change.Exceeds = append(s.Change.Exceeds, crowding(s.Change.Stream, created, snapshot)...)
}

// Planned returns the infrastructure that c describes, as if all of it existed.
func Planned(c plan.Connection) plan.Snapshot {
	snapshot := plan.Snapshot{Streams: map[string]plan.FoundStream{}, Consumers: map[string][]plan.FoundConsumer{}}
	for _, s := range c.Streams {
		snapshot.Streams[s.Name()] = plan.FoundStream{StreamInfo: natsjs.StreamInfo{Config: s.Config}}
	}
	for _, s := range c.Subscriptions {
		if s.Consumer != nil {
			info := natsjs.ConsumerInfo{Stream: s.Stream, Name: s.Consumer.Name(), Config: s.Consumer.Config}
			snapshot.Consumers[s.Stream] = append(snapshot.Consumers[s.Stream], plan.FoundConsumer{ConsumerInfo: info})
		}
	}
	snapshot.Advise = func(change plan.Change) string {
		if change.Action != plan.Updated {
			return ""
		}
		return "in the service's config, change " + change.Fields.String()
	}
	return snapshot
}

// Fields lists what it takes to get from one config to another.
func Fields[C natsconfig.Config](found, wanted C) plan.Fields {
	var fields plan.Fields
	for _, difference := range natsconfig.Compare(found, wanted) {
		fields = append(fields, plan.Field(difference))
	}
	return fields
}

func actionOnAbsent(mode plan.ManagementMode) plan.Action {
	if mode == plan.Manual {
		return plan.Bound
	}
	return plan.Created
}

func actionOn(changed plan.Fields) plan.Action {
	if len(changed) == 0 {
		return plan.Unchanged
	}
	return plan.Updated
}
