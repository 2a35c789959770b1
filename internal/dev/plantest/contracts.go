package plantest

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Registration is something that a service's code does before it starts.
type Registration func(*jetstream.Module)

// Service returns the plan of a service, as it is read back from its plan file.
func Service(t testing.TB, name string, registrations ...Registration) plan.Plan {
	t.Helper()
	return ServiceWith(t, jetstream.Config{Name: name}, registrations...)
}

// ServiceWith is [Service] with a config, which needs no servers.
func ServiceWith(t testing.TB, cfg jetstream.Config, registrations ...Registration) plan.Plan {
	t.Helper()
	if cfg.Connections == nil {
		cfg.Servers = []string{"127.0.0.1"}
	}
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	for _, register := range registrations {
		register(m)
	}
	planned, err := m.Plan()
	require.NoError(t, err)
	var file bytes.Buffer
	require.NoError(t, provisioning.WritePlan(&file, planned))
	read, err := provisioning.ReadPlan(&file)
	require.NoError(t, err)
	return read
}

// Publishes declares a topic.
func Publishes[T any](topic jetstream.Topic[T]) Registration {
	return func(m *jetstream.Module) { m.Publishes(topic) }
}

// Sends declares what is sent to a service.
func Sends(service string, contracts ...jetstream.Sendable) Registration {
	return func(m *jetstream.Module) { m.Sends(service, contracts...) }
}

// Subscribes registers a handler of a topic that does nothing.
func Subscribes[T any](topic jetstream.Topic[T], name string, opts ...jetstream.HandleOption) Registration {
	return func(m *jetstream.Module) { topic.Subscribe(m, name, ignoreAny[T], opts...) }
}

// Handles is the same for an event.
func Handles[T any](event jetstream.Event[T]) Registration {
	return func(m *jetstream.Module) { event.Handle(m, ignoreAny[T]) }
}

// Answers is the same for a command.
func Answers[Req, Res any](command jetstream.Command[Req, Res]) Registration {
	return func(m *jetstream.Module) {
		command.Handle(m, func(context.Context, *jetstream.Message[Req]) (zero Res, err error) { return zero, nil })
	}
}

func ignoreAny[T any](context.Context, *jetstream.Message[T]) error { return nil }
