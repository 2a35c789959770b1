package e2e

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

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/link"
)

// domainPair is the domains "hub" and "edge", joined by a leaf link.
type domainPair struct{ hub, edge *world }

// newDomainPair starts the hub on one server or three. edgeConfig is for the edge's config file.
func newDomainPair(t *testing.T, hubSize int, edgeConfig string) domainPair {
	t.Helper()
	const store = "jetstream { store_dir: $STORE, max_file: 1TB, domain: %s }\n"
	port := testbed.FreePort()
	listen := fmt.Sprintf("leafnodes { listen: 127.0.0.1:%d }\n", port)
	var p domainPair
	if hubSize == 1 {
		p.hub = newWorld(t, fmt.Sprintf(store, "hub"), listen)
	} else {
		nodes, err := testbed.NewCluster(t.TempDir(), fmt.Sprintf(store, "hub"))
		require.NoError(t, err)
		require.NoError(t, nodes[0].Extend(listen))
		p.hub = startWorld(t, nodes...)
	}
	edge, err := testbed.NewNode(t.TempDir(), "edge", fmt.Sprintf(store+"leafnodes { remotes: [{url: \"nats://127.0.0.1:%d\"}] }\n", "edge", port)+edgeConfig)
	require.NoError(t, err)
	p.edge = startWorld(t, edge)
	api := linkTo(t, p.edge.URL(), "hub")
	eventually(t, "the leaf is linked", func() bool {
		_, err := api.Account(t.Context())
		return err == nil
	})
	return p
}

// watchLink returns a check that the leaf link has not closed since.
func (p domainPair) watchLink(t *testing.T) (requireUnbroken func()) {
	t.Helper()
	before, err := p.edge.nodes[0].LeafLinks()
	require.NoError(t, err)
	require.Len(t, before, 1)
	return func() {
		t.Helper()
		after, err := p.edge.nodes[0].LeafLinks()
		require.NoError(t, err)
		require.Equal(t, before, after, "the leaf link was closed")
	}
}

func TestALargeMessageIsReadBackAcrossALeafLink(t *testing.T) {
	t.Parallel()
	p := newDomainPair(t, 3, loginLimitedTo(`publish: {deny: "$JS.hub.API.DIRECT.>"}`))
	requireUnbroken := p.watchLink(t)
	api, local := linkTo(t, p.edge.URL(), "hub"), linkTo(t, p.hub.URL(), "")
	large := bytes.Repeat([]byte("x"), 850_000)
	create := func(t *testing.T, config natsjs.StreamConfig) (store func(subject string, data []byte) uint64) {
		config.Subjects = []string{config.Name + ".>"}
		_, err := p.hub.js.CreateStream(t.Context(), config)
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
			eventually(t, "direct gets are served", func() bool {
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

	limited := linkTo(t, p.edge.URL(), "hub", nats.UserInfo("service", "secret"))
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
func (w *world) deliverTwins(subject string) (deliveries []natsjs.Msg) {
	w.t.Helper()
	ctx := w.t.Context()
	s, err := w.js.CreateStream(ctx, natsjs.StreamConfig{Name: "JOBS", Subjects: []string{subject}, Retention: natsjs.WorkQueuePolicy})
	require.NoError(w.t, err)
	c, err := s.CreateConsumer(ctx, natsjs.ConsumerConfig{Durable: "worker", AckWait: time.Hour})
	require.NoError(w.t, err)
	for range 3 {
		w.publishRaw(subject, "job", nil)
		msg, err := c.Next()
		require.NoError(w.t, err)
		deliveries = append(deliveries, msg)
	}
	return deliveries
}

func (w *world) holdsJob(sequence uint64) bool {
	w.t.Helper()
	s, err := w.js.Stream(w.t.Context(), "JOBS")
	require.NoError(w.t, err)
	_, err = s.GetMsg(w.t.Context(), sequence)
	return err == nil
}

// awaitTwinInterest returns once each side knows of the other's subscriptions so far.
func (p domainPair) awaitTwinInterest() {
	for near, far := range map[*world]*world{p.edge: p.hub, p.hub: p.edge} {
		marker := nats.NewInbox()
		_, err := far.Conn().Subscribe(marker, func(msg *nats.Msg) { _ = msg.Respond(nil) })
		require.NoError(far.t, err)
		eventually(far.t, "the subscriptions have crossed the link", func() bool {
			_, err := near.Conn().Request(marker, nil, time.Second)
			return err == nil
		})
	}
}

func TestAnAckIsConfinedToItsDomain(t *testing.T) {
	t.Parallel()
	p := newDomainPair(t, 1, "")
	p.hub.needs(14)
	ctx := t.Context()
	p.hub.deliverTwins("hub.job")
	deliveries := p.edge.deliverTwins("edge.job")
	p.awaitTwinInterest()
	edge, hubFromEdge := linkTo(t, p.edge.URL(), ""), linkTo(t, p.edge.URL(), "hub")

	require.NoError(t, hubFromEdge.Settle(ctx, "JOBS", "worker", 1, "+ACK"))
	route, err := edge.AckRoute(ctx, "JOBS", "worker")
	require.NoError(t, err)
	confined := route.Confine(deliveries[1].Reply())
	assert.Equal(t, confined, route.Confine(confined))
	require.NoError(t, edge.Conn.Publish(confined, []byte("+ACK")))
	// The ack as the server addresses it reaches both, and comes after the others.
	require.NoError(t, edge.Conn.Publish(deliveries[2].Reply(), []byte("+ACK")))
	eventually(t, "the plain ack has settled both", func() bool { return !p.hub.holdsJob(3) && !p.edge.holdsJob(3) })

	assert.Equal(t, []bool{false, true}, []bool{p.hub.holdsJob(1), p.hub.holdsJob(2)})
	assert.Equal(t, []bool{true, false}, []bool{p.edge.holdsJob(1), p.edge.holdsJob(2)})
}

func TestAnAckThatCannotBeConfinedIsSentOnlyIfNoOtherDomainTakesIt(t *testing.T) {
	t.Parallel()
	p := newDomainPair(t, 1, loginLimitedTo(`publish: ["$JS.API.>", "$JS.ACK.JOBS.worker.>"]`))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	p.edge.deliverTwins("edge.job")
	api := linkTo(t, p.edge.URL(), "", nats.UserInfo("service", "secret"))
	require.NoError(t, api.Settle(ctx, "JOBS", "worker", 1, "+ACK"))
	eventually(t, "it is removed", func() bool { return !p.edge.holdsJob(1) })

	p.hub.deliverTwins("hub.job")
	p.awaitTwinInterest()
	err := api.Settle(ctx, "JOBS", "worker", 2, "+ACK")
	require.ErrorIs(t, err, link.ErrSharedAcks)
	assert.ErrorContains(t, err, `deny "$JS.ACK.JOBS.worker.>" on the leaf link`)
	assert.True(t, p.hub.holdsJob(2) && p.edge.holdsJob(2))
}
