package scheduling

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/link"
)

const patience = 30 * time.Second

var daily = Recurring{
	Name: Declared + "report.daily", Pattern: "report.daily", When: "0 0 9 * * *", Zone: "Europe/Kyiv",
	TickTTL: 24 * time.Hour, Data: []byte(`{"a":"é"}`),
}

func newStore(t *testing.T, allowTTL bool) Store {
	t.Helper()
	server, err := embedded.Start(embedded.Options(t.TempDir()))
	require.NoError(t, err)
	t.Cleanup(func() { embedded.Stop(server) })
	return storeAt(t, server.ClientURL(), allowTTL)
}

func storeAt(t *testing.T, url string, allowTTL bool) Store {
	t.Helper()
	nc, err := nats.Connect(url)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	l, err := link.Acquire(nc)
	require.NoError(t, err)
	t.Cleanup(l.Release)
	s := Store{API: link.API{Link: l}, Stream: "S", Prefix: "_cron.", TickPrefix: "sched."}
	require.NoError(t, s.API.Call(t.Context(), "STREAM.CREATE.S", natsjs.StreamConfig{
		Name: "S", Subjects: []string{"_cron.>", "sched.>"}, AllowMsgSchedules: true, AllowRollup: true, AllowMsgTTL: allowTTL,
	}, nil))
	return s
}

func last(t *testing.T, s Store, subject string) *link.Stored {
	t.Helper()
	stored, err := s.get(t.Context(), link.Query{Last: subject})
	require.NoError(t, err)
	return stored
}

// The hashes are those of sha256sum, over the text beside each.
func TestHolderIsAsTheWireContractSays(t *testing.T) {
	t.Parallel()
	s := newStore(t, true)
	require.NoError(t, s.Set(t.Context(), daily))
	stored := last(t, s, "_cron.decl.report.daily")
	delete(stored.Header, headerExpected) // not every server stores it
	assert.Equal(t, nats.Header{
		"Nats-Schedule": {"0 0 9 * * *"}, "Nats-Schedule-Target": {"sched.report.daily"},
		"Nats-Schedule-Time-Zone": {"Europe/Kyiv"}, "Nats-Schedule-TTL": {"86400s"},
		"Nats-TTL": {"never"}, "Nats-Rollup": {"sub"}, "x-schedule-pattern": {"report.daily"},
		"x-schedule-keep": {"all"}, "x-schedule-wall-clock": {"Europe/Kyiv"},
		// 12:report.daily11:0 0 9 * * *11:Europe/Kyiv5:8640010:{"a":"é"}
		"x-schedule-hash": {"b417dfcc99a81e826e938f84cc36aafbcede565fe43d2ce91e09a2385c50f11d"},
	}, stored.Header)
	// 1:a28:@at 2030-01-02T15:04:05.000Z0:0:0:
	assert.Equal(t, "484d0e2ab5156e6b5ef79321e4563de2617cde21fb36da06ed1703ae0714f501",
		Recurring{Pattern: "a", When: "@at 2030-01-02T15:04:05.000Z", TickTTL: -1}.digest())
}

// If the holder's end hung on a message that expires, a server that replays both later
// could keep the holder.
func TestCancelLeavesNothingOnTheHoldersSubject(t *testing.T) {
	t.Parallel()
	for _, allowsTTLs := range []bool{true, false} {
		s, ctx := newStore(t, allowsTTLs), t.Context()
		subject := s.Prefix + daily.Name
		require.NoError(t, s.Set(ctx, daily))
		require.NoError(t, s.Cancel(ctx, daily.Name))
		assert.Nil(t, last(t, s, subject))
		require.NoError(t, s.Cancel(ctx, daily.Name), "with nothing to cancel")

		_, err := s.API.Publish(ctx, &nats.Msg{Subject: subject})
		require.NoError(t, err)
		require.NoError(t, s.Cancel(ctx, daily.Name), "after a cancellation by the first release")
	}
}

// A publish whose ack is lost is sent again, whatever has happened since.
func TestRepeatedWritesChangeNothing(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, true), t.Context()
	writes, err := s.API.Conn.SubscribeSync("_cron.>")
	require.NoError(t, err)
	require.NoError(t, s.Set(ctx, daily))
	require.NoError(t, s.Cancel(ctx, daily.Name))
	require.NoError(t, s.Set(ctx, daily))
	require.NoError(t, s.Set(ctx, Recurring{Name: Dynamic + "once", Pattern: "once", When: "@at 2020-01-01T00:00:00.000Z"}))
	require.Eventually(t, func() bool {
		holder, err := s.get(ctx, link.Query{Last: "_cron.dyn.once"})
		return err == nil && holder == nil
	}, patience, 10*time.Millisecond)

	before := last(t, s, ">")
	count, _, err := writes.Pending()
	require.NoError(t, err)
	require.GreaterOrEqual(t, count, 4)
	for range count {
		write, err := writes.NextMsg(patience)
		require.NoError(t, err)
		ack, err := s.API.Publish(ctx, write)
		assert.True(t, ack.Duplicate || link.Code(err) == link.CodeWrongLastSequence, "%v: %v", write.Header, err)
	}
	assert.Equal(t, before, last(t, s, ">"))
}

func replica(s Store, id string, declared ...Recurring) *Reconciler {
	r := &Reconciler{Store: s, Replica: id, Report: func(string, string) {}}
	for _, schedule := range declared {
		r.Declare(schedule)
	}
	return r
}

func TestOthersGetTimeToRenewTheirClaimsAfterAnOutage(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, true), t.Context()
	newer, older := replica(s, "newer", daily), replica(s, "older")
	require.NoError(t, newer.Reconcile(ctx))
	require.NoError(t, newer.Withdraw(ctx)) // as if its claim had lapsed

	older.lastRound = time.Now().Add(-claimLifetime)
	require.NoError(t, older.Reconcile(ctx))
	assert.Equal(t, daily.When, s.parse(last(t, s, s.Prefix+daily.Name)).When)

	older.doubtUntil = older.doubtUntil.Add(-claimLifetime)
	require.NoError(t, older.Reconcile(ctx))
	holders, err := s.List(ctx, Declared, false)
	require.NoError(t, err)
	assert.Empty(t, holders)
}

func TestClaimIsRemovedWithoutTTLsUnlessRenewed(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, false), t.Context()
	r := replica(s, "a", daily)
	require.NoError(t, r.Reconcile(ctx))
	stale := last(t, s, "_cron.live.a")
	require.NoError(t, r.Reconcile(ctx))
	assert.Equal(t, link.CodeWrongLastSequence, link.Code(r.remove(ctx, stale.Subject, stale.Sequence)))
	require.NoError(t, r.remove(ctx, stale.Subject, last(t, s, stale.Subject).Sequence))
	assert.Nil(t, last(t, s, stale.Subject))
}

func TestReplicaWithNothingToReconcileWritesNothing(t *testing.T) {
	t.Parallel()
	s := newStore(t, true)
	r := replica(s, "a")
	require.NoError(t, r.Reconcile(t.Context()))
	require.NoError(t, r.Withdraw(t.Context()))
	assert.Nil(t, last(t, s, ">"))
}
