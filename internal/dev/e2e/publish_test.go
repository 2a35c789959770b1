package e2e

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

func (w *world) startSender(edits ...func(*jetstream.Config)) *jetstream.Module {
	w.t.Helper()
	m := w.module("name: shop", edits...)
	w.Start(m)
	return m
}

func TestPublishCarriesHeadersAndAnID(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var handled recorder[order]
	w.serveOrders("", handled.handle)
	receipt, err := orderCreated.Publish(t.Context(), w.startSender().Target("orders"), order{1}, jetstream.WithHeader("tenant", "eu"))
	require.NoError(t, err)

	msg := handled.await(t, 1)[0]
	assert.NotEmpty(t, msg.ID())
	assert.Equal(t, jetstream.Receipt{ID: msg.ID(), Stream: eventStream, Sequence: 1}, receipt)
	assert.Equal(t, jetstream.Header{
		"tenant": {"eu"}, "Nats-Msg-Id": {receipt.ID}, "x-subject": {createdSubject}, "x-caller-name": {"shop__microservice"},
	}, msg.Header)
}

func TestPublisherLearnsOfADuplicateEvenOfADeadLetter(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.serveOrders("", rejectOrder)
	for _, duplicate := range []bool{false, true} {
		receipt, err := orderCreated.Publish(t.Context(), m.Target("orders"), order{1}, jetstream.WithID("X"))
		require.NoError(t, err)
		assert.Equal(t, jetstream.Receipt{ID: "X", Stream: eventStream, Sequence: 1, Duplicate: duplicate}, receipt)
		w.awaitLetters(m, 1)
	}
}

func TestPublishedTTLExpiresTheMessage(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(11)
	w.provisionOrders("events: {stream: {allow_msg_ttl: true}}")
	shop := w.startSender()
	w.publish(shop, 1)
	_, err := orderCreated.Publish(t.Context(), shop.Target("orders"), order{2}, jetstream.WithTTL(time.Second))
	require.NoError(t, err)
	w.awaitQueueLength(1)
	assert.EqualValues(t, 1, w.stream(eventStream).State.FirstSeq)
}

func TestSenderProvisionsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	assert.True(t, w.startSender().Health().Ready)
	account, err := w.js.AccountInfo(t.Context())
	require.NoError(t, err)
	assert.Zero(t, account.Streams)
}

func TestEachPublishFailureHasItsOwnError(t *testing.T) {
	t.Parallel()
	sentinels := []error{
		jetstream.ErrStreamFull, jetstream.ErrNoStream, jetstream.ErrTooLarge, jetstream.ErrPermissionDenied,
		jetstream.ErrInvalidSubject, jetstream.ErrInvalidMessage, jetstream.ErrDisconnected, context.DeadlineExceeded,
	}
	for name, tc := range map[string]struct {
		target  string
		pattern jetstream.Event[[]byte]
		size    int
		option  jetstream.SendOption
		want    error
	}{
		"full queue":              {"orders", "a", 6000, jetstream.SendOption{}, jetstream.ErrStreamFull},
		"missing stream":          {"nobody", "a", 1, jetstream.SendOption{}, jetstream.ErrNoStream},
		"only a plain subscriber": {"listener", "a", 1, jetstream.SendOption{}, jetstream.ErrNoStream},
		"above max_payload":       {"orders", "a", 65536, jetstream.SendOption{}, jetstream.ErrTooLarge},
		"above max_msg_size":      {"orders", "a", 9000, jetstream.SendOption{}, jetstream.ErrTooLarge},
		"denied subject":          {"orders", "secret", 1, jetstream.SendOption{}, jetstream.ErrPermissionDenied},
		"wildcard":                {"orders", "a.*", 1, jetstream.SendOption{}, jetstream.ErrInvalidSubject},
		"empty token":             {"orders", "a..b", 1, jetstream.SendOption{}, jetstream.ErrInvalidSubject},
		"reserved header":         {"orders", "a", 1, jetstream.WithHeader("Nats-Rollup", "all"), jetstream.ErrInvalidMessage},
		"line break in a header":  {"orders", "a", 1, jetstream.WithHeader("a", "b\r\nNats-Rollup: all"), jetstream.ErrInvalidMessage},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "max_payload: 65536", loginLimitedTo(`publish: {deny: ["`+eventPrefix+`secret"]}`))
			w.provisionOrders("events: {stream: {max_bytes: 4KiB, max_msg_size: 8KiB}}")
			_, err := w.Conn().Subscribe("listener__microservice.>", func(*nats.Msg) {})
			require.NoError(t, errors.Join(err, w.Conn().Flush()))
			shop := w.startSender(asLimitedUser)

			_, err = tc.pattern.Publish(t.Context(), shop.Target(tc.target), make([]byte, tc.size), tc.option)
			for _, sentinel := range sentinels {
				assert.Equal(t, errors.Is(tc.want, sentinel), errors.Is(err, sentinel), "is %q %q?", err, sentinel)
			}
			w.publish(shop, 1)
			assert.EqualValues(t, 1, w.stream(eventStream).State.Msgs)
		})
	}
}

func TestMissingStreamIsToldWithoutTheRightToAsk(t *testing.T) {
	t.Parallel()
	w := newWorld(t, loginLimitedTo(`publish: {deny: ["$JS.API.STREAM.NAMES"]}`))
	_, err := orderCreated.Publish(t.Context(), w.startSender(asLimitedUser).Target("orders"), order{1})
	assert.ErrorIs(t, err, jetstream.ErrNoStream)
}

func TestPublishDuringAnOutageEndsAtItsDeadline(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provisionOrders("")
	link := w.newSeverableLink()
	shop := w.startSender(link.use)
	link.Stop()
	awaitReadiness(t, shop, false)

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := orderCreated.Publish(ctx, shop.Target("orders"), order{1})
	assert.ErrorIs(t, err, jetstream.ErrDisconnected)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestPublishWhoseAckIsLostIsStoredOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provisionOrders("")
	link := w.newSeverableLink()
	shop := w.startSender(link.use)
	_, err := link.Toxics.AddToxicJson(strings.NewReader(`{"name": "deaf", "type": "timeout", "stream": "downstream"}`))
	require.NoError(t, err)

	receipts := make(chan jetstream.Receipt, 1)
	go func() {
		receipt, err := orderCreated.Publish(t.Context(), shop.Target("orders"), order{1})
		assert.NoError(t, err)
		receipts <- receipt
	}()
	w.awaitQueueLength(1)
	require.NoError(t, link.Toxics.RemoveToxic(t.Context(), "deaf")) // which closes the connection

	receipt := receive(t, receipts)
	assert.Equal(t, jetstream.Receipt{ID: receipt.ID, Stream: eventStream, Sequence: 1}, receipt)
	assert.EqualValues(t, 1, w.stream(eventStream).State.Msgs)
}

func TestPublishRetriesThroughAServerRestart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provisionOrders("")
	flow := w.startOrderFlow()
	for range 2 {
		flow.advance(50)
		w.nodes[0].Stop()
		holdsFor(t, time.Second, "the publish keeps trying", func() bool { return len(flow.done) == 0 })
		require.NoError(t, w.nodes[0].Start())
	}
	flow.advance(50)
	sent := flow.finish()

	var handled recorder[order]
	w.WaitDrained(w.serveOrders("", handled.handle))
	requireEachRanOnce(t, handled.all(), sent)
}
