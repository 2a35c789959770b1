package binder

import (
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// create words the making of the entity as the plan wants it.
func (e entity) create() string {
	change := e.Change
	change.Action, change.Stream = plan.Created, e.untrimmed()
	return e.advise(change)
}

// editStream words the change that edit makes to the stream.
func (e entity) editStream(edit func(*natsjs.StreamConfig)) string {
	change := plan.Change{Kind: e.Kind, ConfigKey: e.ConfigKey, Action: plan.Updated, Stream: e.Stream}
	edit(&change.Stream)
	change.Fields = diff.Fields(e.Stream, change.Stream)
	return e.adviseEdit(change, e.planned.Stated)
}

func (e entity) setRetention(policy natsjs.RetentionPolicy) string {
	return e.editStream(func(s *natsjs.StreamConfig) { s.Retention = policy })
}

// editConsumer words the change that edit makes to the consumer.
func (e entity) editConsumer(edit func(*natsjs.ConsumerConfig)) string {
	change := plan.Change{Kind: e.Kind, ConfigKey: e.ConfigKey, Action: plan.Updated, Stream: e.Stream, Consumer: new(*e.Consumer)}
	edit(change.Consumer)
	change.Fields = diff.Fields(*e.Consumer, *change.Consumer)
	return e.adviseEdit(change, e.subscription.Consumer.Stated)
}

// adviseEdit words the change as one to the service's config if that states a changed
// field of an Auto entity, since the next boot would undo a command.
func (e entity) adviseEdit(change plan.Change, stated []string) string {
	if len(change.Fields) == 0 {
		return ""
	}
	isStated := func(f plan.Field) bool { return slices.Contains(stated, f.Name) }
	if e.Action != plan.Bound && slices.ContainsFunc(change.Fields, isStated) {
		return "set " + settings(change.Fields) + " in the service's config"
	}
	return e.advise(change)
}

func settings(changed plan.Fields) string {
	var all []string
	for _, f := range changed {
		all = append(all, f.Name+" "+natsconfig.Format(f.Name, f.Wanted))
	}
	return list(all)
}

// advise words a change as an edit of the code that the snapshot was read from, or
// else as a command.
func (c *checker) advise(change plan.Change) string {
	var advice string
	if c.snapshot.Advise != nil {
		advice = c.snapshot.Advise(change)
	}
	if advice == "" {
		return c.adviseCommand(change)
	}
	if change.Action == plan.Updated && c.snapshot.ByHand != nil {
		change.Fields = c.snapshot.ByHand(change)
		if len(change.Fields) > 0 {
			advice += "; applying that may not change one that exists, so then also: " + c.adviseCommand(change)
		}
	}
	return advice
}

// adviseCommand words a change as a command of the nats CLI, where that can make it.
func (c *checker) adviseCommand(change plan.Change) string {
	bucketCommand, isForBucket := c.adviseBucket(change)
	if isForBucket {
		return bucketCommand
	}
	noun, names := "stream", []string{change.Stream.Name}
	if change.Consumer != nil {
		noun = "consumer"
		names = append(names, change.Consumer.Durable)
	}
	if change.Action == plan.Created {
		flags, _ := flagsFor(change, beyondDefaults(change))
		if change.Consumer != nil {
			flags = append(flags, "--pull", "--ack=explicit")
		}
		return c.command(noun+" add", names, append(flags, "--defaults")...)
	}
	if len(change.Fields.Immutable()) > 0 {
		return fmt.Sprintf("recreate the %s with %s; the server cannot change that in place", noun, settings(change.Fields))
	}
	if len(change.Fields) == 1 && change.Fields[0].Name == "pause_until" {
		return c.advisePause(names, change.Fields[0])
	}
	flags, complete := flagsFor(change, change.Fields)
	if !complete {
		return fmt.Sprintf("set %s on the %s; the nats CLI has no flag for that, but its edit command takes --interactive", settings(change.Fields), noun)
	}
	return c.command(noun+" edit", names, append(flags, "--force")...)
}

// advisePause words a change of pause_until, which the server ignores in an edit.
func (c *checker) advisePause(names []string, f plan.Field) string {
	until, _ := f.Wanted.(*time.Time)
	if until == nil {
		return c.command("consumer resume", names, "--force")
	}
	return c.command("consumer pause", append(names, until.UTC().Format(time.DateTime)), "--force")
}

// beyondDefaults lists what the nats CLI must be told to create the entity.
func beyondDefaults(change plan.Change) plan.Fields {
	list := diff.Fields(natsjs.StreamConfig{Replicas: 1, Duplicates: 2 * time.Minute, AllowDirect: true}, change.Stream)
	if change.Consumer != nil {
		list = diff.Fields(natsjs.ConsumerConfig{MaxAckPending: 1000}, *change.Consumer)
	}
	return slices.DeleteFunc(list, func(f plan.Field) bool {
		return f.Name == "description" && change.Consumer == nil // ours describes an Auto stream
	})
}
