package topics_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
)

const (
	retryQueue    = "orders__microservice_retry-stream"
	retryConsumer = "orders__microservice_retry-consumer"
)

var (
	errDeclined = errors.New("card declined")
	openCases   = dlq.Filter{Statuses: []dlq.Status{dlq.StatusOpen}}
)

// firstFails records each call. It dead-letters a message at once, and passes a retry
// of it to then, if that is set.
type firstFails struct {
	e2e.Recorder[int]
	retries e2e.Recorder[int]
	then    func(*jetstream.Message[int]) error
}

func (f *firstFails) handle(ctx context.Context, msg *jetstream.Message[int]) error {
	_ = f.Handle(ctx, msg)
	if msg.Header.Get("x-redrive-count") == "" {
		return jetstream.DeadLetter(errDeclined)
	}
	_ = f.retries.Handle(ctx, msg)
	if f.then != nil {
		return f.then(msg)
	}
	return nil
}

// startCharging starts a service that publishes orders, and has the subscription "charge" to them.
func startCharging(w *e2e.World, yaml string, f *firstFails, opts ...jetstream.HandleOption) *jetstream.Module {
	w.T.Helper()
	m := w.Module(yaml)
	m.Publishes(placed)
	placed.Subscribe(m, "charge", f.handle, opts...)
	w.Start(m)
	return m
}

// refusalOf tries to retry the one open case, and returns why that was refused.
func refusalOf(w *e2e.World, desk *dlq.Desk, force bool) (why string) {
	w.T.Helper()
	tally := w.Act(desk.Retry, openCases, func(a *dlq.Action) {
		a.Force = force
		a.Progress = func(r dlq.Record, _ dlq.Tally) { why = r.Detail }
	})
	require.Equal(w.T, dlq.Tally{Selected: 1, Refused: 1}, tally, why)
	return why
}

func TestRetryReachesOnlyTheSubscriptionThatFailed(t *testing.T) {
	t.Parallel()
	const priced jetstream.Broadcast[int] = "price.changed"
	w := e2e.NewWorld(t)
	_, err := w.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: "ERP", Subjects: []string{"erp.>"}})
	require.NoError(t, err)
	var charged, booked, repriced firstFails
	var others e2e.Recorder[int]
	m := w.Module("topics: {erp: {stream: {name: ERP}}}")
	m.Publishes(placed)
	placed.Subscribe(m, "charge", charged.handle)
	placed.Subscribe(m, "ship", others.Handle)
	invoiced.Subscribe(m, "book", booked.handle)
	priced.Handle(m, repriced.handle)
	w.Start(m)
	shop := w.Module("name: shop")
	priced.Handle(shop, others.Handle)
	w.Start(shop)

	publish(t, m, placed, 1)
	w.PublishRaw(string(invoiced), "2", nil)
	_, err = priced.Publish(t.Context(), m.Self(), 3)
	require.NoError(t, err)
	desk := w.Desk(dlq.Config{})
	w.AwaitCases(desk, 3)
	assert.Equal(t, dlq.Tally{Selected: 3, Done: 3}, w.Act(desk.Retry, openCases))

	type identity struct {
		jetstream.Message[int]
		id, key string
	}
	identityOf := func(msg *jetstream.Message[int]) identity {
		key, err := inbox.StreamSequence(msg)
		require.NoError(t, err)
		same := identity{*msg, msg.ID(), key}
		same.Header = nil
		return same
	}
	for _, f := range []*firstFails{&charged, &booked, &repriced} {
		calls := f.Await(t, 2)
		assert.Equal(t, identityOf(calls[0]), identityOf(calls[1]))
	}
	w.WaitDrained(m)
	w.WaitDrained(shop)
	assert.ElementsMatch(t, []int{1, 3}, others.Data())
	for _, stream := range []string{"orders", "ERP", "broadcast-stream"} {
		assert.EqualValues(t, 1, w.Stream(stream).State.LastSeq, stream)
	}
	assert.Equal(t, 1, w.Stream(retryQueue).State.Consumers)
	assert.Zero(t, w.Stream(retryQueue).State.Msgs)
	assert.Equal(t, jetstream.LoopConsuming, loopOf(t, m, "retry").State)
}

func TestRetryThatFailsIsANewCaseThatCanBeRetried(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	f := &firstFails{then: func(msg *jetstream.Message[int]) error {
		if msg.Header.Get("x-redrive-count") == "1" {
			return errDeclined
		}
		return nil
	}}
	m := startCharging(w, "subscriptions: {charge: {retry: [1ms], consumer: {max_deliver: 3}}}", f)
	publish(t, m, placed, 1)
	desk := w.Desk(dlq.Config{})
	first := w.AwaitCases(desk, 1)[0]

	w.Act(desk.Retry, openCases)
	second := w.AwaitCases(desk, 2)[0]
	assert.Equal(t, []any{dlq.StatusOpen, "orders", "orders_charge", "orders.placed", first.Sequence, 3, 1},
		[]any{second.Status, second.Stream, second.Consumer, second.Subject, second.Sequence, second.Attempts, second.Redrives})
	detail, err := desk.Get(t.Context(), second.ID)
	require.NoError(t, err)
	assert.Equal(t, "stored in its service's retry queue", detail.Timeline[0].What)

	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(desk.Retry, openCases))
	calls := f.Await(t, 5)
	for i, attempt := range []int{1, 1, 2, 3, 1} {
		assert.Equal(t, []any{attempt, calls[0].ID(), calls[0].StoredAt}, []any{calls[i].Attempt, calls[i].ID(), calls[i].StoredAt})
	}
}

func TestPausedSubscriptionHoldsOnlyItsOwnRetriesAndCostsThemNoAttempt(t *testing.T) {
	t.Parallel()
	const yaml = "subscriptions: {charge: {consumer: {max_deliver: 1}}}"
	w := e2e.NewWorld(t)
	var valve jetstream.Valve
	var charged, shipped firstFails
	start := func() *jetstream.Module {
		m := w.Module(yaml, e2e.Quietly)
		m.Publishes(placed, paid)
		placed.Subscribe(m, "charge", charged.handle, jetstream.WithValve(&valve))
		paid.Subscribe(m, "ship", shipped.handle)
		w.Start(m)
		return m
	}
	m := start()
	desk := w.Desk(dlq.Config{})
	const held = 100 // more than any loop has workers
	for n := range held {
		publish(t, m, placed, n)
	}
	w.AwaitCases(desk, held)
	valve.Pause()
	w.Act(desk.Retry, openCases)
	publish(t, m, paid, 1)
	w.AwaitCases(desk, held+1)
	w.Act(desk.Retry, openCases)
	shipped.retries.Await(t, 1)

	require.NoError(t, m.Stop(t.Context()))
	m = start()
	assert.Empty(t, charged.retries.All())
	valve.Resume()
	w.WaitDrained(m)
	assert.Len(t, charged.retries.All(), held)
	assert.Empty(t, w.Cases(desk, openCases))
}

func TestRetryPassesFromAPausedReplicaToARunningOne(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var valve jetstream.Valve
	var paused, running firstFails
	publish(t, startCharging(w, "", &paused, jetstream.WithValve(&valve)), placed, 1)
	desk := w.Desk(dlq.Config{})
	w.AwaitCases(desk, 1)
	valve.Pause()
	w.Act(desk.Retry, openCases)
	e2e.Eventually(t, "the paused replica has the retry", func() bool { return w.Consumer(retryQueue, retryConsumer).NumAckPending == 1 })

	startCharging(w, "", &running)

	got := running.retries.Await(t, 1)[0]
	assert.Equal(t, []any{1, paused.All()[0].ID()}, []any{got.Attempt, got.ID()})
	assert.Empty(t, paused.retries.All())
}

func TestRetriesShareTheSubscriptionsWorkersAndBreaker(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var isDown, overlapped atomic.Bool
	var busy, succeeded atomic.Int64
	isDown.Store(true)
	f := &firstFails{then: func(*jetstream.Message[int]) error {
		defer busy.Add(-1)
		if busy.Add(1) > 1 {
			overlapped.Store(true)
		}
		time.Sleep(time.Millisecond) // long enough for a second worker to start
		if isDown.Load() {
			return errDeclined
		}
		succeeded.Add(1)
		return nil
	}}
	m := startCharging(w, "subscriptions: {charge: {concurrency: 1, retry: [200ms], outage_limit: 1m}}", f)
	publish(t, m, placed, 1, 2, 3, 4, 5, 6, 7, 8)
	desk := w.Desk(dlq.Config{})
	w.AwaitCases(desk, 8)

	w.Act(desk.Retry, openCases)
	e2e.Eventually(t, "an outage is suspected", func() bool { return loopOf(t, m, "charge").State == jetstream.LoopProbing })
	isDown.Store(false)
	w.WaitDrained(m)

	assert.EqualValues(t, 8, succeeded.Load())
	assert.False(t, overlapped.Load())
}

func TestRetryForARenamedSubscriptionIsNeverLost(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	old := startCharging(w, "", new(firstFails))
	publish(t, old, placed, 1)
	desk := w.Desk(dlq.Config{})
	w.AwaitCases(desk, 1)
	require.NoError(t, old.Stop(t.Context()))
	renamed := w.Module("{retry_queue: {retry: [1ms]}, subscriptions: {bill: {consumer: {deliver_policy: new}}}}")
	var billed e2e.Recorder[int]
	placed.Subscribe(renamed, "bill", billed.Handle)
	w.Start(renamed)

	w.Act(desk.Retry, openCases)
	again := w.AwaitCases(desk, 2)[0]
	assert.Equal(t, []string{"orders", "orders_charge", "orders.placed"}, []string{again.Stream, again.Consumer, again.Subject})
	assert.Contains(t, again.Reason, "no subscription with consumer orders/orders_charge")

	require.NoError(t, w.JS.DeleteConsumer(t.Context(), "orders", "orders_charge"))
	assert.Contains(t, refusalOf(w, desk, true), "consumer orders/orders_charge is not there")

	redirecting := w.Desk(dlq.Config{Replay: map[string]string{"orders/orders_charge": "orders__microservice.retry.orders.orders_bill"}})
	w.Act(redirecting.Retry, openCases)
	assert.Equal(t, "orders.placed", billed.Await(t, 1)[0].Subject)
}

// crashOnRetry is the role of a service that dies in the handler of a retry.
func crashOnRetry(url string) error {
	cfg, err := jetstream.ParseConfig(fmt.Appendf(nil, "{name: orders, servers: [%q], %s}", url, singleAttempt))
	if err != nil {
		return err
	}
	e2e.Quietly(&cfg)
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return err
	}
	placed.Subscribe(m, "charge", func(context.Context, *jetstream.Message[int]) error {
		os.Exit(1)
		return nil
	})
	return m.Start(context.Background())
}

const singleAttempt = "subscriptions: {charge: {consumer: {max_deliver: 1}}}"

func TestCrashOnARetrysLastAttemptEndsInTheDLQ(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var f firstFails
	m := startCharging(w, singleAttempt, &f)
	publish(t, m, placed, 1)
	desk := w.Desk(dlq.Config{})
	w.AwaitCases(desk, 1)
	require.NoError(t, m.Stop(t.Context()))
	impatient := w.Consumer(retryQueue, retryConsumer).Config
	impatient.AckWait = 300 * time.Millisecond
	_, err := w.JS.UpdateConsumer(t.Context(), retryQueue, impatient)
	require.NoError(t, err)

	w.Act(desk.Retry, openCases)
	e2e.Eventually(t, "the replica has crashed", e2e.StartChild(t, "crash-on-retry", w.URL()).HasEnded)
	startCharging(w, singleAttempt, &f)

	again := w.AwaitCases(desk, 2)[0]
	assert.Equal(t, []string{"orders_charge", "orders.placed"}, []string{again.Consumer, again.Subject})
	assert.Contains(t, again.Reason, "the process died")
	assert.Empty(t, f.retries.All())
}

func TestServiceWithoutARetryQueueNeedsForce(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var f firstFails
	publish(t, startCharging(w, "retry_queue: false", &f), placed, 1)
	desk := w.Desk(dlq.Config{})
	w.AwaitCases(desk, 1)

	assert.Contains(t, refusalOf(w, desk, false), "it would reach every consumer of its stream, and service orders has no retry queue")

	w.Act(desk.Retry, openCases, func(a *dlq.Action) { a.Force = true })
	f.retries.Await(t, 1)
}

func TestRetryThatNoConsumerWouldTakeIsRefused(t *testing.T) {
	t.Parallel()
	const created jetstream.Event[int] = "order.created"
	w := e2e.NewWorld(t)
	m := w.Module("")
	m.Publishes(placed)
	created.Handle(m, new(firstFails).handle)
	w.Start(m)
	_, err := created.Publish(t.Context(), m.Self(), 1)
	require.NoError(t, err)
	failed := w.AwaitCases(w.Desk(dlq.Config{}), 1)[0]
	require.NoError(t, m.Stop(t.Context()))
	require.NoError(t, w.JS.DeleteConsumer(t.Context(), failed.Stream, failed.Consumer))

	for replay, want := range map[string]string{
		"":             "no consumer of stream " + failed.Stream + " would take " + failed.Subject,
		"orders.again": "no consumer of stream orders would take orders.again",
		"nowhere.>":    "no stream that answers takes its replay subject nowhere." + failed.Subject,
	} {
		var cfg dlq.Config
		if replay != "" {
			cfg.Replay = map[string]string{failed.Stream + "/orders": replay}
		}
		assert.Contains(t, refusalOf(w, w.Desk(cfg), true), want)
	}
}

func TestRetriesGatherInBatches(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("subscriptions: {load: {concurrency: 1}}")
	m.Publishes(placed)
	var sizes e2e.Journal[int]
	placed.SubscribeBatch(m, "load", jetstream.BatchLimits{Size: 3, Wait: time.Minute}, func(_ context.Context, b *jetstream.Batch[int]) error {
		if b.Messages[0].Header.Get("x-redrive-count") == "" {
			return jetstream.DeadLetter(errDeclined)
		}
		sizes.Add(len(b.Messages))
		return nil
	})
	w.Start(m)
	publish(t, m, placed, 1, 2, 3)
	desk := w.Desk(dlq.Config{})
	w.AwaitCases(desk, 3)

	w.Act(desk.Retry, openCases)
	w.WaitDrained(m)

	assert.Equal(t, []int{3}, sizes.All())
}
