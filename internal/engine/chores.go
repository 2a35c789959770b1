package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/graceful"
)

// partingTime is what a stopping replica spends on the last writes of its chores,
// all of which it can do without.
const partingTime = 500 * time.Millisecond

// chores owns the goroutines that a connection runs beside its subscriptions.
type chores struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	nudges []chan struct{}
	last   []func(context.Context)
}

func newChores(ctx context.Context) *chores {
	c := &chores{}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

func (c *chores) run(f func(context.Context)) { c.running.Go(func() { f(c.ctx) }) }

// every calls f at each interval, or sooner when hurried.
func (c *chores) every(interval time.Duration, f func(context.Context)) {
	nudged := make(chan struct{}, 1)
	c.mu.Lock()
	c.nudges = append(c.nudges, nudged)
	c.mu.Unlock()
	c.repeat(interval, nudged, f)
}

// steadily is every for a chore that cannot be hurried. There may be one for each of
// hundreds of subscriptions, which would otherwise all run at each one's rebind.
func (c *chores) steadily(interval time.Duration, f func(context.Context)) {
	c.repeat(interval, nil, f)
}

func (c *chores) repeat(interval time.Duration, nudged <-chan struct{}, f func(context.Context)) {
	c.run(func(ctx context.Context) {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			case <-nudged:
			}
			f(ctx)
		}
	})
}

// hurry runs the periodic chores now, as the infrastructure may have changed.
func (c *chores) hurry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, nudged := range c.nudges {
		graceful.Nudge(nudged)
	}
}

// atStop calls f once the other chores have ended.
func (c *chores) atStop(f func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = append(c.last, f)
}

// stop does not wait past ctx for a chore that is stuck in the user's callback.
func (c *chores) stop(ctx context.Context) error {
	c.cancel()
	ended := graceful.Go(c.running.Wait)
	if !graceful.Wait(ctx, ended) && !graceful.Linger(ended) {
		return fmt.Errorf("a dead letter callback did not return: %w", context.DeadlineExceeded)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	parting, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), partingTime)
	defer cancel()
	return each(c.last, func(f func(context.Context)) error {
		f(parting)
		return nil
	})
}
