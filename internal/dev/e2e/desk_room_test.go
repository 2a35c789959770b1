package e2e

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
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

func (w *world) deskWarnings(d *dlq.Desk) string {
	w.t.Helper()
	listing, err := d.List(w.t.Context(), dlq.Filter{}, dlq.Page{})
	require.NoError(w.t, err)
	return strings.Join(listing.Warnings, "\n")
}

func (w *world) messagesIn(streams ...string) (counts []uint64) {
	w.t.Helper()
	for _, name := range streams {
		counts = append(counts, w.stream(name).State.Msgs)
	}
	return counts
}

func TestPurgingACaseFreesItsStatusAndItsAdvisories(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	d, onlooker := w.desk(capturing), w.desk(dlq.Config{})
	fail := w.foreignClient(natsjs.StreamConfig{Name: "MAIL"})
	fail("mail.a", "stays", natsjs.Msg.Term)
	fail("mail.b", "goes", natsjs.Msg.Term)
	w.failOrders("", 3)
	w.awaitLength(captureStream, 5)
	assert.Equal(t, 5, w.act(d.Resolve, dlq.Filter{}).Done)
	assert.Len(t, w.cases(onlooker, dlq.Filter{}), 5)

	w.act(d.Purge, dlq.Filter{Consumer: "orders"})
	w.act(d.Purge, dlq.Filter{Text: "goes"})
	assert.Equal(t, []uint64{0, 1, 1, 2}, w.messagesIn(dlqStream, casesStream, captureStream, "MAIL"))
	for _, desk := range []*dlq.Desk{d, onlooker, w.desk(dlq.Config{})} {
		cases := w.cases(desk, dlq.Filter{})
		require.Len(t, cases, 1)
		assert.Equal(t, []any{"mail.a", dlq.StatusDiscarded}, []any{cases[0].Subject, cases[0].Status})
	}
}

func TestACaseThatWasPurgedSinceItWasSelectedIsNotActedOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.failOrders("", 3)
	slow, quick := w.desk(dlq.Config{}), w.desk(dlq.Config{})
	// Force takes one case at a time, so the rest wait for the other operator.
	tally := w.act(slow.Resolve, dlq.Filter{}, forced, func(a *dlq.Action) {
		a.Progress = func(dlq.Record, dlq.Tally) {
			_, err := quick.Retry(t.Context(), dlq.Filter{}, dlq.Action{Actor: "quick"})
			assert.NoError(t, err)
			_, err = quick.Purge(t.Context(), dlq.Filter{}, dlq.Action{Actor: "quick"})
			assert.NoError(t, err)
		}
	})
	assert.Equal(t, dlq.Tally{Selected: 3, Done: 1, Skipped: 2}, tally)
	assert.Equal(t, []uint64{0, 0}, w.messagesIn(dlqStream, casesStream))
}

func TestAFullCaseStreamRefusesAndReopensNothingUntilAPurgeMakesRoom(t *testing.T) {
	t.Parallel()
	for replicas, start := range map[int]func(*testing.T, ...string) *world{1: newWorld, 3: newCluster} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			const n = 20
			w := start(t)
			w.failOrders("", n)
			d := w.desk(dlq.Config{Cases: dlq.StreamConfig{MaxBytes: 2000}})
			for left, round := n, 0; left > 0; round++ {
				require.Less(t, round, 2*n, "the cases can no longer be closed")
				tally, err := d.Resolve(t.Context(), dlq.Filter{}, dlq.Action{Actor: "on-call"})
				if round == 0 {
					require.ErrorContains(t, err, "purge closed cases")
					assert.Equal(t, replicas, w.stream(casesStream).Config.Replicas)
					assert.Equal(t, replicas, w.stream(auditStream).Config.Replicas)
				}
				assert.Len(t, w.cases(w.desk(dlq.Config{}), openCases), left-tally.Done)
				assert.Equal(t, tally.Done, w.act(d.Purge, dlq.Filter{}).Done)
				left -= tally.Done
			}
			assert.Equal(t, []uint64{0, 0}, w.messagesIn(dlqStream, casesStream))
		})
	}
}

func TestNoiseDoesNotKeepTheCaptureStreamFull(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	cfg := capturing
	cfg.Capture.MaxBytes = 8000
	d := w.desk(cfg)
	fail := w.foreignClient(natsjs.StreamConfig{Name: "MAIL"})
	fail("mail.a", "first", natsjs.Msg.Term)
	m := w.serveOrders("", func(ctx context.Context, msg *jetstream.Message[order]) error {
		if msg.Data.ID%2 == 0 {
			return jetstream.Drop("a test order")
		}
		return rejectOrder(ctx, msg)
	}, quietly)
	w.publish(m, idsUpTo(40)...)
	w.awaitQueueLength(0)
	require.NoError(t, m.Stop(t.Context()))
	eventually(t, "the desk says that it is missing failures", func() bool {
		return strings.Contains(w.deskWarnings(d), "other clients' failures are missed")
	})
	open := w.cases(d, openCases)
	require.Len(t, open, 21)

	require.NoError(t, d.Tidy(t.Context()))
	assert.Equal(t, open, w.cases(d, dlq.Filter{}))
	assert.Empty(t, w.deskWarnings(d))
	fail("mail.b", "second", natsjs.Msg.Term)
	assert.Len(t, w.cases(d, openCases), 22)
}

func TestAStatusIsTidiedAwayOnlyOnceItsCaseIsSurelyGone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.failOrders("", 2)
	d := w.desk(dlq.Config{})
	w.act(d.Resolve, dlq.Filter{})
	require.NoError(t, d.Tidy(t.Context()))
	assert.Empty(t, w.cases(d, openCases))

	w.createStreams(natsjs.StreamConfig{Name: wire.Backup(dlqStream)})
	require.NoError(t, w.js.DeleteStream(t.Context(), dlqStream))
	require.NoError(t, d.Tidy(t.Context()))
	assert.EqualValues(t, 2, w.stream(casesStream).State.Msgs, "a migration brings the letters back")

	require.NoError(t, w.js.DeleteStream(t.Context(), wire.Backup(dlqStream)))
	require.NoError(t, d.Tidy(t.Context()))
	assert.Zero(t, w.stream(casesStream).State.Msgs)
}

func TestAPurgeThatMayNotDeleteAnAdvisoryHidesItUntilADeskMay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, loginLimitedTo(`publish: {deny: ["$JS.API.STREAM.MSG.DELETE.>"]}`))
	d := w.desk(capturing)
	w.foreignClient(natsjs.StreamConfig{Name: "MAIL"})("mail.a", "first", natsjs.Msg.Term)
	nc, err := nats.Connect(w.URL(), nats.UserInfo("service", "secret"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	limited, err := dlq.Open(t.Context(), nc, dlq.Config{})
	require.NoError(t, err)
	t.Cleanup(limited.Close)

	w.act(limited.Resolve, dlq.Filter{})
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.act(limited.Purge, dlq.Filter{}))
	assert.Empty(t, w.cases(d, dlq.Filter{}))
	assert.Equal(t, []uint64{1, 1}, w.messagesIn(captureStream, casesStream))

	require.NoError(t, d.Tidy(t.Context()))
	assert.Equal(t, []uint64{0, 0}, w.messagesIn(captureStream, casesStream))
}

func TestADeskMovesItsStreamsFromTheFormerDefaults(t *testing.T) {
	t.Parallel()
	w := newCluster(t)
	w.createStreams(natsjs.StreamConfig{Name: captureStream, Subjects: []string{wire.MaxDeliveries + ">", wire.Terminated + ">"}, MaxAge: 7 * 24 * time.Hour})
	w.publishRaw(wire.Terminated+"A.b", `{"stream":"A","consumer":"b","stream_seq":1}`, nil)
	assert.Contains(t, w.deskWarnings(w.desk(dlq.Config{})), "after 7 days", "no desk has acted here, so the stream may be another tool's")

	w.createStreams(
		natsjs.StreamConfig{Name: casesStream, Subjects: []string{casesStream + ".>"}, MaxBytes: 256 << 20, MaxMsgsPerSubject: 1},
		natsjs.StreamConfig{Name: auditStream, Subjects: []string{auditStream + ".>"}, MaxBytes: 256 << 20, Discard: natsjs.DiscardNew, DenyDelete: true, DenyPurge: true})
	d := w.desk(dlq.Config{})
	eventually(t, "the streams have their leaders", func() bool { return w.deskWarnings(d) == "" })
	for _, name := range []string{captureStream, casesStream, auditStream} {
		config := w.stream(name).Config
		assert.Equal(t, []any{3, time.Duration(0), natsjs.DiscardNew, false}, []any{config.Replicas, config.MaxAge, config.Discard, config.DiscardNewPerSubject}, name)
	}
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.act(d.Resolve, dlq.Filter{}))
}

func TestAStreamThatWasGivenASizeKeepsItAndStopsForgetting(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.createStreams(
		natsjs.StreamConfig{Name: captureStream, Subjects: []string{wire.MaxDeliveries + ">", wire.Terminated + ">"}, MaxBytes: 1 << 20, MaxAge: 7 * 24 * time.Hour},
		natsjs.StreamConfig{Name: casesStream, Subjects: []string{casesStream + ".>"}, MaxBytes: 1 << 20, MaxMsgsPerSubject: 1})
	w.failOrders("", 3)
	d := w.desk(dlq.Config{})
	for _, name := range []string{captureStream, casesStream} {
		config := w.stream(name).Config
		assert.Equal(t, []any{int64(1 << 20), time.Duration(0), natsjs.DiscardNew}, []any{config.MaxBytes, config.MaxAge, config.Discard}, name)
	}
	assert.Equal(t, 3, w.act(d.Resolve, dlq.Filter{}).Done)

	shrinking := w.desk(dlq.Config{Cases: dlq.StreamConfig{MaxBytes: 300}})
	assert.Empty(t, w.cases(shrinking, openCases), "a lower limit deletes no status")
}
