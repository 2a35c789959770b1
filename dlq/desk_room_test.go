package dlq_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

func deskWarnings(w *e2e.World, d *dlq.Desk) string {
	w.T.Helper()
	listing, err := d.List(w.T.Context(), dlq.Filter{}, dlq.Page{})
	require.NoError(w.T, err)
	return strings.Join(listing.Warnings, "\n")
}

func messagesIn(w *e2e.World, streams ...string) (counts []uint64) {
	w.T.Helper()
	for _, name := range streams {
		counts = append(counts, w.Stream(name).State.Msgs)
	}
	return counts
}

func TestPurgingACaseFreesItsStatusAndItsAdvisories(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d, onlooker := w.Desk(capturing), w.Desk(dlq.Config{})
	fail := foreignClient(w, natsjs.StreamConfig{Name: "MAIL"})
	fail("mail.a", "stays", natsjs.Msg.Term)
	fail("mail.b", "goes", natsjs.Msg.Term)
	failOrders(w, "", 3)
	awaitLength(w, captureStream, 5)
	assert.Equal(t, 5, w.Act(d.Resolve, dlq.Filter{}).Done)
	assert.Len(t, w.Cases(onlooker, dlq.Filter{}), 5)

	w.Act(d.Purge, dlq.Filter{Consumer: "orders"})
	w.Act(d.Purge, dlq.Filter{Text: "goes"})
	assert.Equal(t, []uint64{0, 1, 1, 2}, messagesIn(w, e2e.DLQStream, casesStream, captureStream, "MAIL"))
	for _, desk := range []*dlq.Desk{d, onlooker, w.Desk(dlq.Config{})} {
		cases := w.Cases(desk, dlq.Filter{})
		require.Len(t, cases, 1)
		assert.Equal(t, []any{"mail.a", dlq.StatusDiscarded}, []any{cases[0].Subject, cases[0].Status})
	}
}

func TestACaseThatWasPurgedSinceItWasSelectedIsNotActedOn(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	failOrders(w, "", 3)
	slow, quick := w.Desk(dlq.Config{}), w.Desk(dlq.Config{})
	// Force takes one case at a time, so the rest wait for the other operator.
	tally := w.Act(slow.Resolve, dlq.Filter{}, forced, func(a *dlq.Action) {
		a.Progress = func(dlq.Record, dlq.Tally) {
			_, err := quick.Retry(t.Context(), dlq.Filter{}, dlq.Action{Actor: "quick"})
			assert.NoError(t, err)
			_, err = quick.Purge(t.Context(), dlq.Filter{}, dlq.Action{Actor: "quick"})
			assert.NoError(t, err)
		}
	})
	assert.Equal(t, dlq.Tally{Selected: 3, Done: 1, Skipped: 2}, tally)
	assert.Equal(t, []uint64{0, 0}, messagesIn(w, e2e.DLQStream, casesStream))
}

func TestAFullCaseStreamRefusesAndReopensNothingUntilAPurgeMakesRoom(t *testing.T) {
	t.Parallel()
	for replicas, start := range map[int]func(*testing.T, ...string) *e2e.World{1: e2e.NewWorld, 3: e2e.NewCluster} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			const n = 20
			w := start(t)
			failOrders(w, "", n)
			d := w.Desk(dlq.Config{Cases: dlq.StreamConfig{MaxBytes: 2000}})
			for left, round := n, 0; left > 0; round++ {
				require.Less(t, round, 2*n, "the cases can no longer be closed")
				tally, err := d.Resolve(t.Context(), dlq.Filter{}, dlq.Action{Actor: "on-call"})
				if round == 0 {
					require.ErrorContains(t, err, "purge closed cases")
					assert.Equal(t, replicas, w.Stream(casesStream).Config.Replicas)
					assert.Equal(t, replicas, w.Stream(auditStream).Config.Replicas)
				}
				assert.Len(t, w.Cases(w.Desk(dlq.Config{}), openCases), left-tally.Done)
				assert.Equal(t, tally.Done, w.Act(d.Purge, dlq.Filter{}).Done)
				left -= tally.Done
			}
			assert.Equal(t, []uint64{0, 0}, messagesIn(w, e2e.DLQStream, casesStream))
		})
	}
}

func TestNoiseDoesNotKeepTheCaptureStreamFull(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	cfg := capturing
	cfg.Capture.MaxBytes = 8000
	d := w.Desk(cfg)
	fail := foreignClient(w, natsjs.StreamConfig{Name: "MAIL"})
	fail("mail.a", "first", natsjs.Msg.Term)
	m := w.ServeOrders("", func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
		if msg.Data.ID%2 == 0 {
			return jetstream.Drop("a test order")
		}
		return e2e.RejectOrder(ctx, msg)
	}, e2e.Quietly)
	w.Publish(m, e2e.IDsUpTo(40)...)
	w.AwaitQueueLength(0)
	require.NoError(t, m.Stop(t.Context()))
	e2e.Eventually(t, "the desk says that it is missing failures", func() bool {
		return strings.Contains(deskWarnings(w, d), "other clients' failures are missed")
	})
	open := w.Cases(d, openCases)
	require.Len(t, open, 21)

	require.NoError(t, d.Tidy(t.Context()))
	assert.Equal(t, open, w.Cases(d, dlq.Filter{}))
	assert.Empty(t, deskWarnings(w, d))
	fail("mail.b", "second", natsjs.Msg.Term)
	assert.Len(t, w.Cases(d, openCases), 22)
}

func TestAStatusIsTidiedAwayOnlyOnceItsCaseIsSurelyGone(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	failOrders(w, "", 2)
	d := w.Desk(dlq.Config{})
	w.Act(d.Resolve, dlq.Filter{})
	require.NoError(t, d.Tidy(t.Context()))
	assert.Empty(t, w.Cases(d, openCases))

	createStreams(w, natsjs.StreamConfig{Name: wire.Backup(e2e.DLQStream)})
	require.NoError(t, w.JS.DeleteStream(t.Context(), e2e.DLQStream))
	require.NoError(t, d.Tidy(t.Context()))
	assert.EqualValues(t, 2, w.Stream(casesStream).State.Msgs, "a migration brings the letters back")

	require.NoError(t, w.JS.DeleteStream(t.Context(), wire.Backup(e2e.DLQStream)))
	require.NoError(t, d.Tidy(t.Context()))
	assert.Zero(t, w.Stream(casesStream).State.Msgs)
}

func TestAPurgeThatMayNotDeleteAnAdvisoryHidesItUntilADeskMay(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, e2e.LoginLimitedTo(`publish: {deny: ["$JS.API.STREAM.MSG.DELETE.>"]}`))
	d := w.Desk(capturing)
	foreignClient(w, natsjs.StreamConfig{Name: "MAIL"})("mail.a", "first", natsjs.Msg.Term)
	nc, err := nats.Connect(w.URL(), nats.UserInfo("service", "secret"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	limited, err := dlq.Open(t.Context(), nc, dlq.Config{})
	require.NoError(t, err)
	t.Cleanup(limited.Close)

	w.Act(limited.Resolve, dlq.Filter{})
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(limited.Purge, dlq.Filter{}))
	assert.Empty(t, w.Cases(d, dlq.Filter{}))
	assert.Equal(t, []uint64{1, 1}, messagesIn(w, captureStream, casesStream))

	require.NoError(t, d.Tidy(t.Context()))
	assert.Equal(t, []uint64{0, 0}, messagesIn(w, captureStream, casesStream))
}

func TestADeskMovesItsStreamsFromTheFormerDefaults(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	createStreams(w, natsjs.StreamConfig{Name: captureStream, Subjects: []string{wire.MaxDeliveries + ">", wire.Terminated + ">"}, MaxAge: 7 * 24 * time.Hour})
	w.PublishRaw(wire.Terminated+"A.b", `{"stream":"A","consumer":"b","stream_seq":1}`, nil)
	assert.Contains(t, deskWarnings(w, w.Desk(dlq.Config{})), "after 7 days", "no desk has acted here, so the stream may be another tool's")

	createStreams(w,
		natsjs.StreamConfig{Name: casesStream, Subjects: []string{casesStream + ".>"}, MaxBytes: 256 << 20, MaxMsgsPerSubject: 1},
		natsjs.StreamConfig{Name: auditStream, Subjects: []string{auditStream + ".>"}, MaxBytes: 256 << 20, Discard: natsjs.DiscardNew, DenyDelete: true, DenyPurge: true})
	d := w.Desk(dlq.Config{})
	e2e.Eventually(t, "the streams have their leaders", func() bool { return deskWarnings(w, d) == "" })
	for _, name := range []string{captureStream, casesStream, auditStream} {
		config := w.Stream(name).Config
		assert.Equal(t, []any{3, time.Duration(0), natsjs.DiscardNew, false}, []any{config.Replicas, config.MaxAge, config.Discard, config.DiscardNewPerSubject}, name)
	}
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Resolve, dlq.Filter{}))
}

func TestAStreamThatWasGivenASizeKeepsItAndStopsForgetting(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	createStreams(w,
		natsjs.StreamConfig{Name: captureStream, Subjects: []string{wire.MaxDeliveries + ">", wire.Terminated + ">"}, MaxBytes: 1 << 20, MaxAge: 7 * 24 * time.Hour},
		natsjs.StreamConfig{Name: casesStream, Subjects: []string{casesStream + ".>"}, MaxBytes: 1 << 20, MaxMsgsPerSubject: 1})
	failOrders(w, "", 3)
	d := w.Desk(dlq.Config{})
	for _, name := range []string{captureStream, casesStream} {
		config := w.Stream(name).Config
		assert.Equal(t, []any{int64(1 << 20), time.Duration(0), natsjs.DiscardNew}, []any{config.MaxBytes, config.MaxAge, config.Discard}, name)
	}
	assert.Equal(t, 3, w.Act(d.Resolve, dlq.Filter{}).Done)

	shrinking := w.Desk(dlq.Config{Cases: dlq.StreamConfig{MaxBytes: 300}})
	assert.Empty(t, w.Cases(shrinking, openCases), "a lower limit deletes no status")
}
