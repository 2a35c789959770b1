// Package iac holds what the formats of infrastructure as code have in common:
// what an export declares for a plan, and what a server makes of a declared config.
package iac

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Stream is a stream as an export declares it.
type Stream struct {
	plan.Stream
	// Consumers are the durable consumers that the plans have on it.
	Consumers []natsjs.ConsumerConfig

	// sharers has the stream as each service that uses it planned it.
	sharers       []plan.Stream
	subscriptions []plan.Subscription
}

// Streams returns the streams of c as an export declares them, each once. The
// connection may join those of several services, and so list a stream repeatedly.
//
// The streams differ from what Auto creates, because no service trims a stream that
// it only binds to. Each must free its own space, unless it is meant to keep
// everything. The error names every stream that needs a change of the service's
// config. The streams are returned even then.
func Streams(c plan.Connection) ([]Stream, error) {
	c = WithReplicas(c, plan.DefaultReplicas)
	var streams []Stream
	var problems []error
	for _, sharers := range byName(c.Streams) {
		s := newStream(sharers, c.SubscriptionsOn(sharers[0].Name()))
		spaceErr := s.freeSpace()
		err := errors.Join(spaceErr, s.checkAgeIsAgreed(), s.checkConsumerReplicas())
		if err != nil {
			problems = append(problems, fmt.Errorf("stream %s: %w", s.Name(), err))
		}
		streams = append(streams, s)
	}
	return streams, errors.Join(problems...)
}

func newStream(sharers []plan.Stream, subscriptions []plan.Subscription) Stream {
	for i := range sharers {
		dropDefaultExpiry(&sharers[i])
	}
	s := Stream{Stream: plan.Merge(sharers...), sharers: sharers, subscriptions: subscriptions}
	// These marks would tell an Auto service that the stream is its own to change and trim.
	s.Config.Metadata = maps.Clone(s.Config.Metadata)
	delete(s.Config.Metadata, wire.Owner)
	delete(s.Config.Metadata, wire.Keep)
	for _, subscription := range subscriptions {
		if subscription.Consumer != nil {
			s.Consumers = append(s.Consumers, subscription.Consumer.Config)
		}
	}
	return s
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

// checkConsumerReplicas names the key behind a refusal that would otherwise come
// in the middle of an apply.
func (s Stream) checkConsumerReplicas() error {
	mayHaveFewer := s.Config.Retention == natsjs.LimitsPolicy
	for _, subscription := range s.subscriptions {
		if subscription.Consumer == nil || subscription.Consumer.Config.Replicas == 0 {
			continue
		}
		replicas := subscription.Consumer.Config.Replicas
		if replicas > s.Config.Replicas || replicas < s.Config.Replicas && !mayHaveFewer {
			return fmt.Errorf("it has %d replicas, so the server refuses consumer %s with %d; remove %s.consumer.num_replicas, or set %s.num_replicas to %[3]d",
				s.Config.Replicas, subscription.Consumer.Name(), replicas, subscription.ConfigKey, s.ConfigKey)
		}
	}
	return nil
}
