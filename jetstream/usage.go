package jetstream

import (
	"context"

	"github.com/jetbind/jetbind/internal/engine"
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
	usage, err := m.engine.Usage(ctx)
	return convertAll(usage, func(u engine.StreamUsage) StreamUsage { return StreamUsage(u) }), err
}
