package upgrade_test

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/schedule"
)

func assertWell(t *testing.T, m *jetstream.Module) {
	t.Helper()
	require.Eventually(t, func() bool { return m.Health().Ready }, patience, 10*time.Millisecond)
	health := m.Health().Connections[0]
	assert.Empty(t, health.Findings)
	for _, loop := range health.Loops {
		assert.Empty(t, loop.Warning, loop.Kind)
	}
}

func TestWhatWaitedIsHandledOnceAndTheInboxRemembers(t *testing.T) {
	t.Parallel()
	s := openStore(t)
	var ordersSaw, billingSaw journal
	orders := s.startOrders(&ordersSaw)
	billing := s.module("name: billing")
	price.Handle(billing, billingSaw.handle)
	s.Start(billing)

	// The store has a duplicate of "handled" waiting, and the replay meets a handled receipt.
	self := orders.Target("orders")
	_, err := paid.Publish(t.Context(), self, "handled payment", jetstream.WithID("payment-1"))
	require.NoError(t, err)
	_, err = receipt.Publish(t.Context(), self, "new receipt")
	require.NoError(t, err)
	ordersSaw.await(t, "new receipt")
	s.WaitDrained(orders)
	s.WaitDrained(billing)

	assert.ElementsMatch(t, []string{
		"waiting 1", "waiting 2", "command 1", "command 2", "price 4", "entry 1", "entry 2", "entry 3", "new receipt",
	}, ordersSaw.texts(""))
	assert.Equal(t, []string{"entry 1", "entry 2", "entry 3"}, ordersSaw.texts("entry"))
	assert.ElementsMatch(t, []string{"price 2", "price 3", "price 4"}, billingSaw.texts(""))
	assertWell(t, orders)
	assertWell(t, billing)
}

func TestStreamsMoveToTodaysDefaultsWithTheirMessages(t *testing.T) {
	t.Parallel()
	s := openStore(t)
	const broadcasts, log, letters = "broadcast-stream", "orders__microservice_ordered-stream", "orders__microservice_dlq-stream"
	before := map[string]*natsjs.StreamInfo{}
	for name, maxAge := range map[string]time.Duration{broadcasts: time.Hour, log: 24 * time.Hour, letters: 30 * 24 * time.Hour} {
		before[name] = s.stream(name)
		require.Equal(t, maxAge, before[name].Config.MaxAge)
		require.NotZero(t, before[name].State.Msgs)
	}

	plan, err := s.startOrders(new(journal)).Plan()
	require.NoError(t, err)
	for _, planned := range plan.Connections[0].Streams {
		assert.Equal(t, limitsOf(planned.Config), limitsOf(s.stream(planned.Name()).Config), planned.Name())
	}
	for name, old := range before {
		now := s.stream(name)
		assert.Zero(t, now.Config.MaxAge, name)
		assert.Equal(t, old.Created, now.Created, name)
		assert.Equal(t, old.State.FirstSeq, now.State.FirstSeq, name)
		assert.GreaterOrEqual(t, now.State.Msgs, old.State.Msgs, name)
	}
}

// limitsOf keeps the settings that decide how long a message stays.
func limitsOf(c natsjs.StreamConfig) natsjs.StreamConfig {
	return natsjs.StreamConfig{
		Retention: c.Retention, Discard: c.Discard, DiscardNewPerSubject: c.DiscardNewPerSubject,
		MaxAge: c.MaxAge, MaxBytes: c.MaxBytes, MaxMsgs: c.MaxMsgs, MaxMsgsPerSubject: c.MaxMsgsPerSubject, MaxConsumers: c.MaxConsumers,
		Metadata: map[string]string{wire.Keep: c.Metadata[wire.Keep]},
	}
}

func TestTheRegistryKeepsItsKeys(t *testing.T) {
	t.Parallel()
	s := openStore(t)
	registry, err := s.js.KeyValue(t.Context(), "handler_registry")
	require.NoError(t, err)
	const key = "orders.ev.order.placed"
	old, err := registry.Get(t.Context(), key)
	require.NoError(t, err)

	s.startOrders(new(journal))
	renewed, err := registry.Get(t.Context(), key)
	require.NoError(t, err)
	assert.Greater(t, renewed.Revision(), old.Revision())
	assert.Equal(t, old.Value(), renewed.Value())
}

func TestSchedulesFireAndCanBeListedAndCancelled(t *testing.T) {
	t.Parallel()
	s := openStore(t)
	var seen journal
	m := s.module("name: reminders\nevents: {stream: {allow_msg_schedules: true}}")
	reminder.Handle(m, seen.handle)
	report.Handle(m, seen.handle)
	report.Declare(m, schedule.Spec{When: "@every 2s"}, "declared")
	s.Start(m)
	ctx, self := t.Context(), m.Target("reminders")

	assert.Equal(t, "reminder-1", seen.await(t, "overdue").ID())
	seen.await(t, "declared")
	seen.await(t, "dynamic")
	assertWell(t, m)
	assert.Empty(t, s.DeadLetters(m))

	listed := func() (entries [][4]string) {
		all, err := report.List(ctx, self)
		require.NoError(t, err)
		for _, e := range all {
			entries = append(entries, [4]string{e.ID, e.Spec.When, e.Spec.Zone, string(e.Data)})
		}
		return entries
	}
	want := [][4]string{
		{"", "@every 2s", "", `"declared"`},
		{"daily", "0 0 9,10 * * *", "Europe/Berlin", `"in a zone"`},
		{"often", "@every 2s", "", `"dynamic"`},
	}
	assert.Equal(t, want, listed())
	require.NoError(t, report.Cancel(ctx, self, "often"))
	assert.Equal(t, want[:2], listed())

	events, err := s.js.Stream(ctx, "reminders__microservice_ev-stream")
	require.NoError(t, err)
	distant := func() string {
		holder, err := events.GetLastMsgForSubject(ctx, "reminders__microservice._sch.reminder.*")
		if err != nil {
			require.ErrorIs(t, err, natsjs.ErrMsgNotFound)
			return ""
		}
		return string(holder.Data)
	}
	assert.JSONEq(t, `"distant"`, distant())
	require.NoError(t, reminder.Cancel(ctx, self, "far"))
	assert.Empty(t, distant())
}
