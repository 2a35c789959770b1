package topics_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

const shipped jetstream.Topic[int] = "orders.shipped"

// ledger is a service whose subscription "ledger" gains topics from deploy to deploy.
type ledger struct {
	*e2e.World
	got   e2e.Recorder[int]
	yaml  string
	edits []func(*jetstream.Config)
	opts  []jetstream.HandleOption
}

func (l *ledger) version(topics ...jetstream.Topic[int]) *jetstream.Module {
	m := l.Module(l.yaml, l.edits...)
	m.Publishes(placed, paid, shipped)
	for _, topic := range topics {
		topic.Subscribe(m, "ledger", l.got.Handle, l.opts...)
	}
	return m
}

// passOver leaves a consumer that has handled 1 and 4 on placed. It has passed over 2 on
// paid and 3 on shipped, and perhaps 5 on paid. It has not come to 6 on paid.
func (l *ledger) passOver() {
	first := l.version(placed)
	l.Start(first)
	for i, topic := range []jetstream.Topic[int]{placed, paid, shipped, placed, paid} {
		publish(l.T, first, topic, i+1)
	}
	l.got.Await(l.T, 2)
	require.NoError(l.T, first.Stop(l.T.Context()))
	l.PublishRaw(string(paid), "6", nil)
}

func (l *ledger) catchUp(m *jetstream.Module) {
	ctx, cancel := context.WithTimeout(l.T.Context(), e2e.Patience)
	defer cancel()
	require.NoError(l.T, m.WaitCaughtUp(ctx, "ledger"))
}

func TestAddedHandlerGetsTheStoredMessagesOnce(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, ...string) *e2e.World{"a server": e2e.NewWorld, "a cluster": e2e.NewCluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := &ledger{World: start(t)}
			l.passOver()

			// The wildcard also matches what the first handler has had.
			replicas := []*jetstream.Module{l.version(placed, anyOrder), l.version(placed, anyOrder), l.version(placed, anyOrder)}
			require.NoError(t, errors.Join(l.BootTogether(replicas...)...))
			publish(t, replicas[0], paid, 7)
			for _, m := range replicas {
				l.catchUp(m)
			}

			assert.ElementsMatch(t, []int{1, 2, 3, 4, 5, 6, 7}, l.got.Data())
			for _, msg := range l.got.All() {
				assert.Equal(t, []any{"orders_ledger", uint64(msg.Data), 1}, []any{msg.Consumer, msg.Sequence, msg.Attempt})
			}
		})
	}
}

func TestTwoDeploysInARowEachAddAHandlerOnExportedPermissions(t *testing.T) {
	t.Parallel()
	needs, err := (&ledger{World: e2e.NewWorld(t)}).version(placed).Plan()
	require.NoError(t, err)
	var valve jetstream.Valve
	l := &ledger{
		World: newWorldFor(t, needs), yaml: "subscriptions: {ledger: {consumer: {ack_wait: 2s}}}",
		edits: []func(*jetstream.Config){e2e.AsLimitedUser}, opts: []jetstream.HandleOption{jetstream.WithValve(&valve)},
	}
	l.passOver()

	valve.Pause()
	second := l.version(placed, paid)
	l.Start(second)
	assert.GreaterOrEqual(t, loopOf(t, second, "ledger").Lag, uint64(2))
	require.NoError(t, second.Stop(t.Context()))
	third := l.version(placed, paid, shipped)
	l.Start(third)
	assert.Len(t, l.got.All(), 2)
	valve.Resume()
	l.WaitDrained(third)

	assert.ElementsMatch(t, []int{1, 2, 3, 4, 5, 6}, l.got.Data())
	e2e.Eventually(t, "the backfills are deleted", func() bool { return l.Stream("orders").State.Consumers == 1 })
}

func TestAddedHandlerStartsWhereItsSubscriptionWould(t *testing.T) {
	t.Parallel()
	l := &ledger{World: e2e.NewWorld(t), yaml: "subscriptions: {ledger: {consumer: {deliver_policy: new}}}"}
	l.passOver()

	second := l.version(placed, shipped)
	l.Start(second)
	l.catchUp(second)

	assert.ElementsMatch(t, []int{1, 4}, l.got.Data())
}

func TestAddedHandlerRunsAndWarnsWhereItCannotCatchUp(t *testing.T) {
	t.Parallel()
	l := &ledger{World: e2e.NewWorld(t), yaml: "topics: {orders: {stream: {max_consumers: 1}}}"}
	l.passOver()

	second := l.version(placed, shipped)
	l.Start(second)
	publish(t, second, shipped, 7)
	l.catchUp(second)

	assert.ElementsMatch(t, []int{1, 4, 7}, l.got.Data())
	assert.Contains(t, loopOf(t, second, "ledger").Warning, "the messages that are stored on orders.shipped may be skipped")
}

func TestStoredBroadcastThatAnAddedHandlerFailsOnCanBeRetried(t *testing.T) {
	t.Parallel()
	const priced, stocked jetstream.Broadcast[int] = "price.changed", "stock.changed"
	w := e2e.NewWorld(t)
	var prices e2e.Recorder[int]
	first := w.Module("")
	priced.Handle(first, prices.Handle)
	w.Start(first)
	for _, broadcast := range []jetstream.Broadcast[int]{stocked, priced} {
		_, err := broadcast.Publish(t.Context(), first.Self(), 1)
		require.NoError(t, err)
	}
	prices.Await(t, 1)
	require.NoError(t, first.Stop(t.Context()))

	var stock firstFails
	second := w.Module("")
	priced.Handle(second, prices.Handle)
	stocked.Handle(second, stock.handle)
	w.Start(second)
	desk := w.Desk(dlq.Config{})
	assert.Equal(t, "orders__microservice_broadcast-consumer", w.AwaitCases(desk, 1)[0].Consumer)
	w.Act(desk.Retry, openCases)

	stock.retries.Await(t, 1)
	assert.Len(t, prices.All(), 1)
}

func TestHandlerAddedToASubscriptionThatKeepsOrderWarns(t *testing.T) {
	t.Parallel()
	oneKey := jetstream.OrderBy(func(*jetstream.Message[int]) string { return "all" })
	l := &ledger{World: e2e.NewWorld(t), opts: []jetstream.HandleOption{oneKey}}
	l.Needs(11)
	l.passOver()

	second := l.version(placed, shipped)
	l.Start(second)

	assert.Contains(t, loopOf(t, second, "ledger").Warning, "orders.shipped may be skipped: they would run out of order")
	assert.Equal(t, 1, l.Stream("orders").State.Consumers)
}

func TestAVersionThatCannotFinishABackfillWarns(t *testing.T) {
	t.Parallel()
	var valve jetstream.Valve
	l := &ledger{World: e2e.NewWorld(t), opts: []jetstream.HandleOption{jetstream.WithValve(&valve)}}
	l.passOver()
	valve.Pause()
	codesOf := func(m *jetstream.Module) (codes []binder.Code) {
		l.Start(m)
		for _, f := range m.Health().Connections[0].Findings {
			codes = append(codes, f.Code)
		}
		require.NoError(t, m.Stop(t.Context()))
		return codes
	}
	assert.Empty(t, codesOf(l.version(placed, paid, shipped)))
	assert.Contains(t, codesOf(l.version(placed, paid)), binder.CodeBackfillLeft, "it has lost one of the added handlers")

	l.Needs(11)
	l.opts = append(l.opts, jetstream.OrderBy(func(*jetstream.Message[int]) string { return "all" }))
	assert.Contains(t, codesOf(l.version(placed, paid, shipped)), binder.CodeBackfillLeft, "it keeps order")
}
