package provisioning

import (
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/fields"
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
	return fmt.Sprintf("%s: %s → %s", f.Name, fields.Format(f.Name, f.Found), fields.Format(f.Name, f.Wanted))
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

func compare[C fields.Config](found, wanted C) []Field {
	var list []Field
	for _, difference := range fields.Compare(found, wanted) {
		list = append(list, Field(difference))
	}
	return list
}
