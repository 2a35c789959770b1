package scheduling

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/wire"
)

func later(key string, delay time.Duration) Once {
	return Once{
		Msg:   &nats.Msg{Subject: "sched.later", Header: nats.Header{wire.MsgID: {key + delay.String()}}, Data: []byte(key)},
		Delay: delay, Subject: "_cron.later." + key, Stream: "S",
	}
}

// skewed returns the scheduler of a sender whose clock is wrong.
func skewed(s Store, ownStream string, by time.Duration) *Scheduler {
	scheduler := NewScheduler(s.API, ownStream, slog.New(slog.DiscardHandler))
	scheduler.now = func() time.Time { return time.Now().Add(by) }
	return scheduler
}

// assertDelay stores a holder, and compares its due time with when the server stored it.
func assertDelay(t *testing.T, s Store, scheduler *Scheduler, once Once) {
	t.Helper()
	began := time.Now()
	msg, err := scheduler.Holder(t.Context(), once)
	require.NoError(t, err)
	_, err = s.API.Publish(t.Context(), msg)
	require.NoError(t, err)
	due, err := time.Parse(atPrefix+time.RFC3339, last(t, s, once.Subject).Header.Get(headerWhen))
	require.NoError(t, err)
	assert.WithinRange(t, due, began.Add(once.Delay), time.Now().Add(once.Delay+5*time.Second))
}

func TestDelayCountsOnTheServersClock(t *testing.T) {
	t.Parallel()
	s := newStore(t, true)
	for _, skew := range []time.Duration{-time.Minute, time.Hour} {
		scheduler := skewed(s, "", skew)
		assertDelay(t, s, scheduler, later("first"+skew.String(), 30*time.Second))
		assertDelay(t, s, scheduler, later("remembered"+skew.String(), 30*time.Second))

		exact := later("exact", 0)
		exact.At = time.Date(2100, time.May, 1, 0, 0, 0, 0, time.UTC)
		msg, err := scheduler.Holder(t.Context(), exact)
		require.NoError(t, err)
		assert.Equal(t, "@at 2100-05-01T00:00:00.000Z", msg.Header.Get(headerWhen))
	}
}

func TestClockIsReadFromAnyStreamThatIsGranted(t *testing.T) {
	t.Parallel()
	node, err := testbed.NewNode(t.TempDir(), "solo", `no_auth_user: sender
		authorization {users: [{user: sender, password: x, permissions: {publish: {deny: ["$JS.API.STREAM.INFO.S", "$JS.API.STREAM.NAMES"]}}}]}`)
	require.NoError(t, err)
	node.Binary = ""
	t.Cleanup(node.Stop)
	require.NoError(t, node.Start())
	s := storeAt(t, node.URL(), true)
	require.NoError(t, s.API.Call(t.Context(), "STREAM.CREATE.OWN", map[string]string{"name": "OWN"}, nil))

	assertDelay(t, s, skewed(s, "OWN", -time.Minute), later("a", 30*time.Second))
}
