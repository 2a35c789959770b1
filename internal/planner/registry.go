package planner

import (
	"cmp"
	"time"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const defaultRegistryTTL = 30 * time.Second

// bucket names the registry: the key-value bucket in which handlers announce themselves.
func (c *connection) bucket() string { return cmp.Or(c.Registry.Bucket, "handler_registry") }

// registryKey returns the subject under which a handler announces itself.
func (s *subscription) registryKey(bucket, pattern string) string {
	scope := s.stream.service + "." + s.kind.token
	if s.kind.named {
		scope += "." + s.name
	}
	return "$KV." + bucket + "." + wire.Escape(scope+"."+pattern, "./")
}

// planRegistry adds the bucket and what is written to it, if any route announces itself.
func (c *connection) planRegistry(planned *plan.Connection) {
	bucket := plan.NewBucket(plan.KindRegistry, c.bucket(), cmp.Or(c.Registry.TTL, defaultRegistryTTL), -1)
	bucket.ConfigKey = "registry"
	bucket.Management = cmp.Or(c.Registry.Management, c.Provisioning.Management)
	bucket.Config.DenyDelete = false
	bucket.Config.Replicas = c.Registry.Replicas
	if c.Registry.TTL > 0 {
		bucket.Stated = append(bucket.Stated, "max_age")
	}
	if c.Registry.Replicas > 0 {
		bucket.Stated = append(bucket.Stated, "num_replicas")
	}

	var keys []plan.Publication
	for _, s := range planned.Subscriptions {
		for _, route := range s.Routes {
			if route.Announcement != "" {
				keys = append(keys, plan.Publication{Subject: route.Announcement, Kind: bucket.Kind, Stream: bucket.Name(), Own: true})
			}
		}
	}
	if len(keys) > 0 {
		planned.Streams = append(planned.Streams, bucket)
		planned.Publications = append(planned.Publications, keys...)
	}
}

func (c *connection) checkRegistry(problems *configfile.Problems) {
	bucket := c.bucket()
	if !isBucketName(bucket) {
		problems.Add(c.path+"registry.bucket", "%q is not a valid name: use letters, digits, _ and -", bucket)
	}
	if c.Registry.TTL > 0 && c.Registry.TTL < time.Second {
		problems.Add(c.path+"registry.ttl", "must be at least 1s")
	}
	if c.Registry.Replicas > maxReplicas {
		problems.Add(c.path+"registry.num_replicas", "must be at most %d", maxReplicas)
	}
}
