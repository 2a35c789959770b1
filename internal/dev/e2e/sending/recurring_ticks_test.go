package sending_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/schedule"
)

var newestEachSecond = schedule.Spec{When: "@every 1s"}

func TestServiceThatWasDownGetsTheNewestTickOfEachSchedule(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	service := func() (*jetstream.Module, *e2e.Recorder[e2e.Order]) {
		m, got := w.Module(""), new(e2e.Recorder[e2e.Order])
		orderReport.Handle(m, got.Handle)
		w.Start(m)
		return m, got
	}
	first, _ := service()
	require.NoError(t, first.Stop(t.Context()))

	sender := w.Module("name: gateway")
	w.Start(sender)
	ctx, orders := t.Context(), sender.Target("orders")
	require.NoError(t, orderReport.Set(ctx, orders, "a", newestEachSecond, e2e.Order{ID: 1}))
	require.NoError(t, orderReport.Set(ctx, orders, "b", newestEachSecond, e2e.Order{ID: 2}))
	e2e.Eventually(t, "ticks have piled up", func() bool { return w.Stream(tickStream).State.Msgs >= 2+6 })
	require.NoError(t, orderReport.Cancel(ctx, orders, "a"))
	require.NoError(t, orderReport.Cancel(ctx, orders, "b"))
	ended := time.Now()
	e2e.Eventually(t, "the newest are older than their interval", func() bool { return time.Since(ended) > 1500*time.Millisecond })

	m, got := service()
	got.Await(t, 2)
	w.WaitDrained(m)
	assert.ElementsMatch(t, []e2e.Order{{ID: 1}, {ID: 2}}, got.Data())
	assert.Empty(t, w.DeadLetters(m))
}

func TestFailingTickOutlastsNewerOnesAndIsADeadLetter(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	m := w.Module("schedule: {retry: [2200ms], consumer: {max_deliver: 2}}")
	var calls e2e.Recorder[e2e.Order]
	orderReport.Handle(m, func(ctx context.Context, tick *jetstream.Message[e2e.Order]) error {
		_ = calls.Handle(ctx, tick)
		if tick.Sequence == calls.All()[0].Sequence {
			return errors.New("the report failed")
		}
		return nil
	})
	orderReport.Declare(m, newestEachSecond, e2e.Order{ID: 7})
	w.Start(m)
	e2e.Eventually(t, "it is a dead letter", func() bool { return len(w.DeadLetters(m)) == 1 })
	assert.Equal(t, 2, w.DeadLetters(m)[0].Attempts)
	assert.Equal(t, newestEachSecond, schedulesOf(w, m)[0].Spec)
}

func TestZoneThatTheServerMisreadsIsWarnedOf(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	var log bytes.Buffer
	m := w.Module("", func(cfg *jetstream.Config) {
		cfg.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	})
	jetstream.Recurring[e2e.Order]("order.*").Handle(m, new(e2e.Recorder[e2e.Order]).Handle)
	orderReport.Declare(m, schedule.Spec{When: "0 9 * * *", Zone: "Australia/Lord_Howe"}, e2e.Order{})
	orderCleanup.Declare(m, schedule.Spec{When: "30 2 * * *", Zone: "Europe/Berlin"}, e2e.Order{})
	w.Start(m)
	require.NoError(t, m.Stop(t.Context()))
	assert.Regexp(t, `zone=Australia/Lord_Howe day=\d{4}-(04|10)-0\d`, log.String())
	assert.NotContains(t, log.String(), "Berlin")
}

// fillAccount stores ever smaller messages in the stream BALLAST, until none fits.
func fillAccount(w *e2e.World) {
	for size := 512 << 10; size > 0; {
		_, err := w.JS.PublishMsg(w.T.Context(), &nats.Msg{Subject: "BALLAST", Data: make([]byte, size)})
		if err != nil {
			require.ErrorContains(w.T, err, "resource limits exceeded")
			size /= 2
		}
	}
}

func TestSchedulesDueWhileTheAccountIsFullAreReportedAndFireLater(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, "accounts {A {jetstream: {max_file: 1MB}, users: [{user: a, password: a}]}}", "no_auth_user: a")
	w.Needs(14)
	platformSchedules(w, func(s *natsjs.StreamConfig) { s.AllowMsgTTL = true })
	ballast, err := w.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: "BALLAST"})
	require.NoError(t, err)
	// The event must not be due until the account is full, which takes longer on a busy machine.
	began := time.Now()
	fillAccount(w)
	delay := min(2*time.Second+4*time.Since(began), e2e.Patience/3)
	require.NoError(t, ballast.Purge(t.Context()))
	m, events := w.ServiceFor(boundScheduling, e2e.OrderCreated)
	var ticks e2e.Recorder[e2e.Order]
	orderReport.Handle(m, ticks.Handle)
	orderReport.Declare(m, schedule.Spec{When: "@every 2s"}, e2e.Order{ID: 7})
	w.Start(m)
	receipt := sendLater(w, m, e2e.OrderCreated, 1, jetstream.After(delay))
	fillAccount(w)
	require.Empty(t, events.All(), "the event was due before the account was full")
	overdue := func() (kinds []jetstream.Kind) {
		for _, warning := range m.Health().Connections[0].Warnings {
			if warning.Cause == "overdue" {
				kinds = append(kinds, warning.Kind)
			}
		}
		return kinds
	}
	e2e.Eventually(t, "both loops warn", func() bool {
		return slices.Contains(overdue(), jetstream.KindEvent) && slices.Contains(overdue(), jetstream.KindSchedule)
	})
	assert.Empty(t, events.All())

	before := len(ticks.All())
	require.NoError(t, w.JS.DeleteStream(t.Context(), "BALLAST"))
	assert.Equal(t, receipt.ID, events.Await(t, 1)[0].ID())
	ticks.Await(t, before+1)
	e2e.Eventually(t, "the warnings end", func() bool { return len(overdue()) == 0 })
	assert.Len(t, events.All(), 1)
}
