// Package iac holds what the formats of infrastructure as code have in common:
// what an export declares for a plan, and what a server makes of a declared config.
package iac

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/refusal"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Stream is a stream as an export declares it.
type Stream struct {
	plan.Stream

	// sharers has the stream as each service that uses it planned it.
	sharers       []plan.Stream
	subscriptions []plan.Subscription
}

// Streams returns the streams of c as an export declares them, each once. The
// connection may join those of several services, and so list a stream repeatedly.
// One that they all only read is left out, since its publisher exports it.
//
// The streams differ from what Auto creates, because no service trims a stream that
// it only binds to. Each must free its own space, unless it is meant to keep
// everything. The error names every stream that needs a change of the service's
// config. The streams are returned even then.
func Streams(c plan.Connection) ([]Stream, error) {
	c = WithReplicas(c, plan.DefaultReplicas)
	var streams []Stream
	var problems []error
	var system refusal.System
	for _, sharers := range byName(c.Streams) {
		s := newStream(sharers, c.SubscriptionsOn(sharers[0].Name()))
		if s.Foreign {
			continue
		}
		spaceErr := s.freeSpace()
		s.Config = FillStream(s.Config)
		err := errors.Join(spaceErr, s.checkAgeIsAgreed(), s.refusals(&system))
		if err != nil {
			problems = append(problems, fmt.Errorf("stream %s: %w", s.Name(), err))
		}
		streams = append(streams, s)
	}
	return streams, errors.Join(problems...)
}

func newStream(sharers []plan.Stream, subscriptions []plan.Subscription) Stream {
	// A retry queue needs its limit for each subject, and no earlier release had one.
	if !slices.ContainsFunc(subscriptions, func(s plan.Subscription) bool { return s.Policy.Relays }) {
		for i := range sharers {
			dropDefaultExpiry(&sharers[i])
		}
	}
	s := Stream{Stream: plan.Merge(sharers...), sharers: sharers, subscriptions: subscriptions}
	s.Config.Metadata = unmarked(s.Config.Metadata)
	if s.Role == plan.Bucket {
		s.Config.DenyDelete = true // Every tool that edits a bucket sets this, and it cannot be taken back.
	}
	return s
}

// Consumer is a durable consumer as an export declares it.
type Consumer struct {
	Stream string                `json:"stream_name"`
	Config natsjs.ConsumerConfig `json:"config"`
}

// Entity names the consumer.
func (c Consumer) Entity() Entity {
	return Entity{Stream: c.Stream, Consumer: c.Config.Durable, IsConsumer: true}
}

// Consumers returns the durable consumers of c.
func Consumers(c plan.Connection) []Consumer {
	consumers := []Consumer{}
	for _, s := range c.Subscriptions {
		if s.Consumer != nil {
			config := s.Consumer.Config
			config.Metadata = unmarked(config.Metadata)
			consumers = append(consumers, Consumer{s.Stream, config})
		}
	}
	return consumers
}

// unmarked leaves out the marks that tell an Auto service that an entity is its own
// to change and trim.
func unmarked(metadata map[string]string) map[string]string {
	metadata = maps.Clone(metadata)
	delete(metadata, wire.Owner)
	delete(metadata, wire.Keep)
	return metadata
}

// WithoutShared returns c without the streams that services share. The consumers on
// them remain, since each is its service's own.
func WithoutShared(c plan.Connection) plan.Connection {
	merged := Merged(c)
	c.Streams = slices.DeleteFunc(slices.Clone(c.Streams), func(s plan.Stream) bool {
		whole, _ := merged.Stream(s.Name())
		return whole.Shared
	})
	return c
}

// OnlyShared returns what [WithoutShared] takes away.
func OnlyShared(c plan.Connection) plan.Connection {
	own := WithoutShared(c)
	c.Streams = slices.DeleteFunc(slices.Clone(c.Streams), func(s plan.Stream) bool {
		_, isOwn := own.Stream(s.Name())
		return isOwn
	})
	// The other subscriptions stay, since they decide which retention a stream can have.
	c.Subscriptions = slices.DeleteFunc(slices.Clone(c.Subscriptions), func(s plan.Subscription) bool { return s.Consumer != nil })
	return c
}

// Merged returns c with one entry for each stream that it lists repeatedly. The
// stream is Auto if any service provisions it.
func Merged(c plan.Connection) plan.Connection {
	groups := byName(c.Streams)
	c.Streams = nil
	for _, sharers := range groups {
		merged := plan.Merge(sharers...)
		if slices.ContainsFunc(sharers, func(s plan.Stream) bool { return s.Management == plan.Auto }) {
			merged.Management = plan.Auto
		}
		c.Streams = append(c.Streams, merged)
	}
	return c
}

// byName groups the entries for each stream, in the order of their first mention.
// Those who only read a stream have no say in it if its owner is among them.
func byName(streams []plan.Stream) [][]plan.Stream {
	var groups [][]plan.Stream
	index := map[string]int{}
	for _, s := range streams {
		i, seen := index[s.Name()]
		if !seen {
			i = len(groups)
			index[s.Name()] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], s)
	}
	for i, group := range groups {
		owners := slices.DeleteFunc(slices.Clone(group), func(s plan.Stream) bool { return s.Foreign })
		if len(owners) > 0 {
			groups[i] = owners
		}
	}
	return groups
}

// WithReplicas returns a copy of c that states the number of replicas for each
// stream whose config left it open.
func WithReplicas(c plan.Connection, replicas int) plan.Connection {
	merged := Merged(c)
	c.Streams = slices.Clone(c.Streams)
	for i, s := range c.Streams {
		whole, _ := merged.Stream(s.Name())
		if whole.States("num_replicas") {
			continue
		}
		s.Config.Replicas = replicas
		if whole.Config.PersistMode == natsjs.AsyncPersistMode {
			s.Config.Replicas = 1 // The server allows no more in that mode.
		}
		s.Stated = append(slices.Clone(s.Stated), "num_replicas")
		c.Streams[i] = s
	}
	return c
}

// refusals names the config's keys behind what would fail in the middle of an apply.
func (s Stream) refusals(system *refusal.System) error {
	var problems []error
	for _, reason := range system.AddStream(s.Config, refusal.Pedantic) {
		problems = append(problems, fmt.Errorf("the server would refuse it: %s", reason.In(s.key)))
	}
	for _, subscription := range s.subscriptions {
		if subscription.Consumer == nil {
			continue
		}
		key := func(field string) string {
			streams, isStreams := strings.CutPrefix(field, refusal.StreamField)
			if isStreams {
				return streams + " (" + s.key(streams) + ")"
			}
			return subscription.ConfigKey + ".consumer." + field
		}
		for _, reason := range system.AddConsumer(s.Name(), subscription.Consumer.Config, refusal.Pedantic) {
			problems = append(problems, fmt.Errorf("the server would refuse its consumer %s: %s", subscription.Consumer.Name(), reason.In(key)))
		}
	}
	return errors.Join(problems...)
}

// key says where the service's config sets one of the stream's fields.
func (s Stream) key(field string) string { return strings.TrimPrefix(s.ConfigKey+"."+field, ".") }
