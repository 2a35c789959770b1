package iac

import (
	"errors"
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/provisioning"
)

// Streams returns the streams of c as an export declares them, each once.
//
// They differ from what Auto creates because no service trims a stream that it
// only binds to: each must free its own space, unless it is meant to keep
// everything. The error names every stream that needs a change of the service's
// config for that, or that a server would refuse. The configs come with it.
func Streams(c provisioning.Connection) ([]natsjs.StreamConfig, error) {
	c = WithReplicas(c, provisioning.DefaultReplicas)
	for i := range c.Streams {
		dropDefaultExpiry(&c.Streams[i])
	}
	configs := c.StreamConfigs()
	var problems []error
	for i := range configs {
		config := &configs[i]
		users := usersOf(c, config.Name)
		spaceErr := freeSpace(config, users)
		err := errors.Join(spaceErr, checkAgeIsAgreed(*config, users), checkConsumerReplicas(*config, users))
		if err != nil {
			problems = append(problems, fmt.Errorf("stream %s: %w", config.Name, err))
		}
	}
	return configs, errors.Join(problems...)
}

// WithReplicas returns a copy of c that states the number of replicas for each
// stream whose config left it open.
func WithReplicas(c provisioning.Connection, replicas int) provisioning.Connection {
	streams := slices.Clone(c.Streams)
	for i, s := range streams {
		users := usersOf(c, s.Name())
		if users.state("num_replicas") {
			continue
		}
		s.Config.Replicas = replicas
		if slices.ContainsFunc(users, persistsAsync) {
			s.Config.Replicas = 1 // the server allows no more in that mode
		}
		s.Stated = append(slices.Clone(s.Stated), "num_replicas")
		streams[i] = s
	}
	c.Streams = streams
	return c
}

func persistsAsync(s provisioning.Stream) bool {
	return s.Config.PersistMode == natsjs.AsyncPersistMode
}

// users are the plan's entries for one stream, which several kinds or services may share.
type users []provisioning.Stream

func usersOf(c provisioning.Connection, stream string) users {
	return slices.DeleteFunc(slices.Clone(c.Streams), func(s provisioning.Stream) bool { return s.Name() != stream })
}

// state reports whether any of their configs sets the field.
func (u users) state(field string) bool {
	return slices.ContainsFunc(u, func(s provisioning.Stream) bool { return slices.Contains(s.Stated, field) })
}

// checkConsumerReplicas names the key behind a refusal that would otherwise come
// in the middle of an apply.
func checkConsumerReplicas(stream natsjs.StreamConfig, users users) error {
	for _, s := range users {
		if s.Consumer == nil || s.Consumer.Config.Replicas == 0 {
			continue
		}
		replicas := s.Consumer.Config.Replicas
		mayHaveFewer := stream.Retention == natsjs.LimitsPolicy
		if replicas > stream.Replicas || replicas < stream.Replicas && !mayHaveFewer {
			return fmt.Errorf("it has %d replicas, so the server refuses consumer %s with %d; remove %s.consumer.num_replicas, or set %[4]s.stream.num_replicas to %[3]d",
				stream.Replicas, s.Consumer.Name(), replicas, configKey(s.Kind))
		}
	}
	return nil
}

// configKey is the kind's block in a service's config.
func configKey(kind provisioning.Kind) string {
	switch kind {
	case provisioning.KindEvent:
		return "events"
	case provisioning.KindCommand:
		return "rpc"
	}
	return string(kind)
}
