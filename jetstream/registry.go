package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/table"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

const defaultRegistryTTL = 30 * time.Second

func (c *connectionSettings) bucket() string { return cmp.Or(c.Registry.Bucket, "handler_registry") }

func checkRegistry(problems *table.Problems, c *connectionSettings) {
	if bucket := c.bucket(); wire.Escape(bucket, "") != bucket || len(bucket) > 200 {
		problems.Add(c.key+"registry.bucket", "%q is not a valid name: use letters, digits, _ and -", bucket)
	}
	if ttl := c.Registry.TTL; ttl > 0 && ttl < time.Second {
		problems.Add(c.key+"registry.ttl", "must be at least 1s")
	}
}

// registryEntries returns the handlers' meta by the subjects of their keys.
func (m *Module) registryEntries(c *connectionSettings) map[string][]byte {
	entries := map[string][]byte{}
	for _, k := range kinds {
		for _, h := range m.handlersOf(c, k) {
			if h.meta != nil {
				entries["$KV."+c.bucket()+"."+wire.Escape(m.service+"."+k.token+"."+h.pattern, "./")] = h.meta
			}
		}
	}
	return entries
}

// planRegistry describes the bucket as the stream that it is.
func planRegistry(c *connectionSettings, entries map[string][]byte) provisioning.Stream {
	s := provisioning.Stream{
		Kind:       provisioning.KindRegistry,
		Management: cmp.Or(c.Registry.Management, c.Provisioning.Management),
		Sent:       slices.Sorted(maps.Keys(entries)),
		Config: natsjs.StreamConfig{
			Name: "KV_" + c.bucket(), Subjects: []string{"$KV." + c.bucket() + ".>"},
			Discard: natsjs.DiscardNew, MaxAge: defaultRegistryTTL, Duplicates: 2 * time.Minute, MaxMsgsPerSubject: 1,
			Replicas: 1, AllowRollup: true, AllowDirect: true,
		},
	}
	stated := StreamConfig{Replicas: c.Registry.Replicas}
	if c.Registry.TTL > 0 {
		stated.MaxAge = &c.Registry.TTL
	}
	s.Stated = state(&s.Config, stated)
	normalize(&s)
	s.Config.DiscardNewPerSubject = false // a new value replaces the old
	return s
}

// announce writes the registry's entries now, and again before they expire.
func (c *connection) announce(boot context.Context, chores *chores) error {
	entries := c.run.module.registryEntries(c.connectionSettings)
	if len(entries) == 0 {
		return nil
	}
	api, bucket := c.api.Load(), c.planned(provisioning.KindRegistry)
	write := func(ctx context.Context) error {
		for subject, meta := range entries {
			if c.Domain != "" { // keys do not cross a leaf node's link on their own
				subject = api.Subject(subject)
			}
			if _, err := api.Publish(ctx, &nats.Msg{Subject: subject, Data: meta}); err != nil {
				return fmt.Errorf("write to the handler registry: %w", err)
			}
		}
		return nil
	}
	if err := write(boot); err != nil {
		return err
	}
	ttl := cmp.Or(c.lastSnapshot().Streams[bucket.Name()].Config.MaxAge, defaultRegistryTTL)
	chores.every(ttl/2, func(ctx context.Context) {
		err := write(ctx)
		if errors.Is(err, ErrNoStream) {
			if _, err = c.rebind(ctx, bucket); err == nil {
				err = write(ctx)
			}
		}
		if err != nil && ctx.Err() == nil {
			c.log.Warn("the handler registry was not renewed", "error", brief(err))
		}
	})
	return nil
}
