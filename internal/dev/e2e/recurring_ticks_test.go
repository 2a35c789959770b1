package e2e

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

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/schedule"
)

var newestEachSecond = schedule.Spec{When: "@every 1s"}

func TestServiceThatWasDownGetsTheNewestTickOfEachSchedule(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(14)
	service := func() (*jetstream.Module, *recorder[order]) {
		m, got := w.module(""), new(recorder[order])
		orderReport.Handle(m, got.handle)
		w.Start(m)
		return m, got
	}
	first, _ := service()
	require.NoError(t, first.Stop(t.Context()))

	sender := w.module("name: gateway")
	w.Start(sender)
	ctx, orders := t.Context(), sender.Target("orders")
	require.NoError(t, orderReport.Set(ctx, orders, "a", newestEachSecond, order{1}))
	require.NoError(t, orderReport.Set(ctx, orders, "b", newestEachSecond, order{2}))
	eventually(t, "ticks have piled up", func() bool { return w.stream(tickStream).State.Msgs >= 2+6 })
	require.NoError(t, orderReport.Cancel(ctx, orders, "a"))
	require.NoError(t, orderReport.Cancel(ctx, orders, "b"))
	ended := time.Now()
	eventually(t, "the newest are older than their interval", func() bool { return time.Since(ended) > 1500*time.Millisecond })

	m, got := service()
	got.await(t, 2)
	w.WaitDrained(m)
	assert.ElementsMatch(t, []order{{1}, {2}}, got.data())
	assert.Empty(t, w.DeadLetters(m))
}

func TestFailingTickOutlastsNewerOnesAndIsADeadLetter(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(14)
	m := w.module("schedule: {retry: [2200ms], consumer: {max_deliver: 2}}")
	var calls recorder[order]
	orderReport.Handle(m, func(ctx context.Context, tick *jetstream.Message[order]) error {
		_ = calls.handle(ctx, tick)
		if tick.Sequence == calls.all()[0].Sequence {
			return errors.New("the report failed")
		}
		return nil
	})
	orderReport.Declare(m, newestEachSecond, order{7})
	w.Start(m)
	eventually(t, "it is a dead letter", func() bool { return len(w.DeadLetters(m)) == 1 })
	assert.Equal(t, 2, w.DeadLetters(m)[0].Attempts)
	assert.Equal(t, newestEachSecond, w.schedulesOf(m)[0].Spec)
}

func TestZoneThatTheServerMisreadsIsWarnedOf(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(14)
	var log bytes.Buffer
	m := w.module("", func(cfg *jetstream.Config) {
		cfg.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	})
	jetstream.Recurring[order]("order.*").Handle(m, new(recorder[order]).handle)
	orderReport.Declare(m, schedule.Spec{When: "0 9 * * *", Zone: "Australia/Lord_Howe"}, order{})
	orderCleanup.Declare(m, schedule.Spec{When: "30 2 * * *", Zone: "Europe/Berlin"}, order{})
	w.Start(m)
	require.NoError(t, m.Stop(t.Context()))
	assert.Regexp(t, `zone=Australia/Lord_Howe day=\d{4}-(04|10)-0\d`, log.String())
	assert.NotContains(t, log.String(), "Berlin")
}

func TestSchedulesDueWhileTheAccountIsFullAreReportedAndFireLater(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "accounts {A {jetstream: {max_file: 1MB}, users: [{user: a, password: a}]}}", "no_auth_user: a")
	w.needs(14)
	w.platformSchedules(func(s *natsjs.StreamConfig) { s.AllowMsgTTL = true })
	w.platformStream(natsjs.StreamConfig{Name: "BALLAST"})
	m, events := w.serviceFor(boundScheduling, orderCreated)
	var ticks recorder[order]
	orderReport.Handle(m, ticks.handle)
	orderReport.Declare(m, schedule.Spec{When: "@every 2s"}, order{7})
	w.Start(m)
	receipt := w.sendLater(m, orderCreated, 1, jetstream.After(2*time.Second))
	for size := 512 << 10; size > 0; {
		if _, err := w.js.PublishMsg(t.Context(), &nats.Msg{Subject: "BALLAST", Data: make([]byte, size)}); err != nil {
			require.ErrorContains(t, err, "resource limits exceeded")
			size /= 2
		}
	}
	overdue := func() (kinds []jetstream.Kind) {
		for _, warning := range m.Health().Connections[0].Warnings {
			if warning.Cause == "overdue" {
				kinds = append(kinds, warning.Kind)
			}
		}
		return kinds
	}
	eventually(t, "both loops warn", func() bool {
		return slices.Contains(overdue(), jetstream.KindEvent) && slices.Contains(overdue(), jetstream.KindSchedule)
	})
	assert.Empty(t, events.all())

	before := len(ticks.all())
	require.NoError(t, w.js.DeleteStream(t.Context(), "BALLAST"))
	assert.Equal(t, receipt.ID, events.await(t, 1)[0].ID())
	ticks.await(t, before+1)
	eventually(t, "the warnings end", func() bool { return len(overdue()) == 0 })
	assert.Len(t, events.all(), 1)
}
