package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/jetbind/jetbind/internal/send"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// StreamUsage is what one of a service's streams holds.
type StreamUsage struct {
	Connection string
	Stream     string
	Messages   uint64
	Bytes      uint64
}

// Usage asks the servers what the planned streams hold. With an error, it still
// returns the streams that answered.
func (e *Engine) Usage(ctx context.Context) ([]StreamUsage, error) {
	r := e.active()
	if r == nil {
		return nil, send.ErrNotRunning
	}
	var mu sync.Mutex
	var usage []StreamUsage
	err := each(r.connections, func(c *connection) error {
		open, err := c.ready()
		if err != nil {
			return err
		}
		return c.wrap(each(c.plan.Streams, func(s plan.Stream) error {
			info, err := open.api.Stream(ctx, s.Name())
			if err != nil {
				return fmt.Errorf("read stream %s: %w", s.Name(), err)
			}
			mu.Lock()
			defer mu.Unlock()
			usage = append(usage, StreamUsage{c.Name, s.Name(), info.State.Msgs, info.State.Bytes})
			return nil
		}))
	})
	slices.SortFunc(usage, func(a, b StreamUsage) int {
		return cmp.Or(cmp.Compare(a.Connection, b.Connection), cmp.Compare(a.Stream, b.Stream))
	})
	return usage, err
}
