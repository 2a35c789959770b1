package jetstream

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/provisioning"
)

const defaultRecheckInterval = 5 * time.Minute

// watchDrift checks the bound entities again from time to time. What it finds
// stops a loop only if consuming would do harm.
func (c *connection) watchDrift(chores *chores) {
	if !slices.ContainsFunc(c.plan.Streams, func(s provisioning.Stream) bool {
		return s.Management == Manual || s.Consumer != nil && s.Consumer.Management == Manual
	}) {
		return
	}
	chores.every(cmp.Or(c.Provisioning.RecheckInterval, defaultRecheckInterval), func(ctx context.Context) {
		report, err := c.run.check(ctx, []*connection{c})
		if err != nil {
			c.log.Debug("the infrastructure could not be checked again", "error", err)
			return
		}
		c.noteFindings(report)
		if leavesConsumingSafe(report.Err()) {
			return
		}
		for _, l := range c.currentLoops() {
			if l.recheck != nil {
				l.recheck()
			}
		}
	})
}

// watchMigrations finishes a migration whose performer has died. No loop would
// notice it, as a stream that is closed to publishers is no fault to a consumer.
func (c *connection) watchMigrations(chores *chores) {
	var streams []string
	for _, s := range c.plan.Streams {
		if s.Management == Auto && s.Kind != provisioning.KindBroadcast && s.Kind != provisioning.KindRegistry {
			streams = append(streams, s.Name())
		}
	}
	if api := *c.api.Load(); len(streams) > 0 {
		chores.run(func(ctx context.Context) {
			migrate.Watch(ctx, api, streams, func(err error) {
				c.log.Error("an abandoned migration could not be finished", "error", err)
			})
		})
	}
}
