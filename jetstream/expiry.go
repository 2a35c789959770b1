package jetstream

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/expiry"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/provisioning"
)

const (
	expiryInterval = 30 * time.Second
	// A DLQ that is slow to take the record of a loss holds up a boot, and a stop,
	// for no longer than these.
	expiryBootTimeout = 5 * time.Second
	expiryStopTimeout = 500 * time.Millisecond
)

// watchExpiry records the messages that a limit deleted before a consumer got
// them. It has looked once when it returns, since the first pull ends the evidence.
func (c *connection) watchExpiry(ctx context.Context, chores *chores) {
	ctx, cancel := context.WithTimeout(ctx, expiryBootTimeout)
	defer cancel()
	interval := min(cmp.Or(c.Provisioning.RecheckInterval, expiryInterval), expiryInterval)
	var firstLooks sync.WaitGroup
	for _, s := range c.plan.Streams {
		if s.Consumer == nil {
			continue
		}
		watcher := c.newExpiryWatcher(s)
		firstLooks.Go(func() { watcher.Check(ctx) })
		chores.every(interval, watcher.Check)
		chores.atStop(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, expiryStopTimeout)
			defer cancel()
			watcher.Flush(ctx)
		})
	}
	firstLooks.Wait()
}

func (c *connection) newExpiryWatcher(s provisioning.Stream) *expiry.Watcher {
	options := expiry.Options{
		API: *c.api.Load(), Service: c.run.module.service, Stream: s.Name(), Consumer: s.Consumer.Name(), Log: c.log,
		Warn: func(text string) { c.warnings.set(s.Kind, "expired", text) },
	}
	if dlq := c.planned(provisioning.KindDLQ); dlq.Name() != "" {
		options.DLQ = &letter.Writer{API: options.API, Stream: dlq.Name(), Mend: func(ctx context.Context) error {
			_, err := c.rebind(ctx, dlq)
			return err
		}}
	}
	return expiry.NewWatcher(options)
}
