package inbox_test

import (
	"context"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

var strategies = []inbox.Key[payment]{inbox.StreamSequence[payment], inbox.MessageID[payment], byID}

// keyWatcher starts a service that sends each message's keys on, and dead-letters it.
func keyWatcher(t *testing.T, s *jetstreamtest.Server) (*jetstream.Module, <-chan []string) {
	t.Helper()
	m, seen := newModule(t, s.Config("billing")), make(chan []string, 8)
	paid.Handle(m, func(_ context.Context, msg *message) error {
		var keys []string
		for _, key := range strategies {
			text, err := key(msg)
			assert.NoError(t, err)
			keys = append(keys, text)
		}
		seen <- keys
		return jetstream.DeadLetter(errDeclined)
	})
	s.Start(m)
	_, err := paid.Publish(t.Context(), m.Target("billing"), payment{"a"}, jetstream.WithID("X"))
	require.NoError(t, err)
	return m, seen
}

func TestKeysHoldAcrossRetriesFromTheDLQ(t *testing.T) {
	t.Parallel()
	s := jetstreamtest.NewServer(t)
	m, seen := keyWatcher(t, s)
	desk, err := dlq.Open(t.Context(), s.Conn(), dlq.Config{})
	require.NoError(t, err)
	defer desk.Close()
	first := <-seen
	for range 2 {
		s.WaitDrained(m)
		tally, err := desk.Retry(t.Context(), dlq.Filter{}, dlq.Action{Actor: "on-call"})
		require.NoError(t, err)
		require.Equal(t, 1, tally.Done)
		assert.Equal(t, first, <-seen)
	}
}

func TestASequenceOfARecreatedStreamIsAnotherKey(t *testing.T) {
	t.Parallel()
	s := jetstreamtest.NewServer(t)
	m, seen := keyWatcher(t, s)
	before := <-seen
	require.NoError(t, m.Stop(t.Context()))
	js, err := natsjs.New(s.Conn())
	require.NoError(t, err)
	require.NoError(t, js.DeleteStream(t.Context(), "billing__microservice_ev-stream"))

	_, seen = keyWatcher(t, s)
	after := <-seen
	assert.NotEqual(t, before[0], after[0])
	assert.Equal(t, before[1:], after[1:])
}

// Users have stored the digests of these.
func TestTheKeysFormatsDoNotChange(t *testing.T) {
	msg := &message{
		Data: payment{"a"}, Subject: "ext.paid", Header: jetstream.Header{"Nats-Msg-Id": {"X"}},
		Connection: "default", Stream: "PAYMENTS", Sequence: 7, StoredAt: time.UnixMilli(1700000000123),
	}
	for i, want := range []string{"stream_sequence default PAYMENTS 7 1700000000123", "message_id ext.paid X", "payload_field ext.paid a"} {
		got, err := strategies[i](msg)
		require.NoError(t, err)
		assert.Equal(t, want, got)

		_, err = strategies[i](&message{})
		assert.ErrorIs(t, err, inbox.ErrNoKey)
	}
}
