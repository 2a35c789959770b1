package network_test

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/wire"
)

// A cluster drops the requests that arrive during an election. To choose which ones,
// these tests answer for a domain that no server has.

func TestAReadThatAnElectionDropsIsSentAgain(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	api := e2e.LinkTo(t, w.Nodes[0].URL(), "electing")
	var reads, writes atomic.Int32
	_, err := api.Conn.Subscribe(api.Subject(">"), func(msg *nats.Msg) {
		if strings.Contains(msg.Subject, "PURGE") {
			writes.Add(1)
			return
		}
		isDropped := reads.Add(1) <= 2
		if !isDropped {
			assert.NoError(t, msg.Respond([]byte(`{"name": "billing"}`)))
		}
	})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	purged := make(chan error)
	go func() { purged <- api.Call(ctx, "STREAM.PURGE.orders", nil, nil) }()
	e2e.Eventually(t, "the write is sent", func() bool { return writes.Load() > 0 })

	consumer, err := api.Consumer(ctx, "orders", "billing")
	require.NoError(t, err)
	assert.Equal(t, "billing", consumer.Name)
	cancel()
	assert.Error(t, <-purged)
	assert.EqualValues(t, 1, writes.Load(), "a write is never repeated")
}

func TestAPublishDoesNotWaitForTheClustersOwnLeader(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	api := e2e.LinkTo(t, w.Nodes[0].URL(), "electing")
	var inquiries atomic.Int32
	_, err := api.Conn.Subscribe(api.Subject("STREAM.NAMES"), func(*nats.Msg) {
		isFirst := inquiries.Add(1) == 1
		if !isFirst {
			return
		}
		// The stream has its leader now, while the question stays unanswered.
		_, err := api.Conn.Subscribe("orders.placed", func(msg *nats.Msg) {
			assert.NoError(t, msg.Respond([]byte(`{"stream": "orders", "seq": 7}`)))
		})
		assert.NoError(t, err)
	})
	require.NoError(t, err)

	ack, err := api.Publish(t.Context(), &nats.Msg{Subject: "orders.placed"})
	require.NoError(t, err)
	assert.EqualValues(t, 7, ack.Sequence)
	assert.Less(t, inquiries.Load(), int32(10), "the publish waited until the question had been given up")
}

func TestAnOrderedConsumerThatIsPlacedOnADeadServerIsMadeAgain(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	api := e2e.LinkTo(t, w.Nodes[0].URL(), "electing")
	var onDeadServer string
	_, err := api.Conn.Subscribe(api.Subject("CONSUMER.CREATE.>"), func(msg *nats.Msg) {
		onDeadServer = cmp.Or(onDeadServer, msg.Subject)
		if msg.Subject != onDeadServer {
			assert.NoError(t, msg.Respond([]byte(`{"num_pending": 0}`)))
		}
	})
	require.NoError(t, err)

	reader := consume.Ordered{API: api, Config: natsjs.ConsumerConfig{Name: "reader"}, CaughtUp: func() {}}
	assert.NoError(t, reader.Open(t.Context(), &natsjs.StreamInfo{Config: natsjs.StreamConfig{Name: "log"}}))
}

// A stream forgets a command's ID after 30 s, and would store a later copy to run again.
func TestACommandThatIsNotConfirmedIsNotSentForLong(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	api := e2e.LinkTo(t, w.Nodes[0].URL(), "electing")
	caller := rpc.NewCaller(api, "shop")
	defer caller.Close()
	var answered atomic.Int32
	_, err := api.Conn.Subscribe("stock.*", func(msg *nats.Msg) {
		if msg.Subject == "stock.answered" {
			answered.Add(1)
			assert.NoError(t, api.Conn.PublishMsg(&nats.Msg{Subject: msg.Header.Get(wire.ReplyTo), Header: msg.Header, Data: []byte("12")}))
		}
	})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()

	_, reply, err := caller.Store(ctx, nats.NewMsg("stock.answered"))
	require.NoError(t, err)
	assert.Equal(t, "12", string(reply.Data))
	assert.EqualValues(t, 1, answered.Load(), "the reply proves that it was stored")

	_, _, err = caller.Store(ctx, nats.NewMsg("stock.unanswered"))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "did not confirm the command within 20s")
}
