package network_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/link"
)

func TestALargeMessageIsReadBackAcrossALeafLink(t *testing.T) {
	t.Parallel()
	p := e2e.NewDomainPair(t, 3, e2e.LoginLimitedTo(`publish: {deny: "$JS.hub.API.DIRECT.>"}`))
	requireUnbroken := p.WatchLink(t)
	api, local := e2e.LinkTo(t, p.Edge.URL(), "hub"), e2e.LinkTo(t, p.Hub.URL(), "")
	large := bytes.Repeat([]byte("x"), 850_000)
	create := func(t *testing.T, config natsjs.StreamConfig) (store func(subject string, data []byte) uint64) {
		config.Subjects = []string{config.Name + ".>"}
		_, err := p.Hub.JS.CreateStream(t.Context(), config)
		require.NoError(t, err)
		return func(subject string, data []byte) uint64 {
			header := nats.Header{"Nats-Sequence": {"its own"}, "Status": {"404"}}
			ack, err := local.Publish(t.Context(), &nats.Msg{Subject: config.Name + "." + subject, Header: header, Data: data})
			require.NoError(t, err)
			return ack.Sequence
		}
	}
	requireSame := func(t *testing.T, api link.API, stream string, q link.Query) *link.Stored {
		got, err := api.Get(t.Context(), stream, q)
		require.NoError(t, err, q)
		want, err := local.Get(t.Context(), stream, q)
		require.NoError(t, err)
		require.True(t, assert.ObjectsAreEqual(want, got), "%+v is not answered as by the leader", q)
		return got
	}

	for _, replicas := range []int{1, 3} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			name := fmt.Sprint("SCANS", replicas)
			store := create(t, natsjs.StreamConfig{Name: name, Replicas: replicas, AllowDirect: true})
			store("a", []byte("small"))
			e2e.Eventually(t, "direct gets are served", func() bool {
				_, err := api.Request(t.Context(), &nats.Msg{Subject: api.Subject("DIRECT.GET." + name), Data: []byte(`{"seq":1}`)}, time.Second)
				return err == nil
			})
			for range 3 {
				// A replica may not have it yet.
				require.NotNil(t, requireSame(t, api, name, link.Query{Sequence: store("a", large)}))
				store("b", large)
				require.NotNil(t, requireSame(t, api, name, link.Query{Last: name + ".b"}))
			}
			const ownHeaders = 50
			largest := make([]byte, api.MaxReadable(name, name+".a")-ownHeaders)
			require.NotNil(t, requireSame(t, api, name, link.Query{Sequence: store("a", largest)}))
			removed := store("c", []byte("small"))
			store("a", []byte("small"))
			require.NoError(t, local.Call(t.Context(), "STREAM.MSG.DELETE."+name, map[string]any{"seq": removed, "no_erase": true}, nil))
			for _, q := range []link.Query{
				{Sequence: removed}, {Sequence: removed, Next: ">"}, {Sequence: 1}, {Sequence: 99}, {Sequence: 99, Next: ">"},
				{Sequence: 1, Next: name + ".b"}, {Last: name + ".a"}, {Last: name + ".c"},
			} {
				requireSame(t, api, name, q)
			}
			requireUnbroken()
		})
	}

	limited := e2e.LinkTo(t, p.Edge.URL(), "hub", nats.UserInfo("service", "secret"))
	for name, api := range map[string]link.API{"INDIRECT": api, "DENIED": limited} {
		t.Run(name, func(t *testing.T) {
			store := create(t, natsjs.StreamConfig{Name: name, AllowDirect: name == "DENIED"})
			_, err := api.Get(t.Context(), name, link.Query{Sequence: store("a", large)})
			require.ErrorIs(t, err, link.ErrTooLarge)
			assert.ErrorContains(t, err, "allow_direct")
			require.NotNil(t, requireSame(t, api, name, link.Query{Sequence: store("a", []byte("small"))}))
			requireUnbroken()
		})
	}
}

// deliverTwins makes the queue "JOBS" and its consumer "worker" in a world, and
// returns the deliveries of three messages.
func deliverTwins(w *e2e.World, subject string) (deliveries []natsjs.Msg) {
	w.T.Helper()
	ctx := w.T.Context()
	s, err := w.JS.CreateStream(ctx, natsjs.StreamConfig{Name: "JOBS", Subjects: []string{subject}, Retention: natsjs.WorkQueuePolicy})
	require.NoError(w.T, err)
	c, err := s.CreateConsumer(ctx, natsjs.ConsumerConfig{Durable: "worker", AckWait: time.Hour})
	require.NoError(w.T, err)
	for range 3 {
		w.PublishRaw(subject, "job", nil)
		msg, err := c.Next()
		require.NoError(w.T, err)
		deliveries = append(deliveries, msg)
	}
	return deliveries
}

func holdsJob(w *e2e.World, sequence uint64) bool {
	w.T.Helper()
	s, err := w.JS.Stream(w.T.Context(), "JOBS")
	require.NoError(w.T, err)
	_, err = s.GetMsg(w.T.Context(), sequence)
	return err == nil
}

func TestAnAckIsConfinedToItsDomain(t *testing.T) {
	t.Parallel()
	p := e2e.NewDomainPair(t, 1, "")
	p.Hub.Needs(14)
	ctx := t.Context()
	deliverTwins(p.Hub, "hub.job")
	deliveries := deliverTwins(p.Edge, "edge.job")
	p.AwaitTwinInterest()
	edge, hubFromEdge := e2e.LinkTo(t, p.Edge.URL(), ""), e2e.LinkTo(t, p.Edge.URL(), "hub")

	require.NoError(t, hubFromEdge.Settle(ctx, "JOBS", "worker", 1, "+ACK"))
	route, err := edge.AckRoute(ctx, "JOBS", "worker")
	require.NoError(t, err)
	confined := route.Confine(deliveries[1].Reply())
	assert.Equal(t, confined, route.Confine(confined))
	require.NoError(t, edge.Conn.Publish(confined, []byte("+ACK")))
	// The ack as the server addresses it reaches both, and comes after the others.
	require.NoError(t, edge.Conn.Publish(deliveries[2].Reply(), []byte("+ACK")))
	e2e.Eventually(t, "the plain ack has settled both", func() bool { return !holdsJob(p.Hub, 3) && !holdsJob(p.Edge, 3) })

	assert.Equal(t, []bool{false, true}, []bool{holdsJob(p.Hub, 1), holdsJob(p.Hub, 2)})
	assert.Equal(t, []bool{true, false}, []bool{holdsJob(p.Edge, 1), holdsJob(p.Edge, 2)})
}

func TestAnAckThatCannotBeConfinedIsSentOnlyIfNoOtherDomainTakesIt(t *testing.T) {
	t.Parallel()
	p := e2e.NewDomainPair(t, 1, e2e.LoginLimitedTo(`publish: ["$JS.API.>", "$JS.ACK.JOBS.worker.>"]`))
	ctx, cancel := context.WithTimeout(t.Context(), e2e.Patience)
	defer cancel()
	deliverTwins(p.Edge, "edge.job")
	api := e2e.LinkTo(t, p.Edge.URL(), "", nats.UserInfo("service", "secret"))
	require.NoError(t, api.Settle(ctx, "JOBS", "worker", 1, "+ACK"))
	e2e.Eventually(t, "it is removed", func() bool { return !holdsJob(p.Edge, 1) })

	deliverTwins(p.Hub, "hub.job")
	p.AwaitTwinInterest()
	err := api.Settle(ctx, "JOBS", "worker", 2, "+ACK")
	require.ErrorIs(t, err, link.ErrSharedAcks)
	assert.ErrorContains(t, err, `deny "$JS.ACK.JOBS.worker.>" on the leaf link`)
	assert.True(t, holdsJob(p.Hub, 2) && holdsJob(p.Edge, 2))
}
