package jetstream

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/engine/expiry"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/provisioning"
)

const (
	expiryInterval = 30 * time.Second
	// A DLQ that is slow to take the record of a loss holds up a loop, and a stop,
	// for no longer than these.
	expiryLookTimeout = 5 * time.Second
	expiryStopTimeout = 500 * time.Millisecond
)

// expiryWatchers has one watcher for each kind with a durable consumer.
type expiryWatchers map[Kind]*expiry.Watcher

// lookBeforePulling is for a loop that is about to begin or to resume, since its
// first pull ends the evidence of what expired while it was away.
func (w expiryWatchers) lookBeforePulling(ctx context.Context, kind Kind) {
	ctx, cancel := context.WithTimeout(ctx, expiryLookTimeout)
	defer cancel()
	w[kind].Check(ctx)
}

// watchExpiry records the messages that a limit deleted before a consumer got
// them. It has looked once when it returns.
func (c *connection) watchExpiry(ctx context.Context, chores *chores) expiryWatchers {
	interval := min(cmp.Or(c.Provisioning.RecheckInterval, expiryInterval), expiryInterval)
	watchers := expiryWatchers{}
	for _, s := range c.plan.Streams {
		if s.Consumer == nil {
			continue
		}
		watcher := c.newExpiryWatcher(s)
		watchers[s.Kind] = watcher
		chores.every(interval, watcher.Check)
		chores.atStop(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, expiryStopTimeout)
			defer cancel()
			watcher.Flush(ctx)
		})
	}
	var firstLooks sync.WaitGroup
	for kind := range watchers {
		firstLooks.Go(func() { watchers.lookBeforePulling(ctx, kind) })
	}
	firstLooks.Wait()
	return watchers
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
