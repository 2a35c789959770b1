package planner

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/refusal"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// UseBucket records a key-value bucket that handlers use, and returns the place of its
// connection in the plan. [Planner.Plan] reports its mistakes.
func (p *Planner) UseBucket(connection string, bucket plan.Stream) int {
	name, hasPrefix := strings.CutPrefix(bucket.Name(), natsconfig.BucketPrefix)
	mistake := func(format string, args ...any) {
		p.mistakes.Add("bucket "+wire.Line(name, maxNameBytes), format, args...)
	}
	c := p.connection(connection)
	switch {
	case c == nil:
		mistake("connection %q is not one of %s", connection, p.connectionNames())
		return 0
	case bucket.Role != plan.Bucket || !hasPrefix:
		mistake("it is a stream; describe a bucket with plan.NewBucket")
	case !isBucketName(name):
		mistake("its name is not valid: use letters, digits, _ and -")
	case name == c.bucket():
		mistake("that is the bucket of the handler registry")
	default:
		for _, reason := range refusal.Stream(bucket.Config, refusal.Pedantic) {
			mistake("the server would refuse it: %v", reason)
		}
	}
	bucket.Management = cmp.Or(bucket.Management, c.Provisioning.Management)
	i := slices.IndexFunc(c.buckets, func(other plan.Stream) bool { return other.Name() == bucket.Name() })
	switch {
	case i < 0:
		c.buckets = append(c.buckets, bucket)
	case c.buckets[i].Management != bucket.Management:
		mistake("it is used both as Auto and as Manual")
	default:
		c.buckets[i] = plan.Merge(c.buckets[i], bucket)
	}
	return slices.Index(p.connections, c)
}

func isBucketName(name string) bool {
	return name != "" && wire.Escape(name, "") == name && len(name) <= maxNameBytes
}

// planBuckets adds the buckets that handlers use. Without handlers there is no need of them.
func (c *connection) planBuckets(planned *plan.Connection) {
	if isTrue(c.PublisherOnly) {
		return
	}
	for _, bucket := range c.buckets {
		planned.Streams = append(planned.Streams, bucket)
		for _, keys := range bucket.Config.Subjects {
			planned.Publications = append(planned.Publications, plan.Publication{Subject: keys, Kind: bucket.Kind, Stream: bucket.Name(), Own: true})
		}
	}
}
