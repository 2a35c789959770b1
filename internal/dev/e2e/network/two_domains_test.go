package network_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/provisioning"
)

// ordersIn is a config whose subjects, unlike its names, belong to one domain.
func ordersIn(domain string) string {
	return fmt.Sprintf("events: {subject_prefix: %s., consumer: {max_deliver: 1, ack_wait: 1h}}\n", domain)
}

// holdOrder stores an order and takes its only delivery, as a replica that then dies.
func holdOrder(w *e2e.World, subject, body string) natsjs.Msg {
	w.T.Helper()
	w.PublishRaw(subject, body, nil)
	consumer, err := w.JS.Consumer(w.T.Context(), e2e.EventStream, e2e.EventConsumer)
	require.NoError(w.T, err)
	msg, err := consumer.Next()
	require.NoError(w.T, err)
	return msg
}

// exhaust makes the server give up on a last delivery, in this world only.
func exhaust(w *e2e.World, sequence uint64) {
	w.T.Helper()
	require.NoError(w.T, e2e.LinkTo(w.T, w.URL(), "").Settle(w.T.Context(), e2e.EventStream, e2e.EventConsumer, sequence, `-NAK {"delay":1000000}`))
}

func TestAServiceSettlesOnlyItsOwnDomainsMessages(t *testing.T) {
	t.Parallel()
	p := e2e.NewDomainPair(t, 1, "")
	p.Hub.Needs(14)
	p.Hub.ProvisionOrders(ordersIn("hub") + "dlq: false")
	p.Edge.ProvisionOrders(ordersIn("edge"))
	for id := range 3 {
		holdOrder(p.Hub, "hub.order.created", fmt.Sprintf(`{"id":%d}`, 100+id))
	}
	holdOrder(p.Edge, "edge.order.created", `{"id":1}`)
	holdOrder(p.Edge, "edge.order.created", `{"id":2}`)
	var seen e2e.Recorder[e2e.Order]
	m := p.Edge.ServeOrders(ordersIn("edge"), seen.Handle)
	e2e.Eventually(t, "the edge listens for advisories", func() bool {
		listened, err := p.Edge.Nodes[0].HasSubscriber("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES." + e2e.EventStream + "." + e2e.EventConsumer)
		require.NoError(t, err)
		return listened
	})
	heard, err := p.Edge.Conn().SubscribeSync("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>")
	require.NoError(t, err)
	p.AwaitTwinInterest()

	// The hub's advisory about its message 1 is none of the edge's business.
	exhaust(p.Hub, 1)
	_, err = heard.NextMsg(e2e.Patience)
	require.NoError(t, err)
	// The rescue of the edge's message 2, and the ack of its message 3, leave the hub's alone.
	exhaust(p.Edge, 2)
	assert.JSONEq(t, `{"id":2}`, string(p.Edge.AwaitLetters(m, 1)[0].Data))
	p.Edge.Publish(m, 3)
	seen.Await(t, 1)
	p.Edge.AwaitQueueLength(1)

	e2e.HoldsFor(t, 300*time.Millisecond, "the hub has all its messages", func() bool { return p.Hub.Stream(e2e.EventStream).State.Msgs == 3 })
	assert.EqualValues(t, 1, p.Edge.Stream(e2e.EventStream).State.FirstSeq)
	assert.Len(t, p.Edge.DeadLetters(m), 1)
}

func TestAServiceWhoseAcksWouldSettleAnotherDomainsMessagesDoesNotBoot(t *testing.T) {
	t.Parallel()
	p := e2e.NewDomainPair(t, 1, e2e.LoginLimitedTo(`publish: {deny: "$JS.ACK.edge.>"}`))
	p.Hub.ProvisionOrders(ordersIn("hub") + "dlq: false")
	p.AwaitTwinInterest()
	m := p.Edge.Module(ordersIn("edge"), e2e.AsLimitedUser)
	e2e.OrderCreated.Handle(m, e2e.AcceptOrder)
	require.ErrorIs(t, m.Start(t.Context()), link.ErrSharedAcks)
}

func TestALargeMessageIsRescuedAndRetriedAcrossALeafLink(t *testing.T) {
	t.Parallel()
	p := e2e.NewDomainPair(t, 1, "")
	requireUnbroken := p.WatchLink(t)
	desk := p.Edge.Desk(dlq.Config{Domain: "hub", Capture: dlq.StreamConfig{Management: provisioning.Auto}})
	yaml := "domain: hub\n" + ordersIn("hub")
	p.Edge.ProvisionOrders(yaml)
	// The letter of the second has to be stored in parts.
	for i, size := range []int{850_000, 1<<20 - 400} {
		holdOrder(p.Hub, "hub.order.created", fmt.Sprintf(`{"id":%d}`, i+1)+strings.Repeat(" ", size))
		exhaust(p.Hub, uint64(i+1))
		p.Hub.ExhaustUnheard()
	}

	var seen e2e.Recorder[e2e.Order]
	p.Edge.ServeOrders(yaml, seen.Handle)
	p.Hub.AwaitQueueLength(0)
	p.Edge.AwaitCases(desk, 2)
	assert.Equal(t, 2, p.Edge.Act(desk.Retry, dlq.Filter{}).Done)
	assert.Equal(t, []int{1, 2}, e2e.SortedIDs(seen.Await(t, 2)))
	requireUnbroken()
}
