package topics_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

var operator = dlq.Action{Actor: "operator", Note: "rebuild"}

func catchUp(t *testing.T, m *jetstream.Module) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), e2e.Patience)
	defer cancel()
	require.NoError(t, m.WaitCaughtUp(ctx, "charge"))
}

func TestReplayRewindsOneRunningSubscription(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, ...string) *e2e.World{"server": e2e.NewWorld, "cluster": e2e.NewCluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := start(t)
			w.Needs(14)
			orders := startPublisher(w, "")
			payments, charged := startSubscriber(w, "name: payments", placed)
			shipping, shipped := startSubscriber(w, "name: shipping", placed)
			publish(t, orders, placed, 1, 2)
			publish(t, orders, paid, 0)
			publish(t, orders, placed, 3)
			catchUp(t, payments)
			desk := w.Desk(dlq.Config{})
			second := dlq.Replay{Service: "payments", Subscription: "charge"}
			for _, msg := range charged.All() {
				if msg.Data == 2 {
					second.Since = msg.StoredAt
				}
			}

			counted, err := desk.Replay(t.Context(), second, dlq.Action{Actor: "operator", DryRun: true})
			require.NoError(t, err)
			assert.Equal(t, dlq.Replayed{Stream: "orders", Consumer: "payments_charge", From: 2, Messages: 2}, counted)
			done, err := desk.Replay(t.Context(), second, operator)
			require.NoError(t, err)
			assert.Equal(t, counted, done)
			catchUp(t, payments)
			catchUp(t, shipping)
			assert.ElementsMatch(t, []int{1, 2, 3, 2, 3}, charged.Data())
			assert.ElementsMatch(t, []int{1, 2, 3}, shipped.Data())
			assert.Equal(t, 1, charged.All()[4].Attempt)

			trail, err := desk.Audit(t.Context(), dlq.Page{})
			require.NoError(t, err)
			require.Len(t, trail.Records, 2)
			last := trail.Records[0]
			assert.Equal(t, []string{"operator", "replay", "done", "rebuild", "2 messages to orders/payments_charge, from sequence 2"},
				[]string{last.Actor, string(last.Action), string(last.Result), last.Note, last.Detail})
		})
	}
}

func TestReplayNeverSkipsWhatIsUnhandled(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	orders := startPublisher(w, "")
	var mended atomic.Bool
	var tried, handled e2e.Recorder[int]
	m := w.Module("{name: payments, subscriptions: {charge: {retry: [1h]}}}")
	placed.Subscribe(m, "charge", func(ctx context.Context, msg *jetstream.Message[int]) error {
		defer func() { _ = tried.Handle(ctx, msg) }()
		if msg.Data == 1 && !mended.Load() {
			return errors.New("not yet")
		}
		return handled.Handle(ctx, msg)
	})
	w.Start(m)
	publish(t, orders, placed, 1, 2, 3)
	tried.Await(t, 3)
	require.NoError(t, m.Stop(t.Context()))
	publish(t, orders, placed, 4, 5)
	mended.Store(true)
	desk := w.Desk(dlq.Config{})

	ahead, err := desk.Replay(t.Context(), dlq.Replay{Consumer: "payments_charge", Sequence: 5}, operator)
	require.NoError(t, err)
	assert.Zero(t, ahead.Messages)
	behind, err := desk.Replay(t.Context(), dlq.Replay{Consumer: "payments_charge", Sequence: 3}, operator)
	require.NoError(t, err)
	assert.EqualValues(t, 1, behind.From, "the first message still waits for its retry")

	w.Start(m)
	catchUp(t, m)
	assert.ElementsMatch(t, []int{2, 3, 1, 2, 3, 4, 5}, handled.Data())
}

func TestReplayIsRefusedWhereItCannotWork(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	startPublisher(w, "")
	startSubscriber(w, "{name: payments, subscriptions: {charge: {consumer: {deliver_policy: new}}}}", placed)
	w.ServeOrders("", e2e.AcceptOrder)
	desk := w.Desk(dlq.Config{})
	for want, r := range map[string]dlq.Replay{
		"deliver_policy new":          {Service: "payments", Subscription: "charge", Sequence: 1},
		"no consumer payments_chrage": {Service: "payments", Subscription: "chrage", Sequence: 1},
		"keeps no handled message":    {Consumer: "orders__microservice_ev-consumer", Sequence: 1},
		"at a time or at a sequence":  {Service: "payments", Subscription: "charge"},
		"not a valid name":            {Consumer: "a.>", Sequence: 1},
	} {
		_, err := desk.Replay(t.Context(), r, operator)
		assert.ErrorContains(t, err, want)
	}
}

func TestWaitCaughtUpCoversWhatWasStoredAndNothingLater(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("name: payments")
	release := make(chan struct{})
	var handled e2e.Recorder[int]
	placed.Subscribe(m, "charge", func(ctx context.Context, msg *jetstream.Message[int]) error {
		if msg.Data == 1 {
			<-release
		}
		return handled.Handle(ctx, msg)
	})
	assert.ErrorIs(t, m.WaitCaughtUp(t.Context(), "charge"), jetstream.ErrNotRunning)
	w.Start(m)
	assert.ErrorIs(t, m.WaitCaughtUp(t.Context(), "chrage"), jetstream.ErrInvalidConfig)
	waitBriefly := func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		return m.WaitCaughtUp(ctx, "charge")
	}
	assert.ErrorIs(t, waitBriefly(), context.DeadlineExceeded, "its stream does not exist yet")

	orders := startPublisher(w, "")
	publish(t, orders, placed, 1, 2)
	publish(t, orders, paid, 0)
	handled.Await(t, 1)
	assert.ErrorIs(t, waitBriefly(), context.DeadlineExceeded, "the first message is in a handler")
	close(release)
	catchUp(t, m)
	assert.Equal(t, []int{2, 1}, handled.Data())
}

func TestMessageThatFailsAgainInAReplayIsAnOpenCase(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	orders := startPublisher(w, "")
	m := w.Module("name: payments")
	var calls atomic.Int32
	placed.Subscribe(m, "charge", func(context.Context, *jetstream.Message[int]) error {
		return jetstream.DeadLetter(fmt.Errorf("call %d", calls.Add(1)))
	})
	w.Start(m)
	publish(t, orders, placed, 1)
	desk := w.Desk(dlq.Config{})
	w.AwaitCases(desk, 1)

	// All of this falls within the duplicate window of the first letter.
	for round, verbs := range [][]e2e.DeskVerb{{desk.Resolve}, {desk.Resolve}, {desk.Resolve, desk.Purge}} {
		catchUp(t, m)
		for _, verb := range verbs {
			require.Equal(t, 1, w.Act(verb, dlq.Filter{}).Done)
		}
		_, err := desk.Replay(t.Context(), dlq.Replay{Service: "payments", Subscription: "charge", Sequence: 1}, operator)
		require.NoError(t, err)
		e2e.Eventually(t, "the new failure is open", func() bool {
			open := w.Cases(desk, dlq.Filter{Statuses: []dlq.Status{dlq.StatusOpen}})
			return len(open) == 1 && open[0].Reason == fmt.Sprint("call ", round+2)
		})
	}
}
