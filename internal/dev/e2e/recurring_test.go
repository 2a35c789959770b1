package e2e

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

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/schedule"
)

const (
	orderReport  jetstream.Recurring[order] = "order.report"
	orderCleanup jetstream.Recurring[order] = "order.cleanup"
	anySchedule  jetstream.Recurring[any]   = ">"

	tickStream  = "orders__microservice_sched-stream"
	cronHolders = "orders__microservice._cron."
	boundTicks  = "schedule: {subject_prefix: ext, stream: {name: ORDERS}, consumer: {durable_name: worker}, management: manual}\n" + platformDLQ
)

var (
	eachSecond = schedule.Spec{When: "@every 1s", TickTTL: time.Minute}
	eachDay    = schedule.Spec{When: "@every 24h"}
)

// declarations are what one version of a service declares.
type declarations map[jetstream.Recurring[order]]schedule.Spec

func (w *world) declaring(yaml string, declared declarations) (*jetstream.Module, *recorder[order]) {
	w.t.Helper()
	m, ticks := w.module(yaml), new(recorder[order])
	for contract, spec := range declared {
		contract.Handle(m, ticks.handle)
		contract.Declare(m, spec, order{7})
	}
	return m, ticks
}

func (w *world) deployDeclaring(yaml string, declared declarations) *jetstream.Module {
	w.t.Helper()
	m, _ := w.declaring(yaml, declared)
	w.Start(m)
	return m
}

func (w *world) schedulesOf(m *jetstream.Module) []schedule.Entry {
	w.t.Helper()
	entries, err := anySchedule.List(w.t.Context(), m.Target("orders"))
	require.NoError(w.t, err)
	return entries
}

func (w *world) scheduleLines(m *jetstream.Module) (lines []string) {
	w.t.Helper()
	for _, entry := range w.schedulesOf(m) {
		lines = append(lines, fmt.Sprintf("%s|%s|%s", entry.ID, entry.Pattern, entry.Spec.When))
	}
	return lines
}

// proveRecurring declares, sets, lists and cancels, and ends with a version that declares nothing.
func (w *world) proveRecurring(yaml string) {
	t := w.t
	m, ticks := w.declaring(yaml, declarations{orderReport: eachSecond})
	var cleanups recorder[order]
	orderCleanup.Handle(m, cleanups.handle)
	w.Start(m)
	ctx, self := t.Context(), m.Target("orders")
	const oddID = "tenant 7.*.>=41%41"
	require.NoError(t, orderCleanup.Set(ctx, self, oddID, schedule.Spec{When: "* * * * * *", Zone: "Asia/Kolkata", TickTTL: -1}, order{1}))
	require.NoError(t, orderCleanup.Set(ctx, self, "daily", eachDay, order{2}))
	before := w.schedulesOf(m)
	require.NoError(t, orderCleanup.Set(ctx, self, "daily", eachDay, order{2}))
	assert.Equal(t, before, w.schedulesOf(m), "an equal schedule was rewritten")
	require.NoError(t, orderCleanup.Set(ctx, self, "daily", schedule.Spec{When: "0 3 29 2 *"}, order{2}))
	assert.Equal(t, []string{"|order.report|@every 1s", "daily|order.cleanup|0 0 3 29 2 *", oddID + "|order.cleanup|* * * * * *"}, w.scheduleLines(m))
	own, err := orderCleanup.List(ctx, self)
	require.NoError(t, err)
	require.Len(t, own, 2)
	assert.Equal(t, "Asia/Kolkata", own[1].Spec.Zone)
	assert.JSONEq(t, `{"id":1}`, string(own[1].Data))

	assert.Equal(t, order{7}, ticks.await(t, 1)[0].Data)
	assert.Equal(t, order{1}, cleanups.await(t, 1)[0].Data)
	for _, id := range []string{oddID, oddID, "never set"} {
		require.NoError(t, orderCleanup.Cancel(ctx, self, id))
	}
	assert.True(t, m.Health().Ready)
	require.NoError(t, m.Stop(ctx))

	next := w.module(yaml)
	orderReport.Handle(next, ticks.handle)
	orderCleanup.Handle(next, cleanups.handle)
	w.Start(next)
	assert.Equal(t, []string{"daily|order.cleanup|0 0 3 29 2 *"}, w.scheduleLines(next))
}

func TestRecurringIsDeclaredSetListedAndCancelled(t *testing.T) {
	t.Parallel()
	for holders, yaml := range map[string]string{cronHolders: "", "ext._cron.": "schedule: {subject_prefix: ext}"} {
		t.Run(holders, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.needs(14)
			w.proveRecurring(yaml)
			assert.Len(t, w.holdersIn(tickStream, holders+"dyn.daily"), 1)
		})
	}
}

func TestBoundRecurringNeedsNoPurge(t *testing.T) {
	t.Parallel()
	for _, ttl := range []bool{true, false} {
		t.Run(fmt.Sprint("allow_msg_ttl ", ttl), func(t *testing.T) {
			t.Parallel()
			w := newGrantingWorld(t, "_orders.>", slices.Concat(bindGrants, []string{"DLQ", "ext._cron.>", "$JS.API.STREAM.MSG.GET.ORDERS"})...)
			w.needs(14)
			w.platformSchedules(func(s *natsjs.StreamConfig) { s.AllowMsgTTL = ttl })
			w.proveRecurring(boundTicks + asService)
		})
	}
}

func TestDeclaringWithoutPermissionIsRefusedAtBoot(t *testing.T) {
	t.Parallel()
	w := newGrantingWorld(t, "_orders.>", slices.Concat(bindGrants, []string{"DLQ", "$JS.API.STREAM.MSG.GET.ORDERS"})...)
	w.needs(14)
	w.platformSchedules(func(s *natsjs.StreamConfig) { s.AllowMsgTTL = true })
	m, _ := w.declaring(boundTicks+asService, declarations{orderReport: eachDay})
	err := m.Start(t.Context())
	require.ErrorIs(t, err, jetstream.ErrPermissionDenied)
	assert.ErrorContains(t, err, "ext._cron.")
}

func TestEachTickRunsOnceAcrossReplicas(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(14)
	var ticks recorder[order]
	var changes recorder[jetstream.ScheduleChange]
	var replicas []*jetstream.Module
	for range 4 {
		m := w.module("")
		orderReport.Handle(m, ticks.handle)
		orderReport.Declare(m, eachSecond, order{7})
		m.Observe(jetstream.Hooks{OnSchedule: func(c jetstream.ScheduleChange) {
			_ = changes.handle(t.Context(), &jetstream.Message[jetstream.ScheduleChange]{Data: c})
		}})
		replicas = append(replicas, m)
	}
	require.NoError(t, errors.Join(w.bootTogether(replicas...)...))
	seen := map[string]bool{}
	for _, tick := range ticks.await(t, 3) {
		next := tick.Header.Get("Nats-Schedule-Next")
		assert.False(t, seen[next], "the tick before %s ran twice", next)
		seen[next] = true
	}
	assert.Equal(t, []jetstream.ScheduleChange{{Connection: "default", Pattern: "order.report", Action: "created"}}, changes.data())
}

func TestRestartsAndRollingDeploysKeepTimers(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(14)
	older := declarations{orderReport: eachDay}
	newer := declarations{orderReport: {When: "@every 12h"}, orderCleanup: eachDay}
	stop := func(m *jetstream.Module) { require.NoError(t, m.Stop(t.Context())) }

	old := w.deployDeclaring("", older)
	first := w.schedulesOf(old)
	stop(old)
	old = w.deployDeclaring("", older)
	assert.Equal(t, first, w.schedulesOf(old), "a restart rewrote the holder")

	m := w.deployDeclaring("", newer)
	mixed := w.schedulesOf(m)
	assert.Equal(t, []string{"|order.cleanup|@every 86400s", "|order.report|@every 86400s"}, w.scheduleLines(m))
	stop(w.deployDeclaring("", older))
	assert.Equal(t, mixed, w.schedulesOf(m), "an old replica's boot changed a schedule")

	stop(old)
	eventually(t, "the change takes effect", func() bool { return slices.Contains(w.scheduleLines(m), "|order.report|@every 43200s") })
	deployed := w.schedulesOf(m)
	assert.Equal(t, mixed[0], deployed[0])
	w.deployDeclaring("", older)
	assert.Equal(t, deployed, w.schedulesOf(m), "a late old replica undid the deploy")
}

func TestRemovingTheLastRecurringHandlerEndsItsSchedule(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(14)
	require.NoError(t, w.deployDeclaring("", declarations{orderReport: eachDay}).Stop(t.Context()))
	require.NoError(t, w.bootOnce(""))
	assert.Len(t, w.holdersIn(tickStream, cronHolders+">"), 1, "a process that only sends ended it")
	require.NoError(t, w.bootOnce("", orderCreated))
	assert.Empty(t, w.holdersIn(tickStream, cronHolders+">"))
}

func TestDeclaredSchedulesReturnWithTheirStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(14)
	m, ticks := w.declaring("", declarations{orderReport: eachSecond})
	w.Start(m)
	require.NoError(t, w.js.DeleteStream(t.Context(), tickStream))
	deleted := time.Now()
	eventually(t, "it ticks again", func() bool {
		return slices.ContainsFunc(ticks.all(), func(tick *jetstream.Message[order]) bool { return tick.StoredAt.After(deleted) })
	})
	eventually(t, "it is ready", func() bool { return m.Health().Ready })
}

func TestAnotherServiceSetsSchedules(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(14)
	sender := w.module("name: gateway")
	w.Start(sender)
	ctx, orders := t.Context(), sender.Target("orders")
	single := schedule.Spec{When: "@at 2020-01-01T00:00:00Z"}
	require.ErrorIs(t, orderReport.Set(ctx, orders, "now", single, order{1}), jetstream.ErrNoStream)
	_, err := orderReport.List(ctx, orders)
	require.ErrorIs(t, err, jetstream.ErrNoStream)

	m := w.module("schedule: {stream: {name: TICKS}}")
	orderReport.Handle(m, func(context.Context, *jetstream.Message[order]) error { return jetstream.DeadLetter(nil) })
	w.Start(m)
	require.ErrorIs(t, orderReport.Set(ctx, orders, "bad", schedule.Spec{When: "often"}, order{}), jetstream.ErrInvalidMessage)
	require.NoError(t, orderReport.Set(ctx, orders, "now", single, order{1}))
	eventually(t, "the tick is a dead letter", func() bool { return len(w.DeadLetters(m)) == 1 })
	assert.Empty(t, w.schedulesOf(sender))

	// nestjs-jetstream puts an ID into the subject as it is.
	const id = "tenant:7.50%25"
	w.publishRaw(cronHolders+"dyn."+id, "{}", nats.Header{
		"Nats-Schedule": {"@yearly"}, "Nats-Schedule-Target": {"orders__microservice.sched.order.report"},
	})
	assert.Equal(t, []string{id + "|order.report|@yearly"}, w.scheduleLines(sender))
	require.NoError(t, orderReport.Cancel(ctx, orders, id))
	assert.Empty(t, w.schedulesOf(sender))
}

func TestMistakenDeclarationsFailThePlan(t *testing.T) {
	t.Parallel()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"nats://127.0.0.1:1"}})
	require.NoError(t, err)
	jetstream.Recurring[any]("order.*").Handle(m, new(recorder[any]).handle)
	orderReport.Declare(m, schedule.Spec{When: "61 * * * *"}, order{})
	orderReport.Declare(m, schedule.Spec{When: "@at 2030-01-01T00:00:00Z"}, order{})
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
	w := newCluster(t)
	w.needs(14)
	m := w.deployDeclaring("schedule: {stream: {num_replicas: 3}}", declarations{orderReport: eachDay})
	declared := w.schedulesOf(m)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	self := m.Target("orders")
	for round := range 2 {
		var writers sync.WaitGroup
		for writer := range 4 {
			writers.Go(func() {
				id := fmt.Sprint("own", writer)
				for i := range 5 {
					assert.NoError(t, orderReport.Set(ctx, self, "shared", eachDay, order{10*writer + i}))
					assert.NoError(t, orderReport.Cancel(ctx, self, id))
					assert.NoError(t, orderReport.Set(ctx, self, id, eachDay, order{10*round + i}))
				}
			})
		}
		_, err := w.Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN."+tickStream, nil, patience)
		writers.Wait()
		require.NoError(t, err)

		entries := w.schedulesOf(m)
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
	hub := newWorld(t, "jetstream {store_dir: $STORE, max_file: 1TB, domain: hub}", fmt.Sprintf("leafnodes {listen: 127.0.0.1:%d}", port))
	hub.needs(14)
	leaf := newWorld(t, "server_name: leaf", "jetstream {store_dir: $STORE, max_file: 1TB, domain: leaf}",
		fmt.Sprintf(`leafnodes {remotes: [{url: "nats://127.0.0.1:%d"}]}`, port))
	eventually(t, "the leaf reaches the hub", func() bool {
		_, err := leaf.Conn().Request("$JS.hub.API.INFO", nil, time.Second)
		return err == nil
	})
	leaf.proveRecurring("domain: hub")
	hub.proveOneShots(leaf.module("domain: hub\n"+schedulingEvents), orderCreated, "orders__microservice._sch.")
	assert.Zero(t, leaf.streamCount())
}

func TestOldServerRefusesRecurringSchedules(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	if w.minor() >= 14 {
		t.Skip("needs a nats-server before 2.14")
	}
	m, _ := w.declaring("", declarations{orderReport: eachDay})
	err := m.Start(t.Context())
	assert.ErrorContains(t, err, "server-too-old")
	assert.ErrorContains(t, err, "2.14")
	assert.Zero(t, w.streamCount())

	sender := w.module("")
	w.Start(sender)
	err = orderReport.Set(t.Context(), sender.Target("orders"), "id", eachDay, order{})
	require.ErrorIs(t, err, jetstream.ErrCannotSchedule)
	assert.ErrorContains(t, err, "2.14")
}
