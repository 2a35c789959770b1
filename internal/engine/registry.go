package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// assumedRegistryTTL sets the pace of renewals in a bucket whose entries never expire.
const assumedRegistryTTL = 30 * time.Second

// registry is a connection's part of the bucket in which handlers announce themselves.
type registry struct {
	site
	bucket string
	// entries has the handlers' meta by the subjects of their keys.
	entries map[string][]byte
}

// announce writes the registry's entries now, and again before they expire.
func (w *workload) announce(boot context.Context) error {
	r := registry{site: w.site, entries: map[string][]byte{}}
	for _, s := range w.plan.Subscriptions {
		for _, route := range s.Routes {
			if route.Announcement != "" {
				r.entries[route.Announcement] = w.handlerOf(s, route).Meta
			}
		}
	}
	i := slices.IndexFunc(w.plan.Publications, func(p plan.Publication) bool { return r.entries[p.Subject] != nil })
	if i < 0 {
		return nil
	}
	r.bucket = w.plan.Publications[i].Stream
	err := r.write(boot)
	if err != nil {
		return err
	}
	interval := renewalInterval(w.infrastructure.lastSnapshot().Streams[r.bucket].Config)
	w.chores.every(interval, func(ctx context.Context) { r.keep(ctx, interval) })
	return nil
}

func renewalInterval(bucket natsjs.StreamConfig) time.Duration {
	return cmp.Or(bucket.MaxAge, assumedRegistryTTL) / 2
}

// keep renews the entries, and goes on until they are safe for the usual interval.
// They are not after a failure, or once the bucket has been given a shorter TTL.
func (r registry) keep(ctx context.Context, usual time.Duration) {
	failedBefore := false
	for {
		next, err := r.renew(ctx)
		if err != nil {
			next = min(usual/2, time.Second)
		}
		if err != nil && !failedBefore && ctx.Err() == nil {
			r.log.Warn("the handler registry was not renewed; trying again", "error", brief(err))
		}
		failedBefore = err != nil
		if next >= usual || !backoff.Sleep(ctx, next) {
			return
		}
	}
}

// renew puts back a missing Auto bucket, writes, and says when to write again.
func (r registry) renew(ctx context.Context) (time.Duration, error) {
	info, err := r.api.Stream(ctx, r.bucket)
	if link.IsNotFound(err) {
		var snapshot plan.Snapshot
		snapshot, err = r.infrastructure.rebind(ctx, r.api, r.bucket)
		info = new(snapshot.Streams[r.bucket].StreamInfo)
	}
	if err != nil {
		return 0, err
	}
	return renewalInterval(info.Config), r.write(ctx)
}

func (r registry) write(ctx context.Context) error {
	for subject, meta := range r.entries {
		if r.api.Domain != "" { // A key's own subject does not cross a leaf node's link.
			subject = r.api.Subject(subject)
		}
		_, err := r.api.Publish(ctx, &nats.Msg{Subject: subject, Data: meta})
		if err != nil {
			return fmt.Errorf("write to the handler registry: %w", err)
		}
	}
	return nil
}
