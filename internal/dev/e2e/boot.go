package e2e

import (
	"context"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// ServiceFor makes a module that records the events of the given patterns.
func (w *World) ServiceFor(yaml string, events ...jetstream.Event[Order]) (*jetstream.Module, *Recorder[Order]) {
	w.T.Helper()
	m, handled := w.Module(yaml), new(Recorder[Order])
	for _, event := range events {
		event.Handle(m, handled.Handle)
	}
	return m, handled
}

// BootOnce starts and stops a service, and returns the error of its boot.
func (w *World) BootOnce(yaml string, events ...jetstream.Event[Order]) error {
	w.T.Helper()
	m, _ := w.ServiceFor(yaml, events...)
	err := m.Start(w.T.Context())
	require.NoError(w.T, m.Stop(w.T.Context()))
	return err
}

// BootTogether starts the modules at once, and returns the error of each.
func (w *World) BootTogether(modules ...*jetstream.Module) []error {
	errs := make([]error, len(modules))
	var wg sync.WaitGroup
	for i, m := range modules {
		w.T.Cleanup(func() { assert.NoError(w.T, m.Stop(context.Background())) })
		wg.Go(func() { errs[i] = m.Start(w.T.Context()) })
	}
	wg.Wait()
	return errs
}

// ExtPrefix moves the events to the subject prefix "ext".
const ExtPrefix = "events: {subject_prefix: ext}\n"

// SharedLog is the stream that holds the broadcasts of all services.
const SharedLog = "broadcast-stream"

// NeedsOfEveryKind plans a service with a handler of each kind that the server has.
func (w *World) NeedsOfEveryKind(yaml string) plan.Connection {
	w.T.Helper()
	m := w.Module(yaml)
	accept := func(context.Context, *jetstream.Message[int]) error { return nil }
	jetstream.Event[int]("order.created").Handle(m, accept, jetstream.WithMeta("meta"))
	jetstream.Broadcast[int]("price").Handle(m, accept)
	jetstream.Ordered[int]("entry").Handle(m, accept)
	jetstream.Command[int, int]("quote").Handle(m, func(context.Context, *jetstream.Message[int]) (int, error) { return 0, nil })
	if w.Minor() >= 14 {
		jetstream.Recurring[int]("tick").Handle(m, accept)
	}
	needs, err := m.Plan()
	require.NoError(w.T, err)
	return needs.Connections[0]
}

// Provide does a boot's provisioning, and starts no handler that would take the messages.
func (w *World) Provide(needs plan.Connection) []plan.Change {
	w.T.Helper()
	changes, err := provisioning.Apply(w.T.Context(), w.Conn(), needs)
	require.NoError(w.T, err)
	return changes
}
