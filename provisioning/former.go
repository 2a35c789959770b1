package provisioning

import (
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	mib = 1 << 20
	day = 24 * time.Hour

	formerCommandAckWait = 5 * time.Minute
)

// formerDefaults holds what the first release created. Some of it deleted messages
// that were still needed, so Auto moves a stream that nobody has tuned since to
// the present defaults. This is history: never change a row.
var formerDefaults = map[Kind]natsjs.StreamConfig{
	KindEvent: {
		Retention: natsjs.WorkQueuePolicy, Discard: natsjs.DiscardNew,
		MaxBytes: 512 * mib, MaxMsgs: 1_000_000, MaxMsgSize: mib, MaxConsumers: 100, Duplicates: 2 * time.Minute,
	},
	KindCommand: {
		Retention: natsjs.WorkQueuePolicy, Discard: natsjs.DiscardNew, DiscardNewPerSubject: true, MaxAge: 3 * time.Minute,
		MaxBytes: 64 * mib, MaxMsgs: 100_000, MaxMsgsPerSubject: 10_000, MaxMsgSize: mib, MaxConsumers: 50, Duplicates: 30 * time.Second,
	},
	KindBroadcast: {
		MaxAge: time.Hour, MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxMsgsPerSubject: 50_000,
		MaxMsgSize: mib, MaxConsumers: 200, Duplicates: 2 * time.Minute,
	},
	KindOrdered: {
		MaxAge: day, MaxBytes: 1024 * mib, MaxMsgs: 5_000_000, MaxMsgsPerSubject: 500_000,
		MaxMsgSize: mib, MaxConsumers: 100, Duplicates: 2 * time.Minute,
	},
	KindSchedule: {Retention: natsjs.WorkQueuePolicy, MaxMsgSize: mib, MaxConsumers: 100, Duplicates: 2 * time.Minute},
	KindDLQ: {
		Discard: natsjs.DiscardNew, MaxAge: 30 * day,
		MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxMsgSize: mib, MaxConsumers: 100, Duplicates: 2 * time.Minute,
	},
	KindRegistry: {Discard: natsjs.DiscardNew, MaxAge: 30 * time.Second, MaxMsgsPerSubject: 1, Duplicates: 30 * time.Second},
	KindInbox:    {Discard: natsjs.DiscardNew, MaxAge: 30 * day, MaxBytes: 256 * mib, MaxMsgsPerSubject: 1, Duplicates: 2 * time.Minute},
	KindCapture:  {MaxAge: 7 * day, Duplicates: 2 * time.Minute},
	KindCases:    {MaxBytes: 256 * mib, MaxMsgsPerSubject: 1, Duplicates: 2 * time.Minute},
	KindAudit:    {Discard: natsjs.DiscardNew, MaxBytes: 256 * mib, Duplicates: 2 * time.Minute},
}

var (
	// movedFields are those that a move sets to the present defaults.
	movedFields = []string{
		"discard", "discard_new_per_subject", "max_age", "max_bytes", "max_msgs", "max_msgs_per_subject", "max_consumers", "num_replicas",
	}
	// formerFields must all be as they were, and unstated, for a stream to be moved.
	formerFields = slices.Concat(movedFields, []string{"retention", "storage", "max_msg_size", "duplicate_window", "compression"})
)

// hasFormerDefaults reports whether Auto is to move the stream to the present defaults.
func hasFormerDefaults(s Stream, live natsjs.StreamConfig) bool {
	former, known := formerDefaults[s.Kind]
	isStated := slices.ContainsFunc(formerFields, s.states)
	if !known || isStated || s.Management != Auto || s.essentialsOnly || live.Mirror != nil || len(live.Sources) > 0 {
		return false
	}
	if wasRewrittenByNest(s, live) {
		return true
	}
	former.Replicas = 1
	if live.AllowMsgSchedules {
		former = withoutSizeLimits(former)
	}
	// A stream with the note was given one replica by this release, for want of room.
	return agree(live, former, formerFields) && live.Metadata[shortfallKey] == ""
}

// wasRewrittenByNest recognises the shared stream after the boot of a NestJS
// service, which writes the former limits over ours but leaves the mark.
func wasRewrittenByNest(s Stream, live natsjs.StreamConfig) bool {
	limits := []string{"retention", "discard", "max_age", "max_bytes", "max_msgs", "max_msgs_per_subject"}
	return s.Kind == KindBroadcast && live.Metadata[wire.Keep] != "" && agree(live, formerDefaults[s.Kind], limits)
}

func agree(a, b natsjs.StreamConfig, names []string) bool {
	return !slices.ContainsFunc(natsconfig.Differing(a, b), func(name string) bool { return slices.Contains(names, name) })
}

// withoutSizeLimits is for a stream with schedules, on which the server insists
// on discard: old, so that a limit would evict.
func withoutSizeLimits(c natsjs.StreamConfig) natsjs.StreamConfig {
	c.Discard, c.DiscardNewPerSubject = natsjs.DiscardOld, false
	c.MaxBytes, c.MaxMsgs, c.MaxMsgsPerSubject = -1, -1, -1
	return c
}

// moved returns the config of a stream that had the former defaults, with the
// present ones. It never sets a limit that would delete what the stream holds.
func moved(s Stream, found FoundStream) natsjs.StreamConfig {
	live := found.Config
	next := live
	natsconfig.Copy(&next, s.Config, movedFields...)
	next.MaxAge = looser(live.MaxAge, next.MaxAge)
	if next.MaxBytes > 0 && found.State.Bytes > uint64(next.MaxBytes) {
		next.MaxBytes = live.MaxBytes
	}
	if live.AllowMsgSchedules {
		next = withoutSizeLimits(next)
	}
	if wasRewrittenByNest(s, live) {
		// Its next boot would undo this too, and each change of replicas copies the stream.
		next.Replicas = live.Replicas
	}
	return next
}

// isCrowdedOut reports whether the former default of max_consumers leaves no
// room on the stream for one more service or replica.
func isCrowdedOut(s Stream, found FoundStream) bool {
	limit := found.Config.MaxConsumers
	return limit > 0 && limit == formerDefaults[s.Kind].MaxConsumers && found.State.Consumers >= limit && !s.states("max_consumers")
}

// hasFormerAckWait reports whether the consumer of stored commands still waits as
// long as it first did before it gives up a lost delivery.
func hasFormerAckWait(s Stream, live natsjs.ConsumerConfig) bool {
	names := []string{"ack_wait", "max_deliver", "max_ack_pending"}
	isStated := slices.ContainsFunc(names, func(name string) bool { return slices.Contains(s.Consumer.Stated, name) })
	untouched := live.AckWait == formerCommandAckWait && live.MaxDeliver == 1 && live.MaxAckPending == s.Consumer.Config.MaxAckPending
	return s.Kind == KindCommand && untouched && !isStated && !s.essentialsOnly
}
