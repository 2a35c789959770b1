package outbox_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

func TestAStreamThatIsMissingFullOrDeniedHoldsBackOnlyItsOwnRows(t *testing.T) {
	t.Parallel()
	const audited jetstream.Topic[note] = "audit.noted"
	create := func(s *shop, maxMsgs int64) {
		_, err := s.JS.CreateOrUpdateStream(s.T.Context(), natsjs.StreamConfig{
			Name: "audit", Subjects: []string{"audit.>"}, MaxMsgs: maxMsgs, Discard: natsjs.DiscardNew,
		})
		require.NoError(s.T, err)
	}
	allowed := e2e.LoginLimitedTo(`publish: ">"`)
	for warning, c := range map[string]struct {
		login         string
		arrange, mend func(*shop)
	}{
		"no stream takes the subject": {allowed, func(*shop) {}, func(s *shop) { create(s, -1) }},
		"the stream is full": {allowed, func(s *shop) {
			create(s, 1)
			s.PublishRaw(string(audited), `{"N":-1}`, nil)
		}, func(s *shop) { create(s, -1) }},
		"permission": {e2e.LoginLimitedTo(`publish: {deny: "audit.>"}`), func(s *shop) { create(s, -1) }, func(s *shop) {
			require.NoError(s.T, s.Nodes[0].Reload(allowed))
		}},
	} {
		t.Run(warning, func(t *testing.T) {
			t.Parallel()
			s := newShop(t, c.login)
			c.arrange(s)
			r := s.running("", e2e.AsLimitedUser)
			r.commit(audited, upTo(6)...)
			r.awaitWarning(warning)

			r.commit(placed, 1, 2)
			s.awaitRows(6)
			assert.Equal(t, upTo(2), s.numbers("orders"))
			assert.True(t, r.Health().Ready && r.Health().Degraded)

			c.mend(s)
			s.awaitRows(0)
			assert.Equal(t, upTo(6), s.numbers("audit"))
			r.awaitHealth("all is well", func(h jetstream.TaskHealth) bool { return h == jetstream.TaskHealth{Name: "outbox"} })
		})
	}
}

func TestARowThatCannotBePublishedIsParkedAndBlocksNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	ctx := t.Context()
	_, err := s.JS.CreateStream(ctx, natsjs.StreamConfig{
		Name: "audit", Subjects: []string{"audit.noted"}, MaxMsgSize: 50_000, MaxBytes: 20_000, Discard: natsjs.DiscardNew,
	})
	require.NoError(t, err)
	const noted, mistyped jetstream.Topic[note] = "audit.noted", "audit.notted"
	r := s.replica("")
	var bulk jetstream.Bulk
	noted.Add(&bulk, note{N: 1})
	noted.Add(&bulk, note{N: 4, Padding: strings.Repeat("x", 60_000)}, jetstream.WithID("large"))
	noted.Add(&bulk, note{N: 5, Padding: strings.Repeat("x", 30_000)})
	noted.Add(&bulk, note{N: 2})
	mistyped.Add(&bulk, note{})
	noted.Add(&bulk, note{}, jetstream.WithTTL(time.Hour))
	noted.Add(&bulk, note{}, jetstream.After(time.Hour))
	noted.Add(&bulk, note{}, jetstream.WithHeader("Nats-Expected-Last-Sequence", "99"))
	noted.Add(&bulk, note{N: 99})
	noted.Add(&bulk, note{N: 3})
	r.commitBulk(&bulk)
	s.exec("UPDATE jetbind_outbox SET header = 'edited by hand' WHERE data LIKE '%99%'")
	s.Start(r.Module)

	s.awaitRows(0)
	assert.Equal(t, upTo(3), s.numbers("audit"))
	h := r.awaitWarning("has parked 7")
	assert.EqualValues(t, 7, h.Parked)
	assert.Zero(t, h.Backlog)
	parked, err := r.box.Parked(ctx, 0, 100)
	require.NoError(t, err)
	require.Len(t, parked, 7)
	for i, reason := range []string{"too large", "the stream is full", "no stream takes", "TTL", "cannot hold the schedule", "wrong last sequence", "its header"} {
		assert.Contains(t, parked[i].Reason, reason)
	}
	assert.Equal(t, "large", parked[0].Message.Header.Get("Nats-Msg-Id"))
	assert.Equal(t, "audit", parked[0].Message.Stream)
	page, err := r.box.Parked(ctx, parked[0].Row, 2)
	require.NoError(t, err)
	assert.Equal(t, parked[1:3], page)

	stranger := s.replica("name: stranger")
	count, err := stranger.box.Discard(ctx, parked[0].Row)
	require.NoError(t, err)
	assert.Zero(t, count, "it is another service's row")

	s.RetuneStream("audit", func(c *natsjs.StreamConfig) { c.MaxMsgSize, c.MaxBytes = -1, -1 })
	count, err = r.box.Retry(ctx, parked[0].Row, parked[1].Row)
	require.NoError(t, err)
	assert.Equal(t, 2, count)
	count, err = r.box.Discard(ctx, upToRow(parked[6].Row)...)
	require.NoError(t, err)
	assert.Equal(t, 5, count, "the rows that were retried are no longer parked")
	s.awaitRows(0)
	assert.Equal(t, upTo(5), s.numbers("audit"))
	assert.Zero(t, s.count("jetbind_outbox"))
}

func upToRow(last int64) (rows []int64) {
	for row := range last {
		rows = append(rows, row+1)
	}
	return rows
}

func TestCommitsGoOnWhileNATSIsAwayAndHealthSaysSo(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	link := s.NewSeverableLink()
	r := s.running("", link.Use)
	link.Stop()
	e2e.AwaitReadiness(t, r.Module, false)

	r.commit(placed, 1, 2)
	r.commit(placed, 3)
	s.exec("UPDATE jetbind_outbox SET created_at = created_at - interval '1 hour' WHERE data LIKE '%1%'")
	h := r.awaitHealth("the backlog shows", func(h jetstream.TaskHealth) bool { return h.Backlog == 3 && h.Oldest > time.Hour })
	assert.Less(t, h.Oldest, 2*time.Hour)
	r.awaitWarning(jetstream.ErrDisconnected.Error())

	require.NoError(t, link.Start())
	s.awaitRows(0)
	assert.Equal(t, upTo(3), s.numbers("orders"))
}

func TestAReplicaWithoutNATSLeavesItsRowsToOneWithIt(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	link := s.NewSeverableLink()
	cutOff := s.running("", link.Use)
	s.running("")
	link.Stop()
	e2e.AwaitReadiness(t, cutOff.Module, false)

	cutOff.commit(placed, 1, 2)
	s.awaitRows(0)
	assert.Equal(t, upTo(2), s.numbers("orders"))
}

func TestHealthSaysWhenTheTableCannotBeRead(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := s.running("")
	s.exec("ALTER TABLE jetbind_outbox RENAME TO away")
	r.awaitWarning("cannot be read")
	s.exec("ALTER TABLE away RENAME TO jetbind_outbox")
	r.awaitHealth("the warning has gone", func(h jetstream.TaskHealth) bool { return h.Warning == "" })
}

// Only the first survey is let through, so nothing but the commit can wake the relay.
func TestACommitIsNoticedWithoutTheSurvey(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var surveys, questions atomic.Int64
	var isOver atomic.Bool
	counted := tapped{postgres.FromSQL(s.db), watching, func(_ context.Context, run func() error) error {
		questions.Add(1)
		return run()
	}}
	r := s.replicaOn(tapped{counted, surveying, func(_ context.Context, run func() error) error {
		defer surveys.Add(1)
		if surveys.Load() > 0 && !isOver.Load() {
			return errInterrupted
		}
		return run()
	}}, "")
	s.Start(r.Module)
	defer isOver.Store(true)
	e2e.Eventually(t, "the first survey is over", func() bool { return surveys.Load() > 0 })
	assert.Zero(t, questions.Load())

	tx, to := r.begin()
	r.publish(to, 1)
	e2e.Eventually(t, "the relay has found the transaction open", func() bool { return questions.Load() > 2 })
	require.NoError(t, tx.Commit())
	s.awaitRows(0)
	asked := questions.Load()
	e2e.HoldsFor(t, 200*time.Millisecond, "it asks no more", func() bool { return questions.Load() == asked })
}

func TestATransactionThatWroteBeforeTheRelayRanIsWatched(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var wasAsked atomic.Bool
	r := s.replicaOn(tapped{postgres.FromSQL(s.db), watching, func(_ context.Context, run func() error) error {
		wasAsked.Store(true)
		return run()
	}}, "")
	tx, to := r.begin()
	r.publish(to, 1)

	s.Start(r.Module)
	e2e.Eventually(t, "the relay asks whether the transaction has ended", wasAsked.Load)
	require.NoError(t, tx.Commit())
	s.awaitRows(0)
	assert.Equal(t, upTo(1), s.numbers("orders"))
}

func TestStopPublishesWhatHandlersCommitWhileItWaitsForThem(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := s.replica("")
	began, stopping := make(chan struct{}), make(chan struct{})
	r.Observe(jetstream.Hooks{OnState: func(state jetstream.State) {
		if state == jetstream.Stopping {
			close(stopping)
		}
	}})
	placed.Subscribe(r.Module, "charge", func(context.Context, *jetstream.Message[note]) error {
		close(began)
		<-stopping
		r.commit(charged, upTo(2500)...)
		return nil
	})
	s.Start(r.Module)
	r.commit(placed, 1)
	e2e.Receive(t, began)

	ctx, cancel := context.WithTimeout(t.Context(), e2e.Patience)
	defer cancel()
	require.NoError(t, r.Stop(ctx))
	assert.Zero(t, s.count("jetbind_outbox"))
	assert.Equal(t, upTo(2500), s.numbers("payments"))
	assert.Zero(t, s.count("jetbind_outbox_lease WHERE expires_at > now()"), "the next replica need not wait")
}

func TestStopSaysWhatItLeavesAndTheNextStartSendsIt(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	link := s.NewSeverableLink()
	r := s.running("", link.Use)
	link.Stop()
	e2e.AwaitReadiness(t, r.Module, false)
	r.commit(placed, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, r.Stop(ctx), context.DeadlineExceeded)
	e2e.Eventually(t, "it has stopped", func() bool { return r.Health().State == jetstream.Stopped })
	assert.Equal(t, 1, s.count("jetbind_outbox"))

	require.NoError(t, link.Start())
	require.NoError(t, r.Start(t.Context()))
	r.commit("nowhere.noted", 1)
	err := r.Stop(t.Context())
	assert.ErrorIs(t, err, jetstream.ErrNoStream, "it does not wait for a stream to be created")
	assert.ErrorContains(t, err, "messages for nowhere stay in the outbox")
	assert.Equal(t, []int{1}, s.numbers("orders"))
}

func TestAMessageOfARunCanBeRetriedFromTheDLQ(t *testing.T) {
	t.Parallel()
	const event jetstream.Event[note] = "noted"
	s := newShop(t)
	r := s.replica("")
	var got e2e.Recorder[note]
	var failed sync.Map
	event.Handle(r.Module, func(ctx context.Context, msg *jetstream.Message[note]) error {
		_, isRetry := failed.LoadOrStore(msg.Data.N, true)
		if !isRetry {
			return jetstream.DeadLetter(errors.New("not yet"))
		}
		return got.Handle(ctx, msg)
	})
	var bulk jetstream.Bulk
	for _, n := range upTo(6) {
		event.Add(&bulk, note{N: n})
	}
	r.commitBulk(&bulk)
	s.Start(r.Module)
	s.AwaitLetters(r.Module, 6)
	s.Act(s.Desk(dlq.Config{}).Retry, dlq.Filter{})
	got.Await(t, 6)
}
