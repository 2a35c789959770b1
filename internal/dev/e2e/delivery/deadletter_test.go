package delivery_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func TestEveryKindOfFailureWaitsForAFullDLQ(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var handled e2e.Recorder[e2e.Order]
	m := w.ServeOrders("dlq: {stream: {max_bytes: 1}}\nevents: {concurrency: 1, consumer: {max_deliver: 2, ack_wait: 1s}}",
		func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
			if msg.Data.ID == 1 {
				return jetstream.RetryAfter(0, errors.New("no stock"))
			}
			return handled.Handle(ctx, msg)
		})
	w.PublishRaw(e2e.CreatedSubject, "not json", nil)
	w.PublishRaw(e2e.EventPrefix+"order.unknown", "{}", nil)
	w.Publish(m, 1)

	assert.Contains(t, e2e.AwaitBlockedLetters(t, m, 3).Reason, "full")
	w.Publish(m, 2)
	handled.Await(t, 1) // blocked letters hold no worker
	w.AwaitQueueLength(3)
	e2e.HoldsFor(t, 1500*time.Millisecond, "the messages stay, and are kept alive", func() bool {
		return w.Stream(e2e.EventStream).State.Msgs == 3 && w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer == 6
	})

	w.RetuneStream(e2e.DLQStream, func(c *natsjs.StreamConfig) { c.MaxBytes = -1 })
	byBody := map[string]dlq.Letter{}
	for _, letter := range w.AwaitLetters(m, 3) {
		byBody[string(letter.Data)] = letter
	}
	for body, want := range map[string]dlq.Letter{
		"not json": {Subject: e2e.CreatedSubject, Reason: "decode the payload", Attempts: 1},
		"{}":       {Subject: e2e.EventPrefix + "order.unknown", Reason: "no handler", Attempts: 2},
		`{"id":1}`: {Subject: e2e.CreatedSubject, Reason: "no stock", Attempts: 2},
	} {
		assert.Equal(t, want.Subject, byBody[body].Subject)
		assert.Contains(t, byBody[body].Reason, want.Reason)
		assert.Equal(t, want.Attempts, byBody[body].Attempts)
	}
	w.AwaitQueueLength(0)
	e2e.AwaitReadiness(t, m, true)
}

func TestDeniedDLQLosesNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, e2e.LoginLimitedTo(`publish: {deny: ["`+e2e.DLQStream+`"]}`))
	m := w.ServeOrders("", e2e.RejectOrder, e2e.AsLimitedUser)
	w.Publish(m, 1)
	assert.Contains(t, e2e.AwaitBlockedLetters(t, m, 1).Reason, "may not publish to")
	assert.EqualValues(t, 1, w.Stream(e2e.EventStream).State.Msgs)

	w.RestartServer(e2e.LoginLimitedTo(`publish: ">"`))
	e2e.AwaitReadiness(t, m, true)
	w.AwaitQueueLength(0)
	w.AwaitLetters(m, 1)
}

func TestAutoRecreatesADeletedDLQ(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.ServeOrders("", e2e.RejectOrder)
	require.NoError(t, w.JS.DeleteStream(t.Context(), e2e.DLQStream))
	w.Publish(m, 1)
	w.AwaitQueueLength(0)
	w.AwaitLetters(m, 1)
}

func TestManualWaitsForADeletedDLQ(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.PlatformQueue(natsjs.WorkQueuePolicy, natsjs.ConsumerConfig{MaxDeliver: 1})
	m := w.ServeOrders(e2e.BoundOrders, e2e.RejectOrder)
	require.NoError(t, w.JS.DeleteStream(t.Context(), e2e.DLQStream))
	w.Publish(m, 1)
	assert.Contains(t, e2e.AwaitBlockedLetters(t, m, 1).Reason, "stream-missing")
	assert.EqualValues(t, 1, w.Stream(e2e.EventStream).State.Msgs)
	_, err := w.JS.Stream(t.Context(), e2e.DLQStream)
	require.ErrorIs(t, err, natsjs.ErrStreamNotFound)

	_, err = w.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: e2e.DLQStream})
	require.NoError(t, err)
	w.AwaitQueueLength(0)
	w.AwaitLetters(m, 1)
}

func TestCallbackFollowsTheStoredLetter(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	told := make(chan dlq.Letter, 2)
	m := w.ServeOrders("", e2e.RejectOrder, func(cfg *jetstream.Config) {
		cfg.OnDeadLetter = func(_ context.Context, l dlq.Letter) error {
			told <- l
			panic("a broken callback changes nothing")
		}
	})
	w.Publish(m, 7)
	letter := e2e.Receive(t, told)
	stored := w.DeadLetters(m)
	require.Len(t, stored, 1)
	assert.True(t, letter.StoredAt.Equal(stored[0].StoredAt))
	for _, l := range []dlq.Letter{letter, stored[0]} {
		assert.Equal(t, dlq.Letter{
			Subject: e2e.CreatedSubject, Header: letter.Header, Data: []byte(`{"id":7}`), Reason: "order 7 is refused", Attempts: 1, Terminated: true,
			Service: "orders", Stream: e2e.EventStream, Consumer: e2e.EventConsumer, Sequence: 1, FailedAt: l.FailedAt, StoredAt: l.StoredAt,
		}, l)
	}
	w.AwaitQueueLength(0)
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
			w := e2e.NewWorld(t)
			m := w.Module("dlq: false", func(cfg *jetstream.Config) { cfg.OnDeadLetter = tc.callback })
			e2e.OrderCreated.Handle(m, e2e.RejectOrder)
			var outcomes e2e.Journal[jetstream.Outcome]
			m.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { outcomes.Add(r.Outcome) }})
			w.Start(m)

			w.Publish(m, 1)
			w.WaitDrained(m)
			w.AwaitQueueLength(tc.left)
			e2e.HoldsFor(t, 300*time.Millisecond, "the advisory removes nothing", func() bool { return w.Stream(e2e.EventStream).State.Msgs == tc.left })
			assert.Equal(t, []jetstream.Outcome{jetstream.DeadLettered}, outcomes.All())
		})
	}
}

func TestSecondFailureUnderOneIDIsASecondLetter(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.ServeOrders("events: {stream: {duplicate_window: 1s}}", e2e.RejectOrder)
	send := func() jetstream.Receipt {
		receipt, err := e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{ID: 1}, jetstream.WithID("X"))
		require.NoError(t, err)
		return receipt
	}
	send()
	w.AwaitLetters(m, 1)
	e2e.Eventually(t, "the queue forgets the ID, which the DLQ's window would not", func() bool { return !send().Duplicate })
	for _, letter := range w.AwaitLetters(m, 2) {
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
			w := e2e.NewWorld(t, tc.server)
			m := w.ServeOrders(tc.service, e2e.AcceptOrder)
			w.PublishRaw(e2e.CreatedSubject, tc.body, tc.header)

			letter := w.AwaitLetters(m, 1)[0]
			assert.Equal(t, tc.body, string(letter.Data))
			assert.Equal(t, e2e.CreatedSubject, letter.Subject)
			assert.Equal(t, tc.header["a"], letter.Header["a"])
			assert.Greater(t, w.Stream(e2e.DLQStream).State.Msgs, uint64(1))
			w.AwaitQueueLength(0)
		})
	}
}

func TestPurgingAFullDLQInMidLetterLosesNoPart(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.ServeOrders("dlq: {stream: {max_msg_size: 4KiB, max_msgs: 3}}", e2e.RejectOrder)
	w.Publish(m, 1, 2)
	w.AwaitLetters(m, 2)
	body := strings.Repeat("x", 5000)
	w.PublishRaw(e2e.CreatedSubject, body, nil)
	e2e.AwaitBlockedLetters(t, m, 1)

	letters, err := w.JS.Stream(t.Context(), e2e.DLQStream)
	require.NoError(t, err)
	require.NoError(t, letters.Purge(t.Context()))
	w.AwaitQueueLength(0)
	stored := w.DeadLetters(m)
	require.Len(t, stored, 1)
	assert.Equal(t, body, string(stored[0].Data))
}

func TestAPurgeBetweenTwoPartsLeavesNoBrokenLetter(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.ServeOrders("dlq: {stream: {max_msg_size: 2KiB}}", e2e.RejectOrder)
	letters, err := w.JS.Stream(t.Context(), e2e.DLQStream)
	require.NoError(t, err)
	parts, err := w.Conn().SubscribeSync(e2e.DLQStream)
	require.NoError(t, err)
	w.PublishRaw(e2e.CreatedSubject, strings.Repeat("x", 50_000), nil)
	for range 2 { // the second is sent once the first is stored
		_, err := parts.NextMsg(e2e.Patience)
		require.NoError(t, err)
	}
	require.NoError(t, letters.Purge(t.Context()))

	w.AwaitQueueLength(0)
	if w.Stream(e2e.DLQStream).State.Msgs > 0 { // a late purge takes the whole letter
		assert.Len(t, w.DeadLetters(m), 1)
	}
}

func TestHostileHeadersNeitherStopTheLoopNorActOnTheDLQ(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("events: {concurrency: 1, stream: {allow_rollup_hdrs: true}}\ndlq: {stream: {allow_rollup_hdrs: true}}")
	var runs e2e.Recorder[[]byte]
	var loops e2e.Journal[jetstream.LoopHealth]
	jetstream.Event[[]byte](e2e.OrderCreated).Handle(m, func(ctx context.Context, msg *jetstream.Message[[]byte]) error {
		return errors.Join(runs.Handle(ctx, msg), jetstream.DeadLetter(errors.New("x\r\nNats-Rollup: all")))
	})
	m.Observe(jetstream.Hooks{OnLoop: loops.Add})
	w.Start(m)

	for i, header := range []nats.Header{
		{"Status": {"400"}},
		{"Status": {"503"}},
		{"Status": {"409"}, "Description": {"Consumer Deleted"}},
		{"Nats-Pin-Id": {"forged"}},
		{"Nats-Rollup": {"all"}},
		{"Nats-Expected-Stream": {e2e.EventStream}, "Nats-Expected-Last-Sequence": {"5"}},
		{"x-original-subject": {"forged"}, "x-dead-letter-part": {"0 0 99"}, "x-original-nats-Rollup": {"all"}},
	} {
		w.PublishRaw(e2e.CreatedSubject, "", header)
		letter := w.AwaitLetters(m, i+1)[i]
		w.AwaitQueueLength(0)
		assert.Equal(t, e2e.CreatedSubject, letter.Subject)
		for name, values := range runs.All()[i].Header { // some servers strip the conditions
			assert.Equal(t, header[name], values)
			assert.Equal(t, values, letter.Header[name])
		}
	}
	assert.Len(t, loops.All(), 1, "the loop never left its first state")
}
