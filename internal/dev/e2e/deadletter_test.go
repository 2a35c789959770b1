package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/jetstream"
)

func awaitBlockedLetters(t *testing.T, m *jetstream.Module, n int) (h jetstream.ConnectionHealth) {
	t.Helper()
	eventually(t, fmt.Sprint(n, " dead letters are blocked"), func() bool {
		h = m.Health().Connections[0]
		return h.BlockedDeadLetters == n
	})
	assert.True(t, h.Ready && h.Degraded)
	return h
}

func TestEveryKindOfFailureWaitsForAFullDLQ(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var handled recorder[order]
	m := w.serveOrders("dlq: {stream: {max_bytes: 1}}\nevents: {concurrency: 1, consumer: {max_deliver: 2, ack_wait: 1s}}",
		func(ctx context.Context, msg *jetstream.Message[order]) error {
			if msg.Data.ID == 1 {
				return jetstream.RetryAfter(0, errors.New("no stock"))
			}
			return handled.handle(ctx, msg)
		})
	w.publishRaw(createdSubject, "not json", nil)
	w.publishRaw(eventPrefix+"order.unknown", "{}", nil)
	w.publish(m, 1)

	assert.Contains(t, awaitBlockedLetters(t, m, 3).Reason, "full")
	w.publish(m, 2)
	handled.await(t, 1) // blocked letters hold no worker
	w.awaitQueueLength(3)
	holdsFor(t, 1500*time.Millisecond, "the messages stay, and are kept alive", func() bool {
		return w.stream(eventStream).State.Msgs == 3 && w.consumer(eventStream, eventConsumer).Delivered.Consumer == 6
	})

	w.retuneStream(dlqStream, func(c *natsjs.StreamConfig) { c.MaxBytes = -1 })
	byBody := map[string]dlq.Letter{}
	for _, letter := range w.awaitLetters(m, 3) {
		byBody[string(letter.Data)] = letter
	}
	for body, want := range map[string]dlq.Letter{
		"not json": {Subject: createdSubject, Reason: "decode the payload", Attempts: 1},
		"{}":       {Subject: eventPrefix + "order.unknown", Reason: "no handler", Attempts: 2},
		`{"id":1}`: {Subject: createdSubject, Reason: "no stock", Attempts: 2},
	} {
		assert.Equal(t, want.Subject, byBody[body].Subject)
		assert.Contains(t, byBody[body].Reason, want.Reason)
		assert.Equal(t, want.Attempts, byBody[body].Attempts)
	}
	w.awaitQueueLength(0)
	awaitReadiness(t, m, true)
}

func TestDeniedDLQLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, loginLimitedTo(`publish: {deny: ["`+dlqStream+`"]}`))
	m := w.serveOrders("", rejectOrder, asLimitedUser)
	w.publish(m, 1)
	assert.Contains(t, awaitBlockedLetters(t, m, 1).Reason, "may not publish to")
	assert.EqualValues(t, 1, w.stream(eventStream).State.Msgs)

	w.nodes[0].Stop()
	require.NoError(t, w.nodes[0].Configure(loginLimitedTo(`publish: ">"`)))
	require.NoError(t, w.nodes[0].Start())
	awaitReadiness(t, m, true)
	w.awaitQueueLength(0)
	w.awaitLetters(m, 1)
}

func TestAutoRecreatesADeletedDLQ(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.serveOrders("", rejectOrder)
	require.NoError(t, w.js.DeleteStream(t.Context(), dlqStream))
	w.publish(m, 1)
	w.awaitQueueLength(0)
	w.awaitLetters(m, 1)
}

func TestManualWaitsForADeletedDLQ(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.platformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxDeliver: 1})
	m := w.serveOrders(boundOrders, rejectOrder)
	require.NoError(t, w.js.DeleteStream(t.Context(), dlqStream))
	w.publish(m, 1)
	assert.Contains(t, awaitBlockedLetters(t, m, 1).Reason, "stream-missing")
	assert.EqualValues(t, 1, w.stream(eventStream).State.Msgs)
	_, err := w.js.Stream(t.Context(), dlqStream)
	require.ErrorIs(t, err, natsjs.ErrStreamNotFound)

	_, err = w.js.CreateStream(t.Context(), natsjs.StreamConfig{Name: dlqStream})
	require.NoError(t, err)
	w.awaitQueueLength(0)
	w.awaitLetters(m, 1)
}

func TestCallbackFollowsTheStoredLetter(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	told := make(chan dlq.Letter, 2)
	m := w.serveOrders("", rejectOrder, func(cfg *jetstream.Config) {
		cfg.OnDeadLetter = func(_ context.Context, l dlq.Letter) error {
			told <- l
			panic("a broken callback changes nothing")
		}
	})
	w.publish(m, 7)
	letter := receive(t, told)
	stored := w.DeadLetters(m)
	require.Len(t, stored, 1)
	assert.True(t, letter.StoredAt.Equal(stored[0].StoredAt))
	for _, l := range []dlq.Letter{letter, stored[0]} {
		assert.Equal(t, dlq.Letter{
			Subject: createdSubject, Header: letter.Header, Data: []byte(`{"id":7}`), Reason: "order 7 is refused", Attempts: 1, Terminated: true,
			Service: "orders", Stream: eventStream, Consumer: eventConsumer, Sequence: 1, FailedAt: l.FailedAt, StoredAt: l.StoredAt,
		}, l)
	}
	w.awaitQueueLength(0)
	assert.Empty(t, told)
}

func TestWithoutDLQOnlyTheCallbackTakesAMessage(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		callback func(context.Context, dlq.Letter) error
		left     uint64
	}{
		"no callback":       {nil, 1},
		"callback fails":    {func(context.Context, dlq.Letter) error { return errors.New("disk full") }, 1},
		"callback panics":   {func(context.Context, dlq.Letter) error { panic("boom") }, 1},
		"callback takes it": {func(context.Context, dlq.Letter) error { return nil }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			m := w.module("dlq: false", func(cfg *jetstream.Config) { cfg.OnDeadLetter = tc.callback })
			orderCreated.Handle(m, rejectOrder)
			var outcomes journal[jetstream.Outcome]
			m.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { outcomes.add(r.Outcome) }})
			w.Start(m)

			w.publish(m, 1)
			w.WaitDrained(m)
			w.awaitQueueLength(tc.left)
			holdsFor(t, 300*time.Millisecond, "the advisory removes nothing", func() bool { return w.stream(eventStream).State.Msgs == tc.left })
			assert.Equal(t, []jetstream.Outcome{jetstream.DeadLettered}, outcomes.all())
		})
	}
}

func TestSecondFailureUnderOneIDIsASecondLetter(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.serveOrders("events: {stream: {duplicate_window: 1s}}", rejectOrder)
	send := func() jetstream.Receipt {
		receipt, err := orderCreated.Publish(t.Context(), m.Target("orders"), order{1}, jetstream.WithID("X"))
		require.NoError(t, err)
		return receipt
	}
	send()
	w.awaitLetters(m, 1)
	eventually(t, "the queue forgets the ID, which the DLQ's window would not", func() bool { return !send().Duplicate })
	for _, letter := range w.awaitLetters(m, 2) {
		assert.Equal(t, "X", letter.Header.Get("Nats-Msg-Id"))
	}
}

func TestLargeLetterIsStoredInParts(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		server, service, body string
		header                nats.Header
	}{
		"just under max_payload":       {server: "max_payload: 65536", body: strings.Repeat("x", 65536-10)},
		"above the DLQ's max_msg_size": {service: "dlq: {stream: {max_msg_size: 4KiB}}", body: strings.Repeat("x", 50_000)},
		"headers at the server's limit": {
			service: "dlq: {stream: {max_msg_size: 32KiB}}", body: "x", header: nats.Header{"a": make([]string, 13_000)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, tc.server)
			m := w.serveOrders(tc.service, acceptOrder)
			w.publishRaw(createdSubject, tc.body, tc.header)

			letter := w.awaitLetters(m, 1)[0]
			assert.Equal(t, tc.body, string(letter.Data))
			assert.Equal(t, createdSubject, letter.Subject)
			assert.Equal(t, tc.header["a"], letter.Header["a"])
			assert.Greater(t, w.stream(dlqStream).State.Msgs, uint64(1))
			w.awaitQueueLength(0)
		})
	}
}

func TestPurgingAFullDLQInMidLetterLosesNoPart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.serveOrders("dlq: {stream: {max_msg_size: 4KiB, max_msgs: 3}}", rejectOrder)
	w.publish(m, 1, 2)
	w.awaitLetters(m, 2)
	body := strings.Repeat("x", 5000)
	w.publishRaw(createdSubject, body, nil)
	awaitBlockedLetters(t, m, 1)

	letters, err := w.js.Stream(t.Context(), dlqStream)
	require.NoError(t, err)
	require.NoError(t, letters.Purge(t.Context()))
	w.awaitQueueLength(0)
	stored := w.DeadLetters(m)
	require.Len(t, stored, 1)
	assert.Equal(t, body, string(stored[0].Data))
}

func TestAPurgeBetweenTwoPartsLeavesNoBrokenLetter(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.serveOrders("dlq: {stream: {max_msg_size: 2KiB}}", rejectOrder)
	letters, err := w.js.Stream(t.Context(), dlqStream)
	require.NoError(t, err)
	parts, err := w.Conn().SubscribeSync(dlqStream)
	require.NoError(t, err)
	w.publishRaw(createdSubject, strings.Repeat("x", 900_000), nil)
	for range 2 { // the second is sent once the first is stored
		_, err := parts.NextMsg(patience)
		require.NoError(t, err)
	}
	require.NoError(t, letters.Purge(t.Context()))

	w.awaitQueueLength(0)
	if w.stream(dlqStream).State.Msgs > 0 { // a late purge takes the whole letter
		assert.Len(t, w.DeadLetters(m), 1)
	}
}

func TestHostileHeadersNeitherStopTheLoopNorActOnTheDLQ(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.module("events: {concurrency: 1, stream: {allow_rollup_hdrs: true}}\ndlq: {stream: {allow_rollup_hdrs: true}}")
	var runs recorder[[]byte]
	var loops journal[jetstream.LoopHealth]
	jetstream.Event[[]byte](orderCreated).Handle(m, func(ctx context.Context, msg *jetstream.Message[[]byte]) error {
		return errors.Join(runs.handle(ctx, msg), jetstream.DeadLetter(errors.New("x\r\nNats-Rollup: all")))
	})
	m.Observe(jetstream.Hooks{OnLoop: loops.add})
	w.Start(m)

	for i, header := range []nats.Header{
		{"Status": {"400"}},
		{"Status": {"503"}},
		{"Status": {"409"}, "Description": {"Consumer Deleted"}},
		{"Nats-Pin-Id": {"forged"}},
		{"Nats-Rollup": {"all"}},
		{"Nats-Expected-Stream": {eventStream}, "Nats-Expected-Last-Sequence": {"5"}},
		{"x-original-subject": {"forged"}, "x-dead-letter-part": {"0 0 99"}, "x-original-nats-Rollup": {"all"}},
	} {
		w.publishRaw(createdSubject, "", header)
		letter := w.awaitLetters(m, i+1)[i]
		w.awaitQueueLength(0)
		assert.Equal(t, createdSubject, letter.Subject)
		for name, values := range runs.all()[i].Header { // some servers strip the conditions
			assert.Equal(t, header[name], values)
			assert.Equal(t, values, letter.Header[name])
		}
	}
	assert.Len(t, loops.all(), 1, "the loop never left its first state")
}
