package binder

import (
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning"
)

// create words the making of the entity as the plan wants it.
func (e entity) create() string {
	change := e.Change
	change.Action, change.Stream = provisioning.Created, e.untrimmed()
	return e.advise(change)
}

// editStream words the change that edit makes to the stream.
func (e entity) editStream(edit func(*natsjs.StreamConfig)) string {
	change := provisioning.Change{Kind: e.Kind, Action: provisioning.Updated, Stream: e.Stream}
	edit(&change.Stream)
	change.Fields = changed(e.Stream, change.Stream)
	return e.adviseEdit(change, e.planned.Stated)
}

// editConsumer words the change that edit makes to the consumer.
func (e entity) editConsumer(edit func(*natsjs.ConsumerConfig)) string {
	change := provisioning.Change{Kind: e.Kind, Action: provisioning.Updated, Stream: e.Stream, Consumer: new(*e.Consumer)}
	edit(change.Consumer)
	change.Fields = changed(*e.Consumer, *change.Consumer)
	return e.adviseEdit(change, e.planned.Consumer.Stated)
}

// adviseEdit points at the config where Auto would undo a command at the next boot.
func (e entity) adviseEdit(change provisioning.Change, stated []string) string {
	if len(change.Fields) == 0 {
		return ""
	}
	isStated := func(f provisioning.Field) bool { return slices.Contains(stated, f.Name) }
	if e.Action != provisioning.Bound && slices.ContainsFunc(change.Fields, isStated) {
		return "set " + settings(change.Fields) + " in the service's config"
	}
	return e.advise(change)
}

func changed[C natsconfig.Config](from, to C) []provisioning.Field {
	var list []provisioning.Field
	for _, f := range natsconfig.Compare(from, to) {
		list = append(list, provisioning.Field(f))
	}
	return list
}

func settings(changed []provisioning.Field) string {
	var all []string
	for _, f := range changed {
		all = append(all, f.Name+" "+natsconfig.Format(f.Name, f.Wanted))
	}
	return list(all)
}

// advise words a change as a command of the nats CLI, where that can make it.
func (c *checker) advise(change provisioning.Change) string {
	if c.snapshot.Advise != nil {
		if advice := c.snapshot.Advise(change); advice != "" {
			return advice
		}
	}
	noun, names := "stream", []string{change.Stream.Name}
	if change.Consumer != nil {
		noun, names = "consumer", append(names, change.Consumer.Durable)
	}
	if change.Action == provisioning.Created {
		flags, _ := flagsFor(change, beyondDefaults(change))
		if change.Consumer != nil {
			flags = append(flags, "--pull", "--ack=explicit")
		}
		return c.command(noun+" add", names, append(flags, "--defaults")...)
	}
	if slices.ContainsFunc(change.Fields, func(f provisioning.Field) bool { return f.Immutable }) {
		return fmt.Sprintf("recreate the %s with %s; the server cannot change that in place", noun, settings(change.Fields))
	}
	flags, complete := flagsFor(change, change.Fields)
	if !complete {
		return fmt.Sprintf("set %s on the %s; the nats CLI has no flag for that, but its edit command takes --interactive", settings(change.Fields), noun)
	}
	return c.command(noun+" edit", names, append(flags, "--force")...)
}

// beyondDefaults lists what the nats CLI must be told to create the entity.
func beyondDefaults(change provisioning.Change) []provisioning.Field {
	list := changed(natsjs.StreamConfig{Replicas: 1, Duplicates: 2 * time.Minute, AllowDirect: true}, change.Stream)
	if change.Consumer != nil {
		list = changed(natsjs.ConsumerConfig{MaxAckPending: 1000}, *change.Consumer)
	}
	return slices.DeleteFunc(list, func(f provisioning.Field) bool {
		return f.Name == "description" && change.Consumer == nil // ours describes an Auto stream
	})
}
