package provisioning

import (
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

// Action is what [Apply] does, or would do, with an entity.
type Action string

// The actions. Every Manual entity is Bound.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Migrated  Action = "migrated"
	Unchanged Action = "unchanged"
	Bound     Action = "bound"
)

// Change is the way from an entity as it is to the entity as it is wanted.
type Change struct {
	Kind   Kind
	Action Action
	// Stream is the stream's config afterwards.
	Stream natsjs.StreamConfig
	// Consumer is the consumer's config afterwards, or nil if the change is to the stream.
	Consumer *natsjs.ConsumerConfig
	// Fields are those that the change writes.
	Fields []Field
	// Drift lists the stated fields that differ and are not the service's to write.
	Drift []Field
	// Obstacle says why the entity cannot be migrated, if the change needs that.
	Obstacle string
	// Exceeds lists the limits of the account or the stream that the change would
	// exceed, and Deletes how it would delete messages that are still needed.
	// [Apply] makes no change while any has either.
	Exceeds, Deletes []Conflict
	// Shortfall says why an Auto stream on a cluster has fewer than
	// [DefaultReplicas], unless its num_replicas is stated.
	Shortfall string
}

// Conflict is a reason why a change cannot be made.
type Conflict struct {
	// Field is the setting to change, as the JetStream API names it. It is empty if
	// only a higher limit would help.
	Field   string
	Problem string
}

// Key says where the entity's field is set, such as "events.stream.max_bytes".
func (c Change) Key(field string) string {
	entity := ".stream."
	if c.Consumer != nil {
		entity = ".consumer."
	}
	switch c.Kind {
	case KindEvent:
		return "events" + entity + field
	case KindCommand:
		return "rpc" + entity + field
	case KindRegistry:
		return "registry." + field
	case KindInbox, KindCapture, KindCases, KindAudit:
		return fmt.Sprintf("the %s stream's %s", c.Kind, field)
	}
	return string(c.Kind) + entity + field
}

func (c Change) writes() bool { return c.Action != Unchanged && c.Action != Bound }

// sets reports whether the change gives the field a value.
func (c Change) sets(field string) bool {
	return c.Action == Created || slices.ContainsFunc(c.Fields, func(f Field) bool { return f.Name == field })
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
	if len(c.Fields) == 0 {
		return fmt.Sprintf("%s: %s", c.Entity(), c.Action)
	}
	return fmt.Sprintf("%s: %s (%s)", c.Entity(), c.Action, describe(c.Fields))
}

func (c Change) immutable() []Field {
	return slices.DeleteFunc(slices.Clone(c.Fields), func(f Field) bool { return !f.Immutable })
}

func describe(list []Field) string {
	texts := make([]string, len(list))
	for i, f := range list {
		texts[i] = f.String()
	}
	return strings.Join(texts, "; ")
}

func compare[C natsconfig.Config](found, wanted C) []Field {
	var list []Field
	for _, difference := range natsconfig.Compare(found, wanted) {
		list = append(list, Field(difference))
	}
	return list
}
