package main

import (
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/provisioning/status"
)

func TestStatusFollowsAConsumer(t *testing.T) {
	t.Parallel()
	server, ctx := devServer(t), t.Context()
	js := jetStream(t, server.Conn())
	_, err := js.CreateStream(ctx, natsjs.StreamConfig{Name: "Q", Subjects: []string{"q"}, MaxMsgs: 10, Discard: natsjs.DiscardNew})
	require.NoError(t, err)
	worker, err := js.CreateConsumer(ctx, "Q", natsjs.ConsumerConfig{Durable: "worker"})
	require.NoError(t, err)
	for range 9 {
		_, err = js.Publish(ctx, "q", nil)
		require.NoError(t, err)
	}
	_, err = worker.Next()
	require.NoError(t, err)

	tables := expect(t, exitSound, "status", "-s", server.URL()).stdout
	assert.Regexp(t, `Q +9 +\d+ B +90% +nearly-full`, tables)
	assert.Contains(t, tables, "nearly-full: stream Q is 90% full, and at its limit it refuses publishers")
	assert.Regexp(t, `Q/worker +8 +1 +0 +\d+s +ok`, tables)
	expect(t, exitFindings, "status", "-s", server.URL(), "--strict")
	assert.Contains(t, expect(t, exitFindings, "status", "-s", server.URL(), "--patience=1ns").stdout, "stalled")

	readings := serving(t, "status", "-s", server.URL(), "--watch", "--json", "--interval=10ms")
	lag := func() uint64 { return decode[status.Report](t, nextLine(t, readings)).Streams[0].Consumers[0].Lag }
	require.EqualValues(t, 8, lag())
	_, err = worker.Next()
	require.NoError(t, err)
	for i := 0; lag() != 7; i++ {
		require.Less(t, i, 1000, "the watch does not show the progress")
	}
}

func TestStatusShowsAMessageThatNoConsumerTakes(t *testing.T) {
	t.Parallel()
	s := devServer(t, "-p", ordersPlan(t, "created"))
	for _, subject := range []string{"ext.created", "ext.craeted"} {
		_, err := jetStream(t, s.Conn()).Publish(t.Context(), subject, nil)
		require.NoError(t, err)
	}
	expect(t, exitSound, "status", "--strict", "-s", s.URL())
	assert.Contains(t, expect(t, exitFindings, "status", "--strict", "--patience=1ns", "-s", s.URL()).stdout, "unclaimed: no consumer takes ext.craeted")
}
