package network_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream"
)

func TestAListNamesWhatIsOffline(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	ctx := t.Context()
	shared, err := w.JS.CreateStream(ctx, natsjs.StreamConfig{Name: "SHARED", Replicas: 3})
	require.NoError(t, err)
	_, err = shared.CreateConsumer(ctx, natsjs.ConsumerConfig{Durable: "sturdy"})
	require.NoError(t, err)
	frail, err := shared.CreateConsumer(ctx, natsjs.ConsumerConfig{Durable: "frail", Replicas: 1})
	require.NoError(t, err)
	host := frail.CachedInfo().Cluster.Leader
	var lost []string
	for i := 0; len(lost) == 0; i++ {
		s, err := w.JS.CreateStream(ctx, natsjs.StreamConfig{Name: fmt.Sprint("SINGLE", i)})
		require.NoError(t, err)
		if s.CachedInfo().Cluster.Leader == host {
			lost = append(lost, s.CachedInfo().Config.Name)
		}
	}
	down := slices.IndexFunc(w.Nodes, func(n *testbed.Node) bool { return n.Name == host })
	api := e2e.LinkTo(t, w.Nodes[(down+1)%3].URL(), "")
	consumers, err := api.Consumers(ctx, "SHARED")
	require.NoError(t, err)
	require.Len(t, consumers, 2)

	w.Nodes[down].Stop()
	misses := func(err error, names ...string) bool {
		require.Error(t, err, "a list without them is never complete")
		incomplete, ok := errors.AsType[*link.IncompleteError](err)
		return ok && slices.Equal(incomplete.Missing, names)
	}
	e2e.Eventually(t, "only the frail consumer is missing", func() bool {
		consumers, err = api.Consumers(ctx, "SHARED")
		return misses(err, "frail")
	})
	require.Len(t, consumers, 1)
	assert.Equal(t, "sturdy", consumers[0].Name)
	var streams []*natsjs.StreamInfo
	e2e.Eventually(t, "only the stream of that node is missing", func() bool {
		streams, err = api.Streams(ctx)
		return misses(err, lost...)
	})
	assert.False(t, slices.ContainsFunc(streams, func(s *natsjs.StreamInfo) bool { return s.Config.Name == lost[0] }))
}

func TestAListOfSeveralPagesSkipsNothingWhileEntriesAreDeleted(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	ctx := t.Context()
	s, err := w.JS.CreateStream(ctx, natsjs.StreamConfig{Name: "MANY", Storage: natsjs.MemoryStorage})
	require.NoError(t, err)
	const fleeting, lasting = 60, 270
	for i := range fleeting + lasting {
		_, err := s.CreateConsumer(ctx, natsjs.ConsumerConfig{Durable: fmt.Sprintf("c%03d", i)})
		require.NoError(t, err)
	}
	api := e2e.LinkTo(t, w.URL(), "")
	var deleting sync.WaitGroup
	defer deleting.Wait()
	deleting.Go(func() {
		for i := range fleeting {
			assert.NoError(t, s.DeleteConsumer(ctx, fmt.Sprintf("c%03d", i)))
		}
	})
	e2e.Eventually(t, "the list is down to the lasting consumers", func() bool {
		consumers, err := api.Consumers(ctx, "MANY")
		if errors.Is(err, link.ErrIncomplete) {
			return false
		}
		require.NoError(t, err)
		require.GreaterOrEqual(t, len(consumers), lasting)
		require.Equal(t, fmt.Sprintf("c%03d", fleeting), consumers[len(consumers)-lasting].Name)
		return len(consumers) == lasting
	})
}

func TestAtomicBatchesWaitTheirTurnAtABusyStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	// On disk, the server makes and removes a file store for each batch, one after another.
	w.ProvisionOrders("events: {stream: {allow_atomic: true, storage: memory}}")
	m := w.Module("name: shop")
	w.Start(m)
	const senders, size = 96, 3
	ctx, cancel := context.WithTimeout(t.Context(), e2e.Patience)
	defer cancel()
	var sending sync.WaitGroup
	for range senders {
		sending.Go(func() {
			var b jetstream.Bulk
			for id := range size {
				e2e.OrderCreated.Add(&b, e2e.Order{ID: id})
			}
			_, err := b.PublishAtomic(ctx, m.Target("orders"))
			assert.NoError(t, err)
		})
	}
	sending.Wait()
	assert.EqualValues(t, senders*size, w.Stream(e2e.EventStream).State.Msgs)
}

// A batch that is given up keeps one of the stream's 50 places for ten seconds, so
// senders that always gave up on a slow server would keep each other out for good.
func TestAnAtomicBatchOutwaitsAServerThatIsSlowToStageIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	w.ProvisionOrders("events: {stream: {allow_atomic: true}}")
	slowLink := w.NewSeverableLink()
	m := w.Module("name: shop", slowLink.Use)
	w.Start(m)
	publish := func() error {
		var b jetstream.Bulk
		for id := range 3 {
			e2e.OrderCreated.Add(&b, e2e.Order{ID: id})
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*e2e.Patience)
		defer cancel()
		_, err := b.PublishAtomic(ctx, m.Target("orders"))
		return err
	}
	require.NoError(t, publish())

	latency := link.AckTimeout + 500*time.Millisecond
	_, err := slowLink.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"name": "slow", "type": "latency", "attributes": {"latency": %d}}`, latency.Milliseconds())))
	require.NoError(t, err)
	outcome := make(chan error, 1)
	go func() { outcome <- publish() }()
	w.AwaitQueueLength(6)

	require.NoError(t, slowLink.Toxics.RemoveToxic(t.Context(), "slow"))
	require.NoError(t, e2e.Receive(t, outcome))
	assert.EqualValues(t, 6, w.Stream(e2e.EventStream).State.Msgs)
}

func TestARepeatedConditionalPublishIsADuplicateAndNoConflict(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	api := e2e.LinkTo(t, w.URL(), "")
	for _, replicas := range []int{1, 3} {
		for i, condition := range []string{natsjs.ExpectedLastSubjSeqHeader, natsjs.ExpectedLastSeqHeader} {
			t.Run(fmt.Sprint(replicas, " ", condition), func(t *testing.T) {
				ctx, name := t.Context(), fmt.Sprintf("LEDGER_%d_%d", replicas, i)
				_, err := w.JS.CreateStream(ctx, natsjs.StreamConfig{Name: name, Replicas: replicas, AllowRollup: true})
				require.NoError(t, err)
				entry := func(id string, after int) *nats.Msg {
					return &nats.Msg{Subject: name, Header: nats.Header{natsjs.MsgIDHeader: {id}, condition: {strconv.Itoa(after)}}}
				}
				for after, id := range []string{"first", "second", "third"} {
					_, err = api.Publish(ctx, entry(id, after))
					require.NoError(t, err)
				}

				ack, err := api.Republish(ctx, entry("second", 1), link.ErrDisconnected)
				require.NoError(t, err, "our own retry")
				assert.Equal(t, link.Ack{Stream: name, Sequence: 2, Duplicate: true, Resent: true}, ack)
				if w.Minor() > 10 || replicas == 1 {
					ack, err = api.Publish(ctx, entry("second", 1))
					require.NoError(t, err, "the user's repeat")
					assert.Equal(t, link.Ack{Stream: name, Sequence: 2, Duplicate: true}, ack)
				}

				_, err = api.Publish(ctx, entry("rival", 1))
				assert.Equal(t, link.CodeWrongLastSequence, link.Code(err), err)
				assert.EqualValues(t, 3, w.Stream(name).State.Msgs)
				if w.Minor() >= 12 {
					ack, err = api.Publish(ctx, entry("rival", 3))
					require.NoError(t, err, "a refused ID is still free")
					assert.Equal(t, link.Ack{Stream: name, Sequence: 4}, ack)
				}
			})
		}
	}
}

func TestAConditionalEventCanBeRepeatedAfterItWasHandled(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var seen e2e.Recorder[e2e.Order]
	m := w.ServeOrders("", seen.Handle)
	publish := func(id string) (jetstream.Receipt, error) {
		return e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{ID: 1}, jetstream.WithID(id), jetstream.WithHeader(natsjs.ExpectedLastSeqHeader, "0"))
	}
	_, err := publish("once")
	require.NoError(t, err)
	e2e.Eventually(t, "it is handled and removed", func() bool { return w.Stream(e2e.EventStream).State.Msgs == 0 })
	receipt, err := publish("once")
	require.NoError(t, err)
	assert.Equal(t, jetstream.Receipt{ID: "once", Stream: e2e.EventStream, Sequence: 1, Duplicate: true}, receipt)
	_, err = publish("rival")
	require.ErrorContains(t, err, "wrong last sequence")
	assert.EqualValues(t, 1, w.Stream(e2e.EventStream).State.LastSeq)
}

// The test is not parallel: a denial that nats.go reports only after the next try has
// succeeded looks like a new one, and is counted.
func TestASubscriptionComesBackWithItsPermission(t *testing.T) {
	granted, revoked := e2e.LoginLimitedTo(`subscribe: ">"`), e2e.LoginLimitedTo(`subscribe: "other"`)
	w := e2e.NewWorld(t, granted)
	var reported atomic.Int32
	api := e2e.LinkTo(t, w.URL(), "", nats.UserInfo("service", "secret"),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) { reported.Add(1) }))
	news, reports := make(chan *nats.Msg, 16), make(chan error, 16)
	sub, err := api.ListenConfirmed(t.Context(), link.Interest{Subject: "news", Queue: "q", Channel: news, Optional: true, Report: func(err error) { reports <- err }})
	require.NoError(t, err)
	defer sub.Close()

	for range 2 {
		require.NoError(t, w.Nodes[0].Reload(revoked))
		require.ErrorIs(t, e2e.Receive(t, reports), link.ErrDenied)
		require.ErrorIs(t, sub.Err(), link.ErrDenied)
		_, err = api.Account(t.Context())
		require.ErrorIs(t, err, link.ErrDenied)
		_, err = api.ListenConfirmed(t.Context(), link.Interest{Subject: "more", Channel: news})
		require.ErrorIs(t, err, link.ErrDenied)

		require.NoError(t, w.Nodes[0].Reload(granted))
		require.NoError(t, e2e.Receive(t, reports))
		require.NoError(t, w.Conn().Publish("news", []byte("again")))
		assert.Equal(t, "again", string(e2e.Receive(t, news).Data))
		e2e.Eventually(t, "requests are answered", func() bool {
			_, err := api.Account(t.Context())
			return err == nil
		})
		assert.Empty(t, news, "it is subscribed once")
	}
	assert.EqualValues(t, 6, reported.Load(), "each of three subjects is reported once for each reload")
}
