package engine

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func (s site) scheduleStore(stream, holders, tickPrefix string) scheduling.Store {
	return scheduling.Store{API: s.api, Stream: stream, Prefix: strings.TrimSuffix(holders, ">"), TickPrefix: tickPrefix}
}

// watchHolders starts the chores that keep the schedules of a subscription's messages
// firing. For a subscription of ticks, it returns what tells that a tick is obsolete.
func (w *workload) watchHolders(boot context.Context, s plan.Subscription) func(context.Context, *consume.Delivery) string {
	if s.Holders == "" {
		return nil
	}
	watcher := &scheduling.Watcher{
		Store: w.scheduleStore(s.Stream, s.Holders, s.Prefix), Handles: subject.SetOf(s.Subjects()...).Covers, Log: w.log,
	}
	var obsolete func(context.Context, *consume.Delivery) string
	if s.Policy.Ticks {
		ticks := scheduling.NewTicks(watcher.Store)
		watcher.Ticks = ticks
		watcher.Glance(boot)
		w.chores.every(scheduling.RecordInterval, ticks.Record)
		w.chores.atStop(ticks.Record)
		obsolete = func(ctx context.Context, d *consume.Delivery) string {
			return ticks.Obsolete(ctx, new(d.Stored()), d.Attempt)
		}
	}
	w.chores.every(scheduling.WatchInterval, func(ctx context.Context) {
		w.warnings.set(w.originOf(s), vitals.Overdue, watcher.Round(ctx))
	})
	return obsolete
}

// watchPublishedHolders does the same for the schedules in a stream that none of the
// service's subscriptions looks after. Those of a topic are its publishers' concern.
func (w *workload) watchPublishedHolders(stream plan.Stream) {
	for _, holders := range stream.Holders {
		if slices.ContainsFunc(w.plan.Subscriptions, func(s plan.Subscription) bool { return s.Holders == holders }) {
			continue
		}
		var sent []string
		for _, p := range w.plan.Publications {
			if p.Holders == holders {
				sent = append(sent, p.Subject)
			}
		}
		if len(sent) == 0 {
			continue
		}
		watcher := &scheduling.Watcher{Store: w.scheduleStore(stream.Name(), holders, ""), Handles: subject.SetOf(sent...).Covers, Log: w.log}
		w.chores.every(scheduling.WatchInterval, func(ctx context.Context) {
			w.warnings.set(w.originOfStream(stream), vitals.Overdue, watcher.Round(ctx))
		})
	}
}

// keepDeclaredSchedules makes the server's schedules agree with those in the code,
// now and then as a chore.
func (w *workload) keepDeclaredSchedules(boot context.Context) error {
	store, found := w.declaredStore(boot)
	if !found {
		return nil
	}
	reconciler := &scheduling.Reconciler{Store: store, Replica: nuid.Next(), Report: func(pattern, action string) {
		w.log.Info("schedule "+action, "pattern", pattern)
		w.service.hooks.Schedule.call(w.log, ScheduleChange{Connection: w.Name, Pattern: pattern, Action: action})
	}}
	declarations := w.service.Planner.Declarations(w.Name)
	for _, d := range declarations {
		reconciler.Declare(scheduling.Recurring{
			Name: scheduling.Declared + d.Pattern, Pattern: d.Pattern, When: d.Spec.When, Zone: d.Spec.Zone, TickTTL: d.Spec.TickTTL, Data: d.Data,
		})
		scheduling.WarnOfClockChange(w.log, d.Pattern, d.Spec.When, d.Spec.Zone)
	}
	reconcile := func(ctx context.Context) error {
		err := reconciler.Reconcile(ctx)
		// With nothing declared, nothing depends on the outcome.
		if ctx.Err() != nil || len(declarations) == 0 {
			return ctx.Err()
		}
		w.noteSchedules(err)
		return err
	}
	// The binder only warns of a stream that cannot schedule, so other errors let the boot go on.
	err := reconcile(boot)
	if errors.Is(err, link.ErrDenied) || boot.Err() != nil {
		return err
	}
	w.chores.every(scheduling.ReconcileInterval, func(ctx context.Context) { _ = reconcile(ctx) })
	w.chores.atStop(func(ctx context.Context) { _ = reconciler.Withdraw(ctx) }) // The claim lapses anyway.
	return nil
}

// declaredStore returns where the service keeps its declared schedules. A service
// that handles no ticks has one only if an earlier version has left schedules there,
// which must be ended.
func (w *workload) declaredStore(ctx context.Context) (scheduling.Store, bool) {
	i := slices.IndexFunc(w.plan.Subscriptions, func(s plan.Subscription) bool { return s.Policy.Ticks })
	if i >= 0 {
		s := w.plan.Subscriptions[i]
		return w.scheduleStore(s.Stream, s.Holders, s.Prefix), true
	}
	if w.plan.Leftovers == nil {
		return scheduling.Store{}, false
	}
	store := w.scheduleStore(w.plan.Leftovers.Stream, w.plan.Leftovers.Holders, "")
	leftovers, _ := store.List(ctx, scheduling.Declared, false)
	return store, len(leftovers) > 0
}

func (w *workload) noteSchedules(fault error) {
	w.mu.Lock()
	isNew := w.scheduleFault == nil && fault != nil
	w.scheduleFault = fault
	w.mu.Unlock()
	if isNew {
		w.log.Error("the declared schedules are not in place; this will be retried", "error", fault)
	}
}
