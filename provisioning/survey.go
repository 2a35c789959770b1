package provisioning

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

// Survey reads every stream and consumer that nc can list in a JetStream domain,
// which is usually "". It changes nothing.
func Survey(ctx context.Context, nc *nats.Conn, domain string) (Snapshot, error) {
	l, err := link.Acquire(nc)
	if err != nil {
		return Snapshot{}, err
	}
	defer l.Release()
	api := link.API{Link: l, Domain: domain}
	snapshot := newInspector(ctx, api).Snapshot
	snapshot.Takers = nil
	streams, err := api.Streams(ctx)
	if err != nil {
		return Snapshot{}, fmt.Errorf("list the streams: %w", err)
	}
	for _, stream := range streams {
		name := stream.Config.Name
		snapshot.Streams[name] = FoundStream{StreamInfo: *stream}
		if stream.State.Consumers == 0 {
			continue
		}
		consumers, err := api.Consumers(ctx, name)
		if err != nil && !link.IsNotFound(err) {
			return Snapshot{}, fmt.Errorf("list the consumers of %s: %w", name, err)
		}
		for _, consumer := range consumers {
			snapshot.Consumers[name] = append(snapshot.Consumers[name], FoundConsumer{ConsumerInfo: *consumer})
		}
	}
	return snapshot, nil
}

// Planned returns the infrastructure that c describes, as if all of it existed.
func Planned(c Connection) Snapshot {
	snapshot := Snapshot{Streams: map[string]FoundStream{}, Consumers: map[string][]FoundConsumer{}}
	for _, s := range c.Streams {
		snapshot.Streams[s.Name()] = FoundStream{StreamInfo: natsjs.StreamInfo{Config: s.Config}}
		if s.Consumer != nil {
			info := natsjs.ConsumerInfo{Stream: s.Name(), Name: s.Consumer.Name(), Config: s.Consumer.Config}
			snapshot.Consumers[s.Name()] = append(snapshot.Consumers[s.Name()], FoundConsumer{ConsumerInfo: info})
		}
	}
	snapshot.Advise = func(change Change) string {
		if change.Action != Updated {
			return ""
		}
		return "in the service's config, change " + describe(change.Fields)
	}
	return snapshot
}
