package jetstreamtest_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
	"github.com/jetbind/jetbind/schedule"
)

// journal notes the amounts that a handler gets.
type journal struct {
	mu    sync.Mutex
	cents []int
}

func (j *journal) handle(_ context.Context, msg *jetstream.Message[Order]) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cents = append(j.cents, msg.Data.Cents)
	return nil
}

func (j *journal) all() []int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.cents
}

func TestDelayedMessagesComeDueInTheOrderOfTheirTimes(t *testing.T) {
	t.Parallel()
	server := jetstreamtest.NewServer(t)
	cfg := server.Config("orders")
	cfg.Events.Concurrency = 1
	cfg.Events.Stream.AllowMsgSchedules = new(true)
	cfg.Topics = map[string]jetstream.TopicConfig{"orders": {Stream: jetstream.StreamConfig{AllowMsgSchedules: new(true)}}}
	m := moduleOf(t, cfg)
	var events, others, topics journal
	SendReceipt.Handle(m, events.handle)
	OrderCreated.Handle(m, others.handle)
	m.Publishes(OrderPlaced)
	OrderPlaced.Subscribe(m, "audit", topics.handle)
	server.Start(m)
	ctx := t.Context()
	must := func(_ jetstream.Receipt, err error) { require.NoError(t, err) }
	for _, hours := range []int{3, 1, 2} {
		must(SendReceipt.Publish(ctx, m.Self(), Order{hours}, jetstream.After(time.Duration(hours)*time.Hour)))
	}
	must(SendReceipt.Publish(ctx, m.Self(), Order{-1}, jetstream.After(time.Hour), jetstream.WithKey("cancelled")))
	require.NoError(t, SendReceipt.Cancel(ctx, m.Self(), "cancelled"))
	must(OrderCreated.Publish(ctx, m.Self(), Order{4}, jetstream.After(time.Hour)))
	must(OrderPlaced.Publish(ctx, m.Self(), Order{5}, jetstream.After(time.Hour)))

	assert.Equal(t, 3, server.DeliverNow(m, SendReceipt))
	assert.Zero(t, server.DeliverNow(m, SendReceipt), "they are spent")
	assert.Equal(t, 1, server.DeliverNow(m, OrderPlaced))
	server.WaitDrained(m)

	assert.Equal(t, []int{1, 2, 3}, events.all())
	assert.Equal(t, []int{5}, topics.all())
	assert.Empty(t, others.all())
}

func TestEachDeliverNowMakesATickAndKeepsTheSchedule(t *testing.T) {
	t.Parallel()
	const NightlyReport jetstream.Recurring[Order] = "report.nightly"
	server := jetstreamtest.NewServer(t)
	m := moduleOf(t, server.Config("orders"))
	var ticks journal
	NightlyReport.Handle(m, ticks.handle)
	NightlyReport.Declare(m, schedule.Spec{When: "@every 24h"}, Order{1})
	server.Start(m)
	require.NoError(t, NightlyReport.Set(t.Context(), m.Self(), "extra", schedule.Spec{When: "@every 48h"}, Order{2}))
	before, err := NightlyReport.List(t.Context(), m.Self())
	require.NoError(t, err)

	for range 2 {
		server.DeliverNow(m, NightlyReport)
		server.WaitDrained(m)
	}

	assert.ElementsMatch(t, []int{1, 2, 1, 2}, ticks.all())
	after, err := NightlyReport.List(t.Context(), m.Self())
	require.NoError(t, err)
	assert.Equal(t, before, after)
}
