package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// StreamUsage is what one of a service's streams holds.
type StreamUsage struct {
	Connection string
	Stream     string
	Messages   uint64
	Bytes      uint64
}

// Usage asks the servers what the service's streams hold, the DLQ included. With
// an error, it still returns the streams that answered.
func (m *Module) Usage(ctx context.Context) ([]StreamUsage, error) {
	r := m.run.Load()
	if r == nil {
		return nil, ErrNotRunning
	}
	var mu sync.Mutex
	var usage []StreamUsage
	err := each(r.connections, func(c *connection) error {
		api, err := c.ready()
		if err != nil {
			return err
		}
		return c.wrap(each(c.plan.StreamConfigs(), func(s natsjs.StreamConfig) error {
			info, err := api.Stream(ctx, s.Name)
			if err != nil {
				return fmt.Errorf("read stream %s: %w", s.Name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			usage = append(usage, StreamUsage{c.name, s.Name, info.State.Msgs, info.State.Bytes})
			return nil
		}))
	})
	slices.SortFunc(usage, func(a, b StreamUsage) int {
		return cmp.Or(cmp.Compare(a.Connection, b.Connection), cmp.Compare(a.Stream, b.Stream))
	})
	return usage, err
}
