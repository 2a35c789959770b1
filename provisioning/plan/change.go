package plan

import (
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

// Action is what provisioning does, or would do, with a stream or a consumer.
type Action string

const (
	// Created is for an Auto entity that did not exist.
	Created Action = "created"
	// Updated is for one that is changed in place.
	Updated Action = "updated"
	// Migrated is for one that is rebuilt, since the server cannot change it in place.
	Migrated Action = "migrated"
	// Unchanged is for one that is already as it should be.
	Unchanged Action = "unchanged"
	// Bound is for every Manual entity, whether it exists or not.
	Bound Action = "bound"
	// Postponed is for an Auto consumer whose stream does not exist yet, and for an
	// optional stream that could not be made.
	Postponed Action = "postponed"
)

// Change is the way from an entity as it is to the entity as it is wanted.
type Change struct {
	// Kind is that of the stream or, for a consumer, of its subscription.
	Kind Kind
	// ConfigKey is where the service's config sets the entity's fields, such as
	// "events.consumer". It is empty if no config does.
	ConfigKey string
	Action    Action
	// Stream is the stream's config afterwards.
	Stream natsjs.StreamConfig
	// Consumer is the consumer's config afterwards, or nil if the change is to the stream.
	Consumer *natsjs.ConsumerConfig
	// Fields are those that the change writes.
	Fields Fields
	// Drift lists the stated fields that differ and are not the service's to write.
	Drift Fields
	// Obstacle says why the entity cannot be migrated, if the change needs that; why an
	// optional stream is Postponed; or why a widened consumer skips stored messages.
	Obstacle string
	// Exceeds lists the limits of the account or the stream that the change would
	// exceed, and Deletes how it would delete messages that are still needed.
	// Provisioning makes no change at all while any change has either.
	Exceeds, Deletes []Conflict
	// Shortfall says why an Auto stream on a cluster has fewer than
	// [DefaultReplicas], unless its num_replicas is stated.
	Shortfall string
}

// Writes reports whether the change creates, updates or migrates the entity.
func (c Change) Writes() bool {
	return c.Action == Created || c.Action == Updated || c.Action == Migrated
}

// Key says where the entity's field is set, such as "events.stream.max_bytes".
func (c Change) Key(field string) string {
	if c.ConfigKey == "" {
		return fmt.Sprintf("the %s stream's %s", c.Kind, field)
	}
	return c.ConfigKey + "." + field
}

// Entity is "stream NAME" or "consumer STREAM/NAME".
func (c Change) Entity() string {
	if c.Consumer != nil {
		return "consumer " + c.Stream.Name + "/" + c.Consumer.Durable
	}
	return "stream " + c.Stream.Name
}

// String gives the entity, the action and the fields.
func (c Change) String() string {
	if c.Action == Bound {
		return c.Entity() + ": external (bound)"
	}
	text := fmt.Sprintf("%s: %s", c.Entity(), c.Action)
	if len(c.Fields) > 0 {
		text += fmt.Sprintf(" (%s)", c.Fields)
	}
	if c.Obstacle != "" {
		text += "; " + c.Obstacle
	}
	return text
}

// Conflict is a reason why a change cannot be made.
type Conflict struct {
	// Field is the setting to change, as the JetStream API names it. It is empty if
	// only a higher limit would help.
	Field   string
	Problem string
}

// Field is a setting whose value differs from the wanted one.
type Field struct {
	// Name is the JetStream API's.
	Name string
	// Found and Wanted have the type that nats.go gives the field.
	Found, Wanted any
	// Immutable says that the server cannot make the change in place.
	Immutable bool
}

// String gives the name and both values.
func (f Field) String() string {
	return fmt.Sprintf("%s: %s → %s", f.Name, natsconfig.Format(f.Name, f.Found), natsconfig.Format(f.Name, f.Wanted))
}

// Fields are the settings in which two configs of one entity differ.
type Fields []Field

// Immutable returns the fields that the server cannot change in place.
func (fs Fields) Immutable() Fields {
	return slices.DeleteFunc(slices.Clone(fs), func(f Field) bool { return !f.Immutable })
}

// String gives every field, with semicolons between them.
func (fs Fields) String() string {
	texts := make([]string, len(fs))
	for i, f := range fs {
		texts[i] = f.String()
	}
	return strings.Join(texts, "; ")
}
