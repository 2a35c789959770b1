package network_test

import (
	"context"
	"errors"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func TestAServiceHealsWhenAReloadGivesItsSubscriptionsBack(t *testing.T) {
	t.Parallel()
	granted, revoked := e2e.LoginLimitedTo(`subscribe: ">"`), e2e.LoginLimitedTo(`subscribe: "other"`)
	for _, mode := range []string{"core", "jetstream"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t, granted)
			var seen e2e.Recorder[e2e.Order]
			m := w.Module("rpc: {mode: "+mode+"}", e2e.AsLimitedUser)
			e2e.OrderCreated.Handle(m, seen.Handle)
			e2e.Quote.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) (int, error) { return msg.Data, nil })
			w.Start(m)
			call := func() error {
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
				defer cancel()
				_, err := e2e.Quote.Call(ctx, m.Target("orders"), 1)
				return err
			}
			require.NoError(t, call())

			require.NoError(t, w.Nodes[0].Reload(revoked))
			e2e.Eventually(t, "a call names the permission", func() bool { return errors.Is(call(), jetstream.ErrPermissionDenied) })
			e2e.AwaitReadiness(t, m, false)
			w.EnqueueOrders(1)

			require.NoError(t, w.Nodes[0].Reload(granted))
			seen.Await(t, 1)
			e2e.AwaitReadiness(t, m, true)
			e2e.Eventually(t, "a call is answered", func() bool { return call() == nil })
			w.Publish(m, 2)
			e2e.RequireEachRanOnce(t, seen.Await(t, 2), 2)
		})
	}
}

func TestAdvisoriesAreHeardAgainWhenAReloadGivesThemBack(t *testing.T) {
	t.Parallel()
	const advisories = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES." + e2e.EventStream + "." + e2e.EventConsumer
	granted, revoked := e2e.LoginLimitedTo(`subscribe: ">"`), e2e.LoginLimitedTo(`subscribe: "_INBOX.>"`)
	w := e2e.NewWorld(t, granted)
	// On a log there is no sweep, so only the advisory can bring the letter.
	w.PlatformQueue(natsjs.LimitsPolicy, natsjs.ConsumerConfig{MaxDeliver: 1, AckWait: time.Hour})
	w.EnqueueOrders(1)
	consumer, err := w.JS.Consumer(t.Context(), e2e.EventStream, e2e.EventConsumer)
	require.NoError(t, err)
	last, err := consumer.Next()
	require.NoError(t, err)
	m := w.ServeOrders(e2e.BoundOrders, e2e.AcceptOrder, e2e.AsLimitedUser)
	awaitListener := func(want bool) {
		e2e.Eventually(t, "the advisories have a listener, or have lost it", func() bool {
			listened, err := w.Nodes[0].HasSubscriber(advisories)
			require.NoError(t, err)
			return listened == want
		})
	}
	awaitListener(true)
	require.NoError(t, w.Nodes[0].Reload(revoked))
	awaitListener(false)
	require.NoError(t, w.Nodes[0].Reload(granted))
	awaitListener(true)

	require.NoError(t, last.Nak())
	assert.JSONEq(t, `{"id":1}`, string(w.AwaitLetters(m, 1)[0].Data))
}
