package jetstream_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

func TestWhatCannotKeepOrderIsAMistake(t *testing.T) {
	t.Parallel()
	handle := func(context.Context, *jetstream.Message[string]) error { return nil }
	byText := jetstream.OrderBy(func(msg *jetstream.Message[string]) string { return msg.Data })
	const event jetstream.Event[string] = "created"
	ordered := func(m *jetstream.Module) { event.Handle(m, handle, byText) }

	for mistake, c := range map[string]struct {
		yaml     string
		register func(*jetstream.Module)
	}{
		"is nil": {"", func(m *jetstream.Module) { event.Handle(m, handle, jetstream.OrderBy[string](nil)) }},
		"it takes a Message[string], but its OrderBy takes a Message[int]": {"", func(m *jetstream.Module) {
			event.Handle(m, handle, jetstream.OrderBy(func(*jetstream.Message[int]) string { return "" }))
		}},
		"is for the handlers of topics, events and broadcasts": {"", func(m *jetstream.Module) {
			jetstream.Ordered[string]("entry").Handle(m, handle, byText)
		}},
		"a batch handler cannot have OrderBy": {"", func(m *jetstream.Module) {
			event.HandleBatch(m, jetstream.BatchLimits{}, func(context.Context, *jetstream.Batch[string]) error { return nil }, byText)
		}},
		"no handler of the subscription has OrderBy": {"events: {partitions: 2}", func(m *jetstream.Module) { event.Handle(m, handle) }},
		"more than one takes a log":                  {"events: {partitions: 2}", ordered},
		"must be at most 64":                         {"broadcast: {partitions: 65}", ordered},
		"needs the DLQ":                              {"dlq: {disabled: true}", ordered},
		"default.partitions":                         {"subscriptions: {default: {partitions: 2}}", ordered},
		"ends like that of a partition":              {"events: {consumer: {durable_name: part_1of2}}", ordered},
	} {
		cfg, err := jetstream.ParseConfig([]byte("name: orders\nservers: [nats://localhost]\n" + c.yaml))
		require.NoError(t, err)
		m, err := jetstream.NewModule(cfg)
		if err == nil {
			c.register(m)
			_, err = m.Plan()
		}
		require.ErrorIs(t, err, jetstream.ErrInvalidConfig, mistake)
		require.ErrorContains(t, err, mistake)
	}
}
