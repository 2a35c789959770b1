package provision

import (
	"context"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Survey reads every stream and consumer that nc can list in a JetStream domain,
// which is usually "". It changes nothing.
func Survey(ctx context.Context, nc *nats.Conn, domain string) (plan.Snapshot, error) {
	l, err := link.Acquire(nc)
	if err != nil {
		return plan.Snapshot{}, err
	}
	defer l.Release()
	api := link.API{Link: l, Domain: domain}
	snapshot := newSnapshot(ctx, api)
	streams, err := api.Streams(ctx)
	if err != nil {
		return plan.Snapshot{}, fmt.Errorf("list the streams: %w", err)
	}
	var consumed []string
	for _, stream := range streams {
		snapshot.Streams[stream.Config.Name] = plan.FoundStream{StreamInfo: *stream}
		if stream.State.Consumers > 0 {
			consumed = append(consumed, stream.Config.Name)
		}
	}
	var mu sync.Mutex
	err = each(consumed, func(name string) error {
		consumers, err := api.Consumers(ctx, name)
		if err != nil && !link.IsNotFound(err) {
			return fmt.Errorf("list the consumers of %s: %w", name, err)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, consumer := range consumers {
			snapshot.Consumers[name] = append(snapshot.Consumers[name], plan.FoundConsumer{ConsumerInfo: *consumer})
		}
		return nil
	})
	return snapshot, err
}
