package sending_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func startSender(w *e2e.World, edits ...func(*jetstream.Config)) *jetstream.Module {
	w.T.Helper()
	m := w.Module("name: shop", edits...)
	w.Start(m)
	return m
}

func TestPublishCarriesHeadersAndAnID(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var handled e2e.Recorder[e2e.Order]
	w.ServeOrders("", handled.Handle)
	receipt, err := e2e.OrderCreated.Publish(t.Context(), startSender(w).Target("orders"), e2e.Order{ID: 1}, jetstream.WithHeader("tenant", "eu"))
	require.NoError(t, err)

	msg := handled.Await(t, 1)[0]
	assert.NotEmpty(t, msg.ID())
	assert.Equal(t, jetstream.Receipt{ID: msg.ID(), Stream: e2e.EventStream, Sequence: 1}, receipt)
	assert.Equal(t, jetstream.Header{
		"tenant": {"eu"}, "Nats-Msg-Id": {receipt.ID}, "x-subject": {e2e.CreatedSubject}, "x-caller-name": {"shop__microservice"},
	}, msg.Header)
}

func TestPublisherLearnsOfADuplicateEvenOfADeadLetter(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.ServeOrders("", e2e.RejectOrder)
	for _, duplicate := range []bool{false, true} {
		receipt, err := e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{ID: 1}, jetstream.WithID("X"))
		require.NoError(t, err)
		assert.Equal(t, jetstream.Receipt{ID: "X", Stream: e2e.EventStream, Sequence: 1, Duplicate: duplicate}, receipt)
		w.AwaitLetters(m, 1)
	}
}

func TestPublishedTTLExpiresTheMessage(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(11)
	w.ProvisionOrders("events: {stream: {allow_msg_ttl: true}}")
	shop := startSender(w)
	w.Publish(shop, 1)
	_, err := e2e.OrderCreated.Publish(t.Context(), shop.Target("orders"), e2e.Order{ID: 2}, jetstream.WithTTL(time.Second))
	require.NoError(t, err)
	w.AwaitQueueLength(1)
	assert.EqualValues(t, 1, w.Stream(e2e.EventStream).State.FirstSeq)
}

func TestSenderProvisionsNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	assert.True(t, startSender(w).Health().Ready)
	account, err := w.JS.AccountInfo(t.Context())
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
			w := e2e.NewWorld(t, "max_payload: 65536", e2e.LoginLimitedTo(`publish: {deny: ["`+e2e.EventPrefix+`secret"]}`))
			w.ProvisionOrders("events: {stream: {max_bytes: 4KiB, max_msg_size: 8KiB}}")
			_, err := w.Conn().Subscribe("listener__microservice.>", func(*nats.Msg) {})
			require.NoError(t, errors.Join(err, w.Conn().Flush()))
			shop := startSender(w, e2e.AsLimitedUser)

			_, err = tc.pattern.Publish(t.Context(), shop.Target(tc.target), make([]byte, tc.size), tc.option)
			for _, sentinel := range sentinels {
				assert.Equal(t, errors.Is(tc.want, sentinel), errors.Is(err, sentinel), "is %q %q?", err, sentinel)
			}
			w.Publish(shop, 1)
			assert.EqualValues(t, 1, w.Stream(e2e.EventStream).State.Msgs)
		})
	}
}

func TestMissingStreamIsToldWithoutTheRightToAsk(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, e2e.LoginLimitedTo(`publish: {deny: ["$JS.API.STREAM.NAMES"]}`))
	_, err := e2e.OrderCreated.Publish(t.Context(), startSender(w, e2e.AsLimitedUser).Target("orders"), e2e.Order{ID: 1})
	assert.ErrorIs(t, err, jetstream.ErrNoStream)
}

func TestPublishDuringAnOutageEndsAtItsDeadline(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	link := w.NewSeverableLink()
	shop := startSender(w, link.Use)
	link.Stop()
	e2e.AwaitReadiness(t, shop, false)

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := e2e.OrderCreated.Publish(ctx, shop.Target("orders"), e2e.Order{ID: 1})
	assert.ErrorIs(t, err, jetstream.ErrDisconnected)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestPublishWhoseAckIsLostIsStoredOnce(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	link := w.NewSeverableLink()
	shop := startSender(w, link.Use)
	_, err := link.Toxics.AddToxicJson(strings.NewReader(`{"name": "deaf", "type": "timeout", "stream": "downstream"}`))
	require.NoError(t, err)

	receipts := make(chan jetstream.Receipt, 1)
	go func() {
		receipt, err := e2e.OrderCreated.Publish(t.Context(), shop.Target("orders"), e2e.Order{ID: 1})
		assert.NoError(t, err)
		receipts <- receipt
	}()
	w.AwaitQueueLength(1)
	require.NoError(t, link.Toxics.RemoveToxic(t.Context(), "deaf")) // which closes the connection

	receipt := e2e.Receive(t, receipts)
	assert.Equal(t, jetstream.Receipt{ID: receipt.ID, Stream: e2e.EventStream, Sequence: 1}, receipt)
	assert.EqualValues(t, 1, w.Stream(e2e.EventStream).State.Msgs)
}

func TestPublishRetriesThroughAServerRestart(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	flow := w.StartOrderFlow()
	for range 2 {
		flow.Advance(50)
		w.Nodes[0].Stop()
		e2e.HoldsFor(t, time.Second, "the publish keeps trying", func() bool { return len(flow.Done) == 0 })
		require.NoError(t, w.Nodes[0].Start())
	}
	flow.Advance(50)
	sent := flow.Finish()

	var handled e2e.Recorder[e2e.Order]
	w.WaitDrained(w.ServeOrders("", handled.Handle))
	e2e.RequireEachRanOnce(t, handled.All(), sent)
}
