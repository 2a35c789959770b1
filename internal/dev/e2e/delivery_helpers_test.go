package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

const createdSubject = eventPrefix + string(orderCreated)

type orderHandler = func(context.Context, *jetstream.Message[order]) error

// serveOrders starts an orders service with one handler. Unless the YAML says
// otherwise, it retries after 10 ms.
func (w *world) serveOrders(yaml string, handle orderHandler, edits ...func(*jetstream.Config)) *jetstream.Module {
	w.t.Helper()
	m := w.module(yaml, append(edits, retrySoon)...)
	orderCreated.Handle(m, handle)
	w.Start(m)
	return m
}

func retrySoon(cfg *jetstream.Config) {
	if cfg.Events.Retry == nil {
		cfg.Events.Retry = []time.Duration{10 * time.Millisecond}
	}
}

func acceptOrder(context.Context, *jetstream.Message[order]) error { return nil }

func rejectOrder(_ context.Context, msg *jetstream.Message[order]) error {
	return jetstream.DeadLetter(fmt.Errorf("order %d is refused", msg.Data.ID))
}

// provisionOrders leaves the service's infrastructure behind, with nothing running.
func (w *world) provisionOrders(yaml string) {
	w.t.Helper()
	require.NoError(w.t, w.serveOrders(yaml, acceptOrder).Stop(w.t.Context()))
}

// boundOrders is the config for what [world.platformQueue] makes.
const boundOrders = "provisioning: {management: manual}\ndlq: true\n"

// platformQueue makes the queue, its consumer and the DLQ as a platform team would.
func (w *world) platformQueue(retention natsjs.RetentionPolicy, consumer natsjs.ConsumerConfig) {
	w.t.Helper()
	for _, stream := range []natsjs.StreamConfig{
		{Name: eventStream, Subjects: []string{eventPrefix + ">"}, Retention: retention},
		{Name: dlqStream},
	} {
		_, err := w.js.CreateStream(w.t.Context(), stream)
		require.NoError(w.t, err)
	}
	consumer.Durable = eventConsumer
	_, err := w.js.CreateConsumer(w.t.Context(), eventStream, consumer)
	require.NoError(w.t, err)
}

// enqueueOrders stores orders without a module, and without waiting for each.
func (w *world) enqueueOrders(ids ...int) {
	w.t.Helper()
	for burst := range slices.Chunk(ids, 1000) {
		var acks []natsjs.PubAckFuture
		for _, id := range burst {
			ack, err := w.js.PublishAsync(createdSubject, fmt.Appendf(nil, `{"id":%d}`, id))
			require.NoError(w.t, err)
			acks = append(acks, ack)
		}
		receive(w.t, w.js.PublishAsyncComplete())
		for _, ack := range acks {
			require.Empty(w.t, ack.Err())
		}
	}
}

func (w *world) awaitQueueLength(n uint64) {
	w.t.Helper()
	eventually(w.t, fmt.Sprint("the queue holds ", n), func() bool { return w.stream(eventStream).State.Msgs == n })
}

// awaitLetters returns the dead letters, once there are exactly n.
func (w *world) awaitLetters(m *jetstream.Module, n int) (letters []dlq.Letter) {
	w.t.Helper()
	eventually(w.t, fmt.Sprint(n, " dead letters are stored"), func() bool {
		letters = w.DeadLetters(m)
		return len(letters) >= n
	})
	require.Len(w.t, letters, n)
	return letters
}

func awaitReadiness(t *testing.T, m *jetstream.Module, ready bool) (h jetstream.Health) {
	t.Helper()
	eventually(t, fmt.Sprint("readiness is ", ready), func() bool {
		h = m.Health()
		return h.Ready == ready
	})
	return h
}

// holdsFor fails the test if condition is ever false within d.
func holdsFor(t *testing.T, d time.Duration, what string, condition func() bool) {
	t.Helper()
	began := time.Now()
	eventually(t, what, func() bool {
		require.True(t, condition(), "it must stay true that "+what)
		return time.Since(began) > d
	})
}

// idsUpTo returns 1 to n.
func idsUpTo(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i + 1
	}
	return ids
}

func sortedIDs(messages []*jetstream.Message[order]) []int {
	var ids []int
	for _, msg := range messages {
		ids = append(ids, msg.Data.ID)
	}
	slices.Sort(ids)
	return ids
}

// requireEachRanOnce checks that orders 1 to n each ran once, as a first attempt.
func requireEachRanOnce(t *testing.T, messages []*jetstream.Message[order], n int) {
	t.Helper()
	require.Len(t, messages, n)
	require.Equal(t, idsUpTo(n), sortedIDs(messages))
	for _, msg := range messages {
		require.Equal(t, 1, msg.Attempt, "the attempt of order %d", msg.Data.ID)
	}
}

// turnstile is a handler that records each message, and holds it until opened.
type turnstile struct {
	recorder[order]
	opened chan struct{}
	open   func()
}

func newTurnstile() *turnstile {
	opened := make(chan struct{})
	return &turnstile{opened: opened, open: sync.OnceFunc(func() { close(opened) })}
}

func (g *turnstile) hold(ctx context.Context, msg *jetstream.Message[order]) error {
	_ = g.handle(ctx, msg)
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// journal collects values from several goroutines.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// severableLink leads to the world's first server. Stop cuts it, Start restores it.
type severableLink struct{ *toxiproxy.Proxy }

func (w *world) newSeverableLink() severableLink {
	w.t.Helper()
	owner := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(owner, "nats", fmt.Sprint("127.0.0.1:", testbed.FreePort()), w.nodes[0].Address())
	require.NoError(w.t, proxy.Start())
	w.t.Cleanup(proxy.Stop)
	return severableLink{proxy}
}

func (l severableLink) use(cfg *jetstream.Config) { cfg.Servers = []string{"nats://" + l.Listen} }

// orderFlow publishes orders 1, 2, 3 and so on in the background.
type orderFlow struct {
	t        *testing.T
	sent     atomic.Int64
	stopping atomic.Bool
	done     chan error
}

func (w *world) startOrderFlow() *orderFlow {
	w.t.Helper()
	m := w.module("name: shop")
	w.Start(m)
	f := &orderFlow{t: w.t, done: make(chan error, 1)}
	go func() {
		pace := time.NewTicker(2 * time.Millisecond)
		defer pace.Stop()
		var err error
		for ; err == nil && !f.stopping.Load(); <-pace.C {
			ctx, cancel := context.WithTimeout(w.t.Context(), patience)
			if _, err = orderCreated.Publish(ctx, m.Target("orders"), order{int(f.sent.Load()) + 1}); err == nil {
				f.sent.Add(1)
			}
			cancel()
		}
		f.done <- err
	}()
	return f
}

// advance returns once n more orders are stored.
func (f *orderFlow) advance(n int64) {
	f.t.Helper()
	goal := f.sent.Load() + n
	eventually(f.t, "more orders are published", func() bool {
		if len(f.done) > 0 {
			require.NoError(f.t, <-f.done)
		}
		return f.sent.Load() >= goal
	})
}

// finish returns how many orders were stored.
func (f *orderFlow) finish() int {
	f.t.Helper()
	f.stopping.Store(true)
	require.NoError(f.t, receive(f.t, f.done))
	return int(f.sent.Load())
}

// loginLimitedTo is a server config in which the user of [asLimitedUser] has the
// given permissions, and the test's own client has all.
func loginLimitedTo(permissions string) string {
	return `no_auth_user: admin
authorization { users: [{user: admin, password: admin}, {user: service, password: secret, permissions: {` + permissions + `}}] }`
}

func asLimitedUser(cfg *jetstream.Config) {
	cfg.Auth = jetstream.AuthConfig{User: "service", Password: "secret"}
}

// quietly is for tests that would log a line for each of many messages.
func quietly(cfg *jetstream.Config) { cfg.Logger = slog.New(slog.DiscardHandler) }
