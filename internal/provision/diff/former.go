package diff

import (
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	mib = 1 << 20
	day = 24 * time.Hour
)

// formerStreams holds what the first release created. Some of it deleted messages
// that were still needed, so Auto moves a stream that nobody has tuned since to
// the present defaults. This is history: never change a row.
var formerStreams = map[plan.Kind]natsjs.StreamConfig{
	plan.KindEvent: {
		Retention: natsjs.WorkQueuePolicy, Discard: natsjs.DiscardNew,
		MaxBytes: 512 * mib, MaxMsgs: 1_000_000, MaxMsgSize: mib, MaxConsumers: 100, Duplicates: 2 * time.Minute,
	},
	plan.KindCommand: {
		Retention: natsjs.WorkQueuePolicy, Discard: natsjs.DiscardNew, DiscardNewPerSubject: true, MaxAge: 3 * time.Minute,
		MaxBytes: 64 * mib, MaxMsgs: 100_000, MaxMsgsPerSubject: 10_000, MaxMsgSize: mib, MaxConsumers: 50, Duplicates: 30 * time.Second,
	},
	plan.KindBroadcast: {
		MaxAge: time.Hour, MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxMsgsPerSubject: 50_000,
		MaxMsgSize: mib, MaxConsumers: 200, Duplicates: 2 * time.Minute,
	},
	plan.KindOrdered: {
		MaxAge: day, MaxBytes: 1024 * mib, MaxMsgs: 5_000_000, MaxMsgsPerSubject: 500_000,
		MaxMsgSize: mib, MaxConsumers: 100, Duplicates: 2 * time.Minute,
	},
	plan.KindSchedule: {Retention: natsjs.WorkQueuePolicy, MaxMsgSize: mib, MaxConsumers: 100, Duplicates: 2 * time.Minute},
	plan.KindDLQ: {
		Discard: natsjs.DiscardNew, MaxAge: 30 * day,
		MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxMsgSize: mib, MaxConsumers: 100, Duplicates: 2 * time.Minute,
	},
	plan.KindRegistry: {Discard: natsjs.DiscardNew, MaxAge: 30 * time.Second, MaxMsgsPerSubject: 1, Duplicates: 30 * time.Second},
	plan.KindInbox:    {Discard: natsjs.DiscardNew, MaxAge: 30 * day, MaxBytes: 256 * mib, MaxMsgsPerSubject: 1, Duplicates: 2 * time.Minute},
	plan.KindCapture:  {MaxAge: 7 * day, Duplicates: 2 * time.Minute},
	plan.KindCases:    {MaxBytes: 256 * mib, MaxMsgsPerSubject: 1, Duplicates: 2 * time.Minute},
	plan.KindAudit:    {Discard: natsjs.DiscardNew, MaxBytes: 256 * mib, Duplicates: 2 * time.Minute},
}

// formerAckWaits is the same for the consumers whose default ack_wait has changed.
var formerAckWaits = map[plan.Kind]time.Duration{plan.KindCommand: 5 * time.Minute}

var (
	// movedFields are those that a move sets to the present defaults.
	movedFields = []string{
		"discard", "discard_new_per_subject", "max_age", "max_bytes", "max_msgs", "max_msgs_per_subject", "max_consumers", "num_replicas",
	}
	// formerFields must all be as they were, and unstated, for a stream to be moved.
	formerFields = slices.Concat(movedFields, []string{"retention", "storage", "max_msg_size", "duplicate_window", "compression"})
)

// withPresentDefaults returns the config of a stream that exists, with the present
// defaults in the place of former ones. It never sets a limit that would delete what
// the stream holds.
func (s Stream) withPresentDefaults(found plan.FoundStream) natsjs.StreamConfig {
	live := found.Config
	next := live
	switch {
	case WasRewrittenByNest(s.Stream, live):
		next = s.withLimitsPutBack(live)
	case s.hasFormerDefaults(live):
		natsconfig.Copy(&next, s.Config, movedFields...)
		next.MaxAge = natsconfig.Looser(live.MaxAge, next.MaxAge)
		if next.MaxBytes > 0 && found.State.Bytes > uint64(next.MaxBytes) {
			next.MaxBytes = live.MaxBytes
		}
		if live.AllowMsgSchedules {
			next = withoutSizeLimits(next)
		}
		NoteShortfall(&next, s.Shortfall)
	}
	if s.isCrowdedOut(found) {
		next.MaxConsumers = max(next.MaxConsumers, s.Config.MaxConsumers)
	}
	return next
}

// hasFormerDefaults reports whether Auto is to move the stream to the present defaults.
func (s Stream) hasFormerDefaults(live natsjs.StreamConfig) bool {
	former, known := formerStreams[s.Kind]
	isStated := slices.ContainsFunc(formerFields, s.States)
	if !known || isStated || s.EssentialsOnly || live.Mirror != nil || len(live.Sources) > 0 {
		return false
	}
	former.Replicas = 1
	if live.AllowMsgSchedules {
		former = withoutSizeLimits(former)
	}
	// A stream with a shortfall got its one replica from a later release, for want of room.
	return agree(live, former, formerFields) && live.Metadata[shortfallKey] == ""
}

// agree reports whether the named fields are the same in both configs.
func agree(a, b natsjs.StreamConfig, names []string) bool {
	return !slices.ContainsFunc(natsconfig.Differing(a, b), func(name string) bool { return slices.Contains(names, name) })
}

// withoutSizeLimits is for a stream with schedules. The server insists on discard: old
// there, under which a limit would evict.
func withoutSizeLimits(c natsjs.StreamConfig) natsjs.StreamConfig {
	c.Discard, c.DiscardNewPerSubject = natsjs.DiscardOld, false
	c.MaxBytes, c.MaxMsgs, c.MaxMsgsPerSubject = -1, -1, -1
	return c
}

// formerMaxConsumers is the limit that the first release gave such a stream, or 0.
func (s Stream) formerMaxConsumers() int { return formerStreams[s.Kind].MaxConsumers }

// isCrowdedOut reports whether the former default of max_consumers leaves no
// room on the stream for one more service or replica.
func (s Stream) isCrowdedOut(found plan.FoundStream) bool {
	limit := found.Config.MaxConsumers
	return limit > 0 && limit == s.formerMaxConsumers() && found.State.Consumers >= limit && !s.States("max_consumers")
}

// hasFormerAckWait reports whether a consumer that nobody has tuned still has the
// ack_wait that the first release gave it.
func hasFormerAckWait(sub plan.Subscription, live natsjs.ConsumerConfig) bool {
	former, known := formerAckWaits[sub.Kind]
	states := func(name string) bool { return slices.Contains(sub.Consumer.Stated, name) }
	isStated := states("ack_wait") || states("max_deliver") || states("max_ack_pending")
	untouched := live.AckWait == former && live.MaxDeliver == 1 && live.MaxAckPending == sub.Consumer.Config.MaxAckPending
	return known && untouched && !isStated
}
