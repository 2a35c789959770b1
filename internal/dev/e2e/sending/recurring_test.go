package sending_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/schedule"
)

const (
	orderReport  jetstream.Recurring[e2e.Order] = "order.report"
	orderCleanup jetstream.Recurring[e2e.Order] = "order.cleanup"
	anySchedule  jetstream.Recurring[any]       = ">"

	tickStream  = "orders__microservice_sched-stream"
	cronHolders = "orders__microservice._cron."
	boundTicks  = "schedule: {subject_prefix: ext, stream: {name: ORDERS}, consumer: {durable_name: worker}, management: manual}\n" + e2e.PlatformDLQ
)

var (
	eachSecond = schedule.Spec{When: "@every 1s", TickTTL: time.Minute}
	eachDay    = schedule.Spec{When: "@every 24h"}
)

// declarations are what one version of a service declares.
type declarations map[jetstream.Recurring[e2e.Order]]schedule.Spec

func declaring(w *e2e.World, yaml string, declared declarations) (*jetstream.Module, *e2e.Recorder[e2e.Order]) {
	w.T.Helper()
	m, ticks := w.Module(yaml), new(e2e.Recorder[e2e.Order])
	for contract, spec := range declared {
		contract.Handle(m, ticks.Handle)
		contract.Declare(m, spec, e2e.Order{ID: 7})
	}
	return m, ticks
}

func deployDeclaring(w *e2e.World, yaml string, declared declarations) *jetstream.Module {
	w.T.Helper()
	m, _ := declaring(w, yaml, declared)
	w.Start(m)
	return m
}

func schedulesOf(w *e2e.World, m *jetstream.Module) []schedule.Entry {
	w.T.Helper()
	entries, err := anySchedule.List(w.T.Context(), m.Target("orders"))
	require.NoError(w.T, err)
	return entries
}

func scheduleLines(w *e2e.World, m *jetstream.Module) (lines []string) {
	w.T.Helper()
	for _, entry := range schedulesOf(w, m) {
		lines = append(lines, fmt.Sprintf("%s|%s|%s", entry.ID, entry.Pattern, entry.Spec.When))
	}
	return lines
}

// proveRecurring declares, sets, lists and cancels, and ends with a version that declares nothing.
func proveRecurring(w *e2e.World, yaml string) {
	t := w.T
	m, ticks := declaring(w, yaml, declarations{orderReport: eachSecond})
	var cleanups e2e.Recorder[e2e.Order]
	orderCleanup.Handle(m, cleanups.Handle)
	w.Start(m)
	ctx, self := t.Context(), m.Target("orders")
	const oddID = "tenant 7.*.>=41%41"
	require.NoError(t, orderCleanup.Set(ctx, self, oddID, schedule.Spec{When: "* * * * * *", Zone: "Asia/Kolkata", TickTTL: -1}, e2e.Order{ID: 1}))
	require.NoError(t, orderCleanup.Set(ctx, self, "daily", eachDay, e2e.Order{ID: 2}))
	before := schedulesOf(w, m)
	require.NoError(t, orderCleanup.Set(ctx, self, "daily", eachDay, e2e.Order{ID: 2}))
	assert.Equal(t, before, schedulesOf(w, m), "an equal schedule was rewritten")
	require.NoError(t, orderCleanup.Set(ctx, self, "daily", schedule.Spec{When: "0 3 29 2 *"}, e2e.Order{ID: 2}))
	assert.Equal(t, []string{"|order.report|@every 1s", "daily|order.cleanup|0 0 3 29 2 *", oddID + "|order.cleanup|* * * * * *"}, scheduleLines(w, m))
	own, err := orderCleanup.List(ctx, self)
	require.NoError(t, err)
	require.Len(t, own, 2)
	assert.Equal(t, "Asia/Kolkata", own[1].Spec.Zone)
	assert.JSONEq(t, `{"id":1}`, string(own[1].Data))

	assert.Equal(t, e2e.Order{ID: 7}, ticks.Await(t, 1)[0].Data)
	assert.Equal(t, e2e.Order{ID: 1}, cleanups.Await(t, 1)[0].Data)
	for _, id := range []string{oddID, oddID, "never set"} {
		require.NoError(t, orderCleanup.Cancel(ctx, self, id))
	}
	assert.True(t, m.Health().Ready)
	require.NoError(t, m.Stop(ctx))

	next := w.Module(yaml)
	orderReport.Handle(next, ticks.Handle)
	orderCleanup.Handle(next, cleanups.Handle)
	w.Start(next)
	assert.Equal(t, []string{"daily|order.cleanup|0 0 3 29 2 *"}, scheduleLines(w, next))
}

func TestRecurringIsDeclaredSetListedAndCancelled(t *testing.T) {
	t.Parallel()
	for holders, yaml := range map[string]string{cronHolders: "", "ext._cron.": "schedule: {subject_prefix: ext}"} {
		t.Run(holders, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.Needs(14)
			proveRecurring(w, yaml)
			assert.Len(t, holdersIn(w, tickStream, holders+"dyn.daily"), 1)
		})
	}
}

func TestBoundRecurringNeedsNoPurge(t *testing.T) {
	t.Parallel()
	for _, ttl := range []bool{true, false} {
		t.Run(fmt.Sprint("allow_msg_ttl ", ttl), func(t *testing.T) {
			t.Parallel()
			w := e2e.NewGrantingWorld(t, "_orders.>", slices.Concat(e2e.BindGrants, []string{"DLQ", "ext._cron.>", "$JS.API.STREAM.MSG.GET.ORDERS"})...)
			w.Needs(14)
			platformSchedules(w, func(s *natsjs.StreamConfig) { s.AllowMsgTTL = ttl })
			proveRecurring(w, boundTicks+e2e.AsService)
		})
	}
}

func TestDeclaringWithoutPermissionIsRefusedAtBoot(t *testing.T) {
	t.Parallel()
	w := e2e.NewGrantingWorld(t, "_orders.>", slices.Concat(e2e.BindGrants, []string{"DLQ", "$JS.API.STREAM.MSG.GET.ORDERS"})...)
	w.Needs(14)
	platformSchedules(w, func(s *natsjs.StreamConfig) { s.AllowMsgTTL = true })
	m, _ := declaring(w, boundTicks+e2e.AsService, declarations{orderReport: eachDay})
	err := m.Start(t.Context())
	require.ErrorIs(t, err, jetstream.ErrPermissionDenied)
	assert.ErrorContains(t, err, "ext._cron.")
}

func TestEachTickRunsOnceAcrossReplicas(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	var ticks e2e.Recorder[e2e.Order]
	var changes e2e.Recorder[jetstream.ScheduleChange]
	var replicas []*jetstream.Module
	for range 4 {
		m := w.Module("")
		orderReport.Handle(m, ticks.Handle)
		orderReport.Declare(m, eachSecond, e2e.Order{ID: 7})
		m.Observe(jetstream.Hooks{OnSchedule: func(c jetstream.ScheduleChange) {
			_ = changes.Handle(t.Context(), &jetstream.Message[jetstream.ScheduleChange]{Data: c})
		}})
		replicas = append(replicas, m)
	}
	require.NoError(t, errors.Join(w.BootTogether(replicas...)...))
	seen := map[string]bool{}
	for _, tick := range ticks.Await(t, 3) {
		next := tick.Header.Get("Nats-Schedule-Next")
		assert.False(t, seen[next], "the tick before %s ran twice", next)
		seen[next] = true
	}
	assert.Equal(t, []jetstream.ScheduleChange{{Connection: "default", Pattern: "order.report", Action: "created"}}, changes.Data())
}

func TestRestartsAndRollingDeploysKeepTimers(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	older := declarations{orderReport: eachDay}
	newer := declarations{orderReport: {When: "@every 12h"}, orderCleanup: eachDay}
	stop := func(m *jetstream.Module) { require.NoError(t, m.Stop(t.Context())) }

	old := deployDeclaring(w, "", older)
	first := schedulesOf(w, old)
	stop(old)
	old = deployDeclaring(w, "", older)
	assert.Equal(t, first, schedulesOf(w, old), "a restart rewrote the holder")

	m := deployDeclaring(w, "", newer)
	mixed := schedulesOf(w, m)
	assert.Equal(t, []string{"|order.cleanup|@every 86400s", "|order.report|@every 86400s"}, scheduleLines(w, m))
	stop(deployDeclaring(w, "", older))
	assert.Equal(t, mixed, schedulesOf(w, m), "an old replica's boot changed a schedule")

	stop(old)
	e2e.Eventually(t, "the change takes effect", func() bool { return slices.Contains(scheduleLines(w, m), "|order.report|@every 43200s") })
	deployed := schedulesOf(w, m)
	assert.Equal(t, mixed[0], deployed[0])
	deployDeclaring(w, "", older)
	assert.Equal(t, deployed, schedulesOf(w, m), "a late old replica undid the deploy")
}

func TestRemovingTheLastRecurringHandlerEndsItsSchedule(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	require.NoError(t, deployDeclaring(w, "", declarations{orderReport: eachDay}).Stop(t.Context()))
	require.NoError(t, w.BootOnce(""))
	assert.Len(t, holdersIn(w, tickStream, cronHolders+">"), 1, "a process that only sends ended it")
	require.NoError(t, w.BootOnce("", e2e.OrderCreated))
	assert.Empty(t, holdersIn(w, tickStream, cronHolders+">"))
}

func TestDeclaredSchedulesReturnWithTheirStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	m, ticks := declaring(w, "", declarations{orderReport: eachSecond})
	w.Start(m)
	require.NoError(t, w.JS.DeleteStream(t.Context(), tickStream))
	deleted := time.Now()
	e2e.Eventually(t, "it ticks again", func() bool {
		return slices.ContainsFunc(ticks.All(), func(tick *jetstream.Message[e2e.Order]) bool { return tick.StoredAt.After(deleted) })
	})
	e2e.Eventually(t, "it is ready", func() bool { return m.Health().Ready })
}

func TestAnotherServiceSetsSchedules(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(14)
	sender := w.Module("name: gateway")
	w.Start(sender)
	ctx, orders := t.Context(), sender.Target("orders")
	single := schedule.Spec{When: "@at 2020-01-01T00:00:00Z"}
	require.ErrorIs(t, orderReport.Set(ctx, orders, "now", single, e2e.Order{ID: 1}), jetstream.ErrNoStream)
	_, err := orderReport.List(ctx, orders)
	require.ErrorIs(t, err, jetstream.ErrNoStream)

	m := w.Module("schedule: {stream: {name: TICKS}}")
	orderReport.Handle(m, func(context.Context, *jetstream.Message[e2e.Order]) error { return jetstream.DeadLetter(nil) })
	w.Start(m)
	require.ErrorIs(t, orderReport.Set(ctx, orders, "bad", schedule.Spec{When: "often"}, e2e.Order{}), jetstream.ErrInvalidMessage)
	require.NoError(t, orderReport.Set(ctx, orders, "now", single, e2e.Order{ID: 1}))
	e2e.Eventually(t, "the tick is a dead letter", func() bool { return len(w.DeadLetters(m)) == 1 })
	assert.Empty(t, schedulesOf(w, sender))

	// nestjs-jetstream puts an ID into the subject as it is.
	const id = "tenant:7.50%25"
	w.PublishRaw(cronHolders+"dyn."+id, "{}", nats.Header{
		"Nats-Schedule": {"@yearly"}, "Nats-Schedule-Target": {"orders__microservice.sched.order.report"},
	})
	assert.Equal(t, []string{id + "|order.report|@yearly"}, scheduleLines(w, sender))
	require.NoError(t, orderReport.Cancel(ctx, orders, id))
	assert.Empty(t, schedulesOf(w, sender))
}

func TestMistakenDeclarationsFailThePlan(t *testing.T) {
	t.Parallel()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"nats://127.0.0.1:1"}})
	require.NoError(t, err)
	jetstream.Recurring[any]("order.*").Handle(m, new(e2e.Recorder[any]).Handle)
	orderReport.Declare(m, schedule.Spec{When: "61 * * * *"}, e2e.Order{})
	orderReport.Declare(m, schedule.Spec{When: "@at 2030-01-01T00:00:00Z"}, e2e.Order{})
	jetstream.Recurring[any]("order.func").Declare(m, eachDay, func() {})
	jetstream.Recurring[any]("unhandled.*").Declare(m, eachDay, nil)
	_, err = m.Plan()
	require.ErrorIs(t, err, jetstream.ErrInvalidConfig)
	for _, mistake := range []string{"above maximum", "use Set", "declared twice", "encode its payload", "wildcard", "no Recurring handler"} {
		assert.ErrorContains(t, err, mistake)
	}
}

func TestRacingSchedulesSurviveElections(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	w.Needs(14)
	m := deployDeclaring(w, "schedule: {stream: {num_replicas: 3}}", declarations{orderReport: eachDay})
	declared := schedulesOf(w, m)
	ctx, cancel := context.WithTimeout(t.Context(), 2*e2e.Patience)
	defer cancel()
	self := m.Target("orders")
	for round := range 2 {
		var writers sync.WaitGroup
		for writer := range 4 {
			writers.Go(func() {
				id := fmt.Sprint("own", writer)
				for i := range 5 {
					assert.NoError(t, orderReport.Set(ctx, self, "shared", eachDay, e2e.Order{ID: 10*writer + i}))
					assert.NoError(t, orderReport.Cancel(ctx, self, id))
					assert.NoError(t, orderReport.Set(ctx, self, id, eachDay, e2e.Order{ID: 10*round + i}))
				}
			})
		}
		_, err := w.Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN."+tickStream, nil, e2e.Patience)
		writers.Wait()
		require.NoError(t, err)

		entries := schedulesOf(w, m)
		require.Len(t, entries, 6)
		assert.Equal(t, declared[0], entries[0])
		for _, own := range entries[1:5] {
			assert.JSONEq(t, fmt.Sprintf(`{"id":%d}`, 10*round+4), string(own.Data))
		}
		assert.Regexp(t, `4}$`, string(entries[5].Data), "it is not some writer's last")
	}
}

func TestSchedulesThroughALeafNode(t *testing.T) {
	t.Parallel()
	port := testbed.FreePort()
	hub := e2e.NewWorld(t, "jetstream {store_dir: $STORE, max_file: 1TB, domain: hub}", fmt.Sprintf("leafnodes {listen: 127.0.0.1:%d}", port))
	hub.Needs(14)
	leaf := e2e.NewWorld(t, "server_name: leaf", "jetstream {store_dir: $STORE, max_file: 1TB, domain: leaf}",
		fmt.Sprintf(`leafnodes {remotes: [{url: "nats://127.0.0.1:%d"}]}`, port))
	e2e.Eventually(t, "the leaf reaches the hub", func() bool {
		_, err := leaf.Conn().Request("$JS.hub.API.INFO", nil, time.Second)
		return err == nil
	})
	proveRecurring(leaf, "domain: hub")
	proveOneShots(hub, leaf.Module("domain: hub\n"+schedulingEvents), e2e.OrderCreated, "orders__microservice._sch.")
	assert.Zero(t, leaf.StreamCount())
}

func TestOldServerRefusesRecurringSchedules(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	if w.Minor() >= 14 {
		t.Skip("needs a nats-server before 2.14")
	}
	m, _ := declaring(w, "", declarations{orderReport: eachDay})
	err := m.Start(t.Context())
	assert.ErrorContains(t, err, "server-too-old")
	assert.ErrorContains(t, err, "2.14")
	assert.Zero(t, w.StreamCount())

	sender := w.Module("")
	w.Start(sender)
	err = orderReport.Set(t.Context(), sender.Target("orders"), "id", eachDay, e2e.Order{})
	require.ErrorIs(t, err, jetstream.ErrCannotSchedule)
	assert.ErrorContains(t, err, "2.14")
}
