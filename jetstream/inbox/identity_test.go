package inbox_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

const paidSubject = "billing__microservice.ev.paid"

// sighting is what a handler saw of a message's identity.
type sighting struct{ id, foreign string }

func sight(msg *message) sighting { return sighting{msg.ID(), msg.Header.Get("x-message-id")} }

func publishRaw(t *testing.T, s *jetstreamtest.Server, subject string, header nats.Header) {
	t.Helper()
	js, err := natsjs.New(s.Conn())
	require.NoError(t, err)
	_, err = js.PublishMsg(t.Context(), &nats.Msg{Subject: subject, Header: header, Data: []byte("{}")})
	require.NoError(t, err)
}

// scheduleAsNest stores a holder that is due, and returns the end of its subject.
func scheduleAsNest(t *testing.T, s *jetstreamtest.Server) string {
	t.Helper()
	name := nuid.Next()
	publishRaw(t, s, "billing__microservice._sch.paid."+name, nats.Header{
		"Nats-Msg-Id": {nuid.Next()}, "Nats-Schedule": {"@at 2020-01-01T00:00:00Z"}, "Nats-Schedule-Target": {paidSubject},
	})
	return name
}

func startWithSchedules(t *testing.T, s *jetstreamtest.Server, handle func(context.Context, *message) error) *jetstream.Module {
	t.Helper()
	cfg := s.Config("billing")
	cfg.Events.Stream.AllowMsgSchedules = new(true)
	m := newModule(t, cfg)
	paid.Handle(m, handle)
	s.Start(m)
	return m
}

func TestDistinctEventsOfOtherProducersAreEachHandled(t *testing.T) {
	t.Parallel()
	s := jetstreamtest.NewServer(t)
	var runs atomic.Int32
	startWithSchedules(t, s, inbox.KVHandler(openKV(t, s, inbox.KVConfig{Scope: "billing"}), inbox.MessageID, counting(&runs)))
	for _, id := range []string{"A", "B"} {
		publishRaw(t, s, paidSubject, nats.Header{"Nats-Msg-Id": {id}, "x-message-id": {"one request"}})
		scheduleAsNest(t, s)
	}
	require.Eventually(t, func() bool { return runs.Load() == 4 }, patience, tick)
}

func TestTheIDOfAnotherProducerHoldsAcrossRetriesFromTheDLQ(t *testing.T) {
	t.Parallel()
	s := jetstreamtest.NewServer(t)
	seen := make(chan sighting, 3)
	m := startWithSchedules(t, s, func(_ context.Context, msg *message) error {
		seen <- sight(msg)
		return jetstream.DeadLetter(errDeclined)
	})
	publishRaw(t, s, paidSubject, nats.Header{"Nats-Msg-Id": {"A"}, "x-message-id": {"F"}})
	publishRaw(t, s, paidSubject, nats.Header{"x-message-id": {"G"}})
	holder := scheduleAsNest(t, s)
	require.ElementsMatch(t, []sighting{{"A", "F"}, {"", "G"}, {holder, ""}}, []sighting{<-seen, <-seen, <-seen})

	desk, err := dlq.Open(t.Context(), s.Conn(), dlq.Config{})
	require.NoError(t, err)
	defer desk.Close()
	for range 2 {
		s.WaitDrained(m)
		tally, err := desk.Retry(t.Context(), dlq.Filter{}, dlq.Action{Actor: "on-call"})
		require.NoError(t, err)
		require.Equal(t, 3, tally.Done)
		assert.ElementsMatch(t, []sighting{{"A", "F"}, {"", "G"}, {holder, holder}}, []sighting{<-seen, <-seen, <-seen})
	}
}
