package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

const defaultRegistryTTL = 30 * time.Second

func (c *connectionSettings) bucket() string { return cmp.Or(c.Registry.Bucket, "handler_registry") }

func checkRegistry(problems *configfile.Problems, c *connectionSettings) {
	if bucket := c.bucket(); wire.Escape(bucket, "") != bucket || len(bucket) > 200 {
		problems.Add(c.key+"registry.bucket", "%q is not a valid name: use letters, digits, _ and -", bucket)
	}
	if ttl := c.Registry.TTL; ttl > 0 && ttl < time.Second {
		problems.Add(c.key+"registry.ttl", "must be at least 1s")
	}
	if c.Registry.Replicas > 5 {
		problems.Add(c.key+"registry.num_replicas", "must be at most 5")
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
	s := provisioning.Bucket(provisioning.KindRegistry, c.bucket(), cmp.Or(c.Registry.TTL, defaultRegistryTTL), -1)
	s.Management = cmp.Or(c.Registry.Management, c.Provisioning.Management)
	s.Sent = slices.Sorted(maps.Keys(entries))
	s.Config.DenyDelete = false
	stated := StreamConfig{Replicas: c.Registry.Replicas}
	if c.Registry.TTL > 0 {
		stated.MaxAge = &c.Registry.TTL
	}
	s.Stated = state(&s.Config, stated)
	return s
}

// announce writes the registry's entries now, and again before they expire.
func (c *connection) announce(boot context.Context, chores *chores) error {
	r := registry{c, *c.api.Load(), c.planned(provisioning.KindRegistry), c.run.module.registryEntries(c.connectionSettings)}
	if len(r.entries) == 0 {
		return nil
	}
	if err := r.write(boot); err != nil {
		return err
	}
	interval := renewalInterval(c.lastSnapshot().Streams[r.bucket.Name()].Config)
	chores.every(interval, func(ctx context.Context) { r.keep(ctx, interval) })
	return nil
}

func renewalInterval(bucket natsjs.StreamConfig) time.Duration {
	return cmp.Or(bucket.MaxAge, defaultRegistryTTL) / 2
}

// registry is a connection's part of the handler registry.
type registry struct {
	connection *connection
	api        link.API
	bucket     provisioning.Stream
	entries    map[string][]byte
}

// keep renews the entries, and goes on until they are safe for the usual interval.
// They are not after a failure, or once the bucket has been given a shorter TTL.
func (r registry) keep(ctx context.Context, usual time.Duration) {
	for failing := false; ; {
		next, err := r.renew(ctx)
		if err != nil {
			next = min(usual/2, time.Second)
			if !failing && ctx.Err() == nil {
				r.connection.log.Warn("the handler registry was not renewed; trying again", "error", brief(err))
			}
		}
		if failing = err != nil; next >= usual || !backoff.Sleep(ctx, next) {
			return
		}
	}
}

// renew puts back a missing Auto bucket, writes, and says when to write again.
func (r registry) renew(ctx context.Context) (time.Duration, error) {
	info, err := r.api.Stream(ctx, r.bucket.Name())
	if link.IsNotFound(err) {
		var snapshot provisioning.Snapshot
		snapshot, err = r.connection.rebind(ctx, r.bucket)
		info = new(snapshot.Streams[r.bucket.Name()].StreamInfo)
	}
	if err != nil {
		return 0, err
	}
	return renewalInterval(info.Config), r.write(ctx)
}

func (r registry) write(ctx context.Context) error {
	for subject, meta := range r.entries {
		if r.api.Domain != "" { // keys do not cross a leaf node's link on their own
			subject = r.api.Subject(subject)
		}
		if _, err := r.api.Publish(ctx, &nats.Msg{Subject: subject, Data: meta}); err != nil {
			return fmt.Errorf("write to the handler registry: %w", err)
		}
	}
	return nil
}
