package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

func TestAServiceHealsWhenAReloadGivesItsSubscriptionsBack(t *testing.T) {
	t.Parallel()
	granted, revoked := loginLimitedTo(`subscribe: ">"`), loginLimitedTo(`subscribe: "other"`)
	for _, mode := range []string{"core", "jetstream"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, granted)
			var seen recorder[order]
			m := w.module("rpc: {mode: "+mode+"}", asLimitedUser)
			orderCreated.Handle(m, seen.handle)
			quote.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) (int, error) { return msg.Data, nil })
			w.Start(m)
			call := func() error {
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
				defer cancel()
				_, err := quote.Call(ctx, m.Target("orders"), 1)
				return err
			}
			require.NoError(t, call())

			require.NoError(t, w.nodes[0].Reload(revoked))
			eventually(t, "a call names the permission", func() bool { return errors.Is(call(), jetstream.ErrPermissionDenied) })
			awaitReadiness(t, m, false)
			w.enqueueOrders(1)

			require.NoError(t, w.nodes[0].Reload(granted))
			seen.await(t, 1)
			awaitReadiness(t, m, true)
			eventually(t, "a call is answered", func() bool { return call() == nil })
			w.publish(m, 2)
			requireEachRanOnce(t, seen.await(t, 2), 2)
		})
	}
}

func TestAdvisoriesAreHeardAgainWhenAReloadGivesThemBack(t *testing.T) {
	t.Parallel()
	const advisories = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES." + eventStream + "." + eventConsumer
	granted, revoked := loginLimitedTo(`subscribe: ">"`), loginLimitedTo(`subscribe: "_INBOX.>"`)
	w := newWorld(t, granted)
	// On a log there is no sweep, so only the advisory can bring the letter.
	w.platformQueue(natsjs.LimitsPolicy, natsjs.ConsumerConfig{MaxDeliver: 1, AckWait: time.Hour})
	w.enqueueOrders(1)
	consumer, err := w.js.Consumer(t.Context(), eventStream, eventConsumer)
	require.NoError(t, err)
	last, err := consumer.Next()
	require.NoError(t, err)
	m := w.serveOrders(boundOrders, acceptOrder, asLimitedUser)
	awaitListener := func(want bool) {
		eventually(t, "the advisories have a listener, or have lost it", func() bool {
			listened, err := w.nodes[0].HasSubscriber(advisories)
			require.NoError(t, err)
			return listened == want
		})
	}
	awaitListener(true)
	require.NoError(t, w.nodes[0].Reload(revoked))
	awaitListener(false)
	require.NoError(t, w.nodes[0].Reload(granted))
	awaitListener(true)

	require.NoError(t, last.Nak())
	assert.JSONEq(t, `{"id":1}`, string(w.awaitLetters(m, 1)[0].Data))
}
