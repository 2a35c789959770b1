package jetstream

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jetbind/jetbind/provisioning"
)

const defaultRecheckInterval = 5 * time.Minute

// watchDrift checks the bound entities again from time to time. What it finds
// stops nothing: a loop that still consumes is better than one that does not.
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
	})
}
