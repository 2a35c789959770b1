package jetstream

import (
	"context"
	"time"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/scheduling/crontab"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/schedule"
)

const (
	// causeOverdue is that of a [Warning] about schedules that should have fired.
	causeOverdue = "overdue"
	// partingTime is what a stopping replica spends on a write that it can do without.
	partingTime = 500 * time.Millisecond
)

// watchHolders starts the chores that keep the schedules of handled messages firing.
func (c *connection) watchHolders(boot context.Context, chores *chores) {
	self := c.run.module.newTarget(c.run.module.service, c.name)
	for _, k := range []*kind{eventKind, broadcastKind, scheduleKind} {
		stream := c.planned(k.name)
		if stream.Consumer == nil {
			continue
		}
		watcher := &scheduling.Watcher{
			Store:   scheduling.Store{API: *c.api.Load(), Stream: stream.Name(), Prefix: self.holderPrefix(k), TickPrefix: stream.Prefix},
			Handles: subject.SetOf(stream.Handled...).Covers,
			Log:     c.log,
		}
		if k == scheduleKind {
			watcher.Ticks = c.followTicks(watcher.Store, chores)
			watcher.Glance(boot)
		}
		chores.every(scheduling.WatchInterval, func(ctx context.Context) {
			c.warnings.set(k.name, causeOverdue, watcher.Round(ctx))
		})
	}
}

func (c *connection) followTicks(store scheduling.Store, chores *chores) *scheduling.Ticks {
	ticks := scheduling.NewTicks(store)
	c.ticks.Store(ticks)
	chores.every(scheduling.RecordInterval, ticks.Record)
	chores.atStop(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, partingTime)
		defer cancel()
		ticks.Record(ctx)
	})
	return ticks
}

// obsoleteTick says why a delivery from the schedule stream needs no handling, or returns "".
func (c *connection) obsoleteTick(ctx context.Context, d *consume.Delivery) string {
	tick := &link.Stored{Subject: d.Subject, Header: d.Header, Sequence: d.Sequence, Time: d.StoredAt}
	return c.ticks.Load().Obsolete(ctx, tick, d.Attempt)
}

// warnOfClockChange tells of a day on which the server may get a schedule wrong.
func (c *connection) warnOfClockChange(pattern string, spec schedule.Spec) {
	table, err := crontab.Parse(spec.When, spec.Zone)
	if err != nil {
		return // it fires once
	}
	if day, isTroubled := table.TroubledDay(time.Now()); isTroubled {
		c.log.Warn("the server may miss or add a tick around this day, when the zone's clocks skip midnight or split an hour; use UTC or another zone if every tick matters",
			"pattern", pattern, "when", spec.When, "zone", spec.Zone, "day", day.Format(time.DateOnly))
	}
}
