package jetstream

import (
	"context"

	"github.com/jetbind/jetbind/internal/engine/trim"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

// causeUntrimmed is the cause of a warning that a log cannot be trimmed.
const causeUntrimmed = "untrimmed"

// watchStreams trims the connection's logs, and warns of trouble in any of its streams.
func (c *connection) watchStreams(chores *chores) {
	for _, s := range c.plan.Streams {
		if s.Kind != provisioning.KindRegistry {
			c.watchVitals(chores, s)
		}
		// Whatever the live stream says, a service that replays it must not trim it.
		if s.Management == Auto && s.Config.Metadata[wire.Keep] != "" {
			c.trim(chores, s)
		}
	}
}

func (c *connection) watchVitals(chores *chores, s provisioning.Stream) {
	options := vitals.Options{Stream: s.Name(), Unread: s.Kind == provisioning.KindDLQ}
	if s.Consumer != nil {
		options.Consumer = s.Consumer.Name()
	}
	api := *c.api.Load()
	warn := func(cause, text string) { c.warnings.set(s.Kind, cause, text) }
	chores.run(func(ctx context.Context) { vitals.Watch(ctx, api, options, warn) })
}

func (c *connection) trim(chores *chores, s provisioning.Stream) {
	options := trim.Options{
		Stream:  s.Name(),
		Readers: len(s.OrderedFilters) > 0,
		Warn:    func(text string) { c.warnings.set(s.Kind, causeUntrimmed, text) },
	}
	if s.Consumer != nil {
		options.Consumer = s.Consumer.Name()
	}
	if c.Ordered.Consumer.DeliverPolicy == "last" {
		options.Newest = s.OrderedFilters
	}
	api := *c.api.Load()
	chores.run(func(ctx context.Context) { trim.Run(ctx, api, options) })
}
