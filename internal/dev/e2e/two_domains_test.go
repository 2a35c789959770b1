package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/provisioning"
)

// ordersIn is a config whose subjects, unlike its names, belong to one domain.
func ordersIn(domain string) string {
	return fmt.Sprintf("events: {subject_prefix: %s., consumer: {max_deliver: 1, ack_wait: 1h}}\n", domain)
}

// holdOrder stores an order and takes its only delivery, as a replica that then dies.
func (w *world) holdOrder(subject, body string) natsjs.Msg {
	w.t.Helper()
	w.publishRaw(subject, body, nil)
	consumer, err := w.js.Consumer(w.t.Context(), eventStream, eventConsumer)
	require.NoError(w.t, err)
	msg, err := consumer.Next()
	require.NoError(w.t, err)
	return msg
}

// exhaust makes the server give up on a last delivery, in this world only.
func (w *world) exhaust(sequence uint64) {
	w.t.Helper()
	require.NoError(w.t, linkTo(w.t, w.URL(), "").Settle(w.t.Context(), eventStream, eventConsumer, sequence, `-NAK {"delay":1000000}`))
}

func TestAServiceSettlesOnlyItsOwnDomainsMessages(t *testing.T) {
	t.Parallel()
	p := newDomainPair(t, 1, "")
	p.hub.needs(14)
	p.hub.provisionOrders(ordersIn("hub") + "dlq: false")
	p.edge.provisionOrders(ordersIn("edge"))
	for id := range 3 {
		p.hub.holdOrder("hub.order.created", fmt.Sprintf(`{"id":%d}`, 100+id))
	}
	p.edge.holdOrder("edge.order.created", `{"id":1}`)
	p.edge.holdOrder("edge.order.created", `{"id":2}`)
	var seen recorder[order]
	m := p.edge.serveOrders(ordersIn("edge"), seen.handle)
	eventually(t, "the edge listens for advisories", func() bool {
		listened, err := p.edge.nodes[0].HasSubscriber("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES." + eventStream + "." + eventConsumer)
		require.NoError(t, err)
		return listened
	})
	heard, err := p.edge.Conn().SubscribeSync("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>")
	require.NoError(t, err)
	p.awaitTwinInterest()

	// The hub's advisory about its message 1 is none of the edge's business.
	p.hub.exhaust(1)
	_, err = heard.NextMsg(patience)
	require.NoError(t, err)
	// The rescue of the edge's message 2, and the ack of its message 3, leave the hub's alone.
	p.edge.exhaust(2)
	assert.JSONEq(t, `{"id":2}`, string(p.edge.awaitLetters(m, 1)[0].Data))
	p.edge.publish(m, 3)
	seen.await(t, 1)
	p.edge.awaitQueueLength(1)

	holdsFor(t, 300*time.Millisecond, "the hub has all its messages", func() bool { return p.hub.stream(eventStream).State.Msgs == 3 })
	assert.EqualValues(t, 1, p.edge.stream(eventStream).State.FirstSeq)
	assert.Len(t, p.edge.DeadLetters(m), 1)
}

func TestAServiceWhoseAcksWouldSettleAnotherDomainsMessagesDoesNotBoot(t *testing.T) {
	t.Parallel()
	p := newDomainPair(t, 1, loginLimitedTo(`publish: {deny: "$JS.ACK.edge.>"}`))
	p.hub.provisionOrders(ordersIn("hub") + "dlq: false")
	p.awaitTwinInterest()
	m := p.edge.module(ordersIn("edge"), asLimitedUser)
	orderCreated.Handle(m, acceptOrder)
	require.ErrorIs(t, m.Start(t.Context()), link.ErrSharedAcks)
}

func TestALargeMessageIsRescuedAndRetriedAcrossALeafLink(t *testing.T) {
	t.Parallel()
	p := newDomainPair(t, 1, "")
	requireUnbroken := p.watchLink(t)
	desk := p.edge.desk(dlq.Config{Domain: "hub", Capture: dlq.StreamConfig{Management: provisioning.Auto}})
	yaml := "domain: hub\n" + ordersIn("hub")
	p.edge.provisionOrders(yaml)
	// The letter of the second has to be stored in parts.
	for i, size := range []int{850_000, 1<<20 - 400} {
		p.hub.holdOrder("hub.order.created", fmt.Sprintf(`{"id":%d}`, i+1)+strings.Repeat(" ", size))
		p.hub.exhaust(uint64(i + 1))
		p.hub.exhaustUnheard()
	}

	var seen recorder[order]
	p.edge.serveOrders(yaml, seen.handle)
	p.hub.awaitQueueLength(0)
	p.edge.awaitCases(desk, 2)
	assert.Equal(t, 2, p.edge.act(desk.Retry, dlq.Filter{}).Done)
	assert.Equal(t, []int{1, 2}, sortedIDs(seen.await(t, 2)))
	requireUnbroken()
}
