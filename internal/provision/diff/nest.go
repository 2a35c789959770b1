package diff

import (
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// nestLimits holds what a NestJS service writes over the broadcast stream at each boot,
// unless its config says otherwise. The first entry is that of nestjs-jetstream up to
// release 2.13.0, and the second that of its later versions.
var nestLimits = []natsjs.StreamConfig{
	{Discard: natsjs.DiscardOld, MaxAge: time.Hour, MaxBytes: 2048 * mib, MaxMsgs: 10_000_000, MaxMsgsPerSubject: 1_000_000},
	{Discard: natsjs.DiscardOld, MaxAge: time.Hour, MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxMsgsPerSubject: 50_000},
}

var (
	// deletingFields are the settings by which NestJS's limits delete unhandled messages.
	deletingFields = []string{"discard", "max_age", "max_msgs_per_subject"}
	// nestFields must all be as NestJS writes them, or somebody has chosen the limits.
	nestFields = slices.Concat(deletingFields, []string{"retention", "max_bytes", "max_msgs"})
)

// WasRewrittenByNest reports whether a NestJS service has written its default limits
// over those that the plan wants. It leaves the keep mark, which tells such a stream
// from one that NestJS created.
func WasRewrittenByNest(planned plan.Stream, live natsjs.StreamConfig) bool {
	wasOurs := planned.Shared && planned.Role == plan.Log && live.Metadata[wire.Keep] != ""
	if !wasOurs || agree(live, planned.Config, deletingFields) {
		return false
	}
	return slices.ContainsFunc(nestLimits, func(nest natsjs.StreamConfig) bool { return agree(live, nest, nestFields) })
}

// withLimitsPutBack undoes the rewriting. It lowers no limit, since the stream may have
// grown into it. It also leaves the replicas: the next NestJS boot would undo those
// again, and each change of replicas copies the stream.
func (s Stream) withLimitsPutBack(live natsjs.StreamConfig) natsjs.StreamConfig {
	next := natsconfig.MostGenerous(live, s.Config)
	next.Replicas = live.Replicas
	if live.AllowMsgSchedules {
		return withoutSizeLimits(next)
	}
	natsconfig.Copy(&next, s.Config, "discard", "discard_new_per_subject")
	return next
}
