package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/migrate/rules"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

const (
	// madeKey tells a replacement from the consumer that it replaces.
	madeKey = "jetbind-replaces"

	// adoptionPatience is how long a cluster gets to adopt restored consumers.
	adoptionPatience = 5 * time.Second
)

func (m *migration) replaces(name string) bool {
	return m.Job.replacement(name) != nil && !m.Undone
}

// pause holds the consumers until the time; the zero time lets them go.
func (m *migration) pause(ctx context.Context, until time.Time) error {
	request := struct {
		Until time.Time `json:"pause_until,omitzero"`
	}{until}
	for _, name := range m.Paused {
		err := m.api.Call(ctx, "CONSUMER.PAUSE."+m.stream+"."+name, request, nil)
		if err != nil && !link.IsNotFound(err) {
			return wrap(err, "pause or resume consumer "+name)
		}
	}
	return nil
}

// awaitConsumers waits until the restored consumers have leaders. It gives up on
// one that does not appear: before 2.15, a cluster's snapshot lacks the consumers
// that are kept in memory or on another server.
func (m *migration) awaitConsumers(ctx context.Context) error {
	began := time.Now()
	for _, c := range m.Saved.durables() {
		for {
			info, err := m.api.Consumer(ctx, m.stream, c.Name)
			ready := err == nil && (info.Cluster == nil || info.Cluster.Leader != "")
			absent := link.IsNotFound(err) && time.Since(began) > adoptionPatience
			if ready || absent {
				break
			}
			if time.Since(began) > patience {
				return fmt.Errorf("consumer %s has no leader", c.Name)
			}
			if !backoff.Sleep(ctx, quiet) {
				return ctx.Err()
			}
		}
	}
	return nil
}

// carryOver sees to it that a consumer exists, with its config and its progress.
func (m *migration) carryOver(ctx context.Context, old *natsjs.ConsumerInfo) error {
	config, anew := old.Config, m.replaces(old.Name)
	if anew {
		config = *m.Job.replacement(old.Name)
		config.PauseUntil = old.Config.PauseUntil
	}
	if m.becomesQueue() {
		// On a workqueue, a message that its consumer has passed counts as abandoned. So
		// the handled ones are removed, and those in doubt are delivered again.
		err := m.purgeHandled(ctx, old)
		if err != nil {
			return err
		}
		anew = anew || old.NumAckPending > 0 && m.api.Version(ctx).Below(15)
	}
	mark := old.Created.UTC().Format(time.RFC3339Nano)
	live, err := m.api.Consumer(ctx, m.stream, old.Name)
	switch {
	case link.IsNotFound(err):
	case err != nil:
		return err
	case live.Config.Metadata[madeKey] == mark:
		return nil
	case !anew && live.Delivered.Consumer >= old.AckFloor.Consumer: // It was restored with its progress.
		return nil
	default:
		err := m.destroy(ctx, "CONSUMER.DELETE."+m.stream+"."+old.Name)
		if err != nil {
			return err
		}
	}
	config.Metadata = natsconfig.WithoutServerKeys(config.Metadata)
	config.Metadata[madeKey] = mark
	err = m.position(ctx, &config, old)
	if err != nil {
		return err
	}
	err = m.createConsumer(ctx, m.stream, config)
	if slices.Contains([]int{link.CodeConsumerExists, link.CodeConsumerNameInUse}, link.Code(err)) {
		return fmt.Errorf("%w: %w", errUnsettled, err)
	}
	return err
}

// position makes config start after the last message that old is done with.
func (m *migration) position(ctx context.Context, config *natsjs.ConsumerConfig, old *natsjs.ConsumerInfo) error {
	if m.replaces(old.Name) && config.DeliverPolicy != natsjs.DeliverByStartSequencePolicy {
		delete(config.Metadata, rules.StartKey)
	}
	if m.target().typed().Retention == natsjs.WorkQueuePolicy {
		return nil // A workqueue holds only unhandled messages.
	}
	next := m.floor(old) + 1
	if m.Before.typed().Retention == natsjs.WorkQueuePolicy {
		next = 1
	}
	if config.DeliverPolicy == natsjs.DeliverAllPolicy {
		info, err := m.api.Stream(ctx, m.stream)
		if err != nil || next <= max(info.State.FirstSeq, 1) {
			return err
		}
	}
	config.Metadata[rules.StartKey] = cmp.Or(config.Metadata[rules.StartKey], rules.StartOf(*config))
	config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = natsjs.DeliverByStartSequencePolicy, next, nil
	return nil
}

// floor is the sequence in the new stream up to which the consumer is done.
func (m *migration) floor(c *natsjs.ConsumerInfo) uint64 {
	if m.Copying {
		return m.Floors[c.Name]
	}
	return floorOf(c)
}

func floorOf(c *natsjs.ConsumerInfo) uint64 {
	if c.NumAckPending == 0 {
		return c.Delivered.Stream
	}
	// Until its first ack, a consumer may report no floor, wherever it started.
	return max(c.AckFloor.Stream, max(c.Config.OptStartSeq, 1)-1)
}

// purgeHandled removes the messages that the consumer is done with.
func (m *migration) purgeHandled(ctx context.Context, c *natsjs.ConsumerInfo) error {
	floor := m.floor(c)
	if floor == 0 { // The server would take a purge up to sequence 1 for a purge of everything.
		return nil
	}
	for _, filter := range natsconfig.Filters(c.Config) {
		err := m.api.Call(ctx, "STREAM.PURGE."+m.stream, natsjs.StreamPurgeRequest{Subject: filter, Sequence: floor + 1}, nil)
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *migration) createConsumer(ctx context.Context, stream string, config natsjs.ConsumerConfig) error {
	return m.api.Call(ctx, createEndpoint(stream, config), map[string]any{"stream_name": stream, "config": config, "action": "create"}, nil)
}

func createEndpoint(stream string, c natsjs.ConsumerConfig) string {
	endpoint := "CONSUMER.CREATE." + stream + "." + cmp.Or(c.Durable, c.Name)
	if c.FilterSubject != "" {
		endpoint += "." + c.FilterSubject
	}
	return endpoint
}
