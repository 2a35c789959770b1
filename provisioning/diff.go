package provisioning

import (
	"maps"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/fields"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// Diff returns what [Apply] would do: one change for each stream, followed by
// one for its consumer if it has one. An absent Manual entity is Bound, with
// the config that would fit.
func Diff(c Connection, snapshot Snapshot) []Change {
	var changes []Change
	for _, s := range c.Streams {
		var stream *natsjs.StreamConfig
		if found, ok := snapshot.Streams[s.Name()]; ok {
			stream = &found.Config
		}
		first, change := len(changes), diffStream(s, stream, link.Version(snapshot.ServerMinor))
		changes = append(changes, change)
		if s.Consumer != nil {
			var consumer *natsjs.ConsumerConfig
			if found, ok := snapshot.Consumer(s.Name(), s.Consumer.Name()); ok {
				consumer = &found.Config
			}
			changes = append(changes, diffConsumer(c, s, change.Stream, consumer))
		}
		planMigration(c, s, snapshot, changes[first:])
	}
	return changes
}

func diffStream(s Stream, live *natsjs.StreamConfig, version link.Version) Change {
	if live == nil {
		return Change{Kind: s.Kind, Action: actionOnAbsent(s.Management), Stream: s.Config}
	}
	stated := *live
	fields.Copy(&stated, s.Config, s.toWrite(s.Stated)...)
	stated.Metadata = statedMetadata(live.Metadata, s.Config.Metadata, s.toWrite(s.Stated))
	if s.Management == Manual {
		return Change{Kind: s.Kind, Action: Bound, Stream: *live, Drift: compare(*live, stated)}
	}

	change := Change{Kind: s.Kind, Stream: stated}
	if isShared(s, *live) {
		change.Stream = mostGenerous(*live, stated)
		change.Drift = compare(change.Stream, stated)
	}
	next := &change.Stream
	addSubjects(next, s)
	if s.Scheduling && !live.AllowMsgSchedules {
		next.AllowMsgSchedules = true
		// Schedules need discard: old, under which a size limit would evict.
		fields.Copy(next, s.Config, "discard", "discard_new_per_subject", "allow_rollup_hdrs", "deny_purge",
			"max_bytes", "max_msgs", "max_msgs_per_subject")
	}
	next.AllowMsgTTL = next.AllowMsgTTL || s.Scheduling && s.Config.AllowMsgTTL
	// Without this a new per-subject limit would evict, and dropping one would be refused.
	if (next.Discard != live.Discard || max(next.MaxMsgsPerSubject, 0) != max(live.MaxMsgsPerSubject, 0)) &&
		!slices.Contains(s.Stated, "discard_new_per_subject") {
		next.DiscardNewPerSubject = next.Discard == natsjs.DiscardNew && next.MaxMsgsPerSubject > 0
	}
	if s.Scheduling && next.MaxAge > 0 && next.AllowMsgTTL && !slices.Contains(s.Stated, "subject_delete_marker_ttl") {
		next.SubjectDeleteMarkerTTL = max(next.SubjectDeleteMarkerTTL, time.Second) // or a restart expires holders
	}
	if next.MaxAge > 0 && !slices.Contains(s.Stated, "duplicate_window") {
		next.Duplicates = min(next.Duplicates, next.MaxAge)
	}
	markKeep(next, s, *live)
	// The stamp alone is no reason to write to a stream that we did not create.
	if owner := s.Config.Metadata[wire.Owner]; owner != "" && !isShared(s, *live) && len(fields.Differing(*live, *next)) > 0 {
		next.Metadata = fields.WithoutServerKeys(next.Metadata)
		next.Metadata[wire.Owner] = owner
	}
	change.Fields = compare(*live, *next)
	for i, f := range change.Fields {
		change.Fields[i].Immutable = f.Immutable || f.Name == "max_consumers" && version.Below(12)
	}
	change.Action = actionOn(change.Fields)
	return change
}

// isShared reports whether other services have a say in the stream.
func isShared(s Stream, live natsjs.StreamConfig) bool {
	service, _, _ := strings.Cut(s.Config.Metadata[wire.Owner], ":")
	owner, _, _ := strings.Cut(live.Metadata[wire.Owner], ":")
	return s.Kind == KindBroadcast || s.Kind == KindRegistry || owner != "" && owner != service
}

// mostGenerous moves a shared stream's settings in one direction only, so that
// services that disagree settle on one config.
func mostGenerous(live, stated natsjs.StreamConfig) natsjs.StreamConfig {
	live.MaxAge = looser(live.MaxAge, stated.MaxAge)
	live.MaxBytes = looser(live.MaxBytes, stated.MaxBytes)
	live.MaxMsgs = looser(live.MaxMsgs, stated.MaxMsgs)
	live.MaxMsgsPerSubject = looser(live.MaxMsgsPerSubject, stated.MaxMsgsPerSubject)
	live.MaxMsgSize = looser(live.MaxMsgSize, stated.MaxMsgSize)
	live.MaxConsumers = looser(live.MaxConsumers, stated.MaxConsumers)
	live.Replicas = max(live.Replicas, stated.Replicas)
	live.AllowMsgTTL = live.AllowMsgTTL || stated.AllowMsgTTL
	live.AllowAtomicPublish = live.AllowAtomicPublish || stated.AllowAtomicPublish
	return live
}

func looser[T ~int | ~int32 | ~int64](a, b T) T {
	if a > 0 && (b <= 0 || b > a) {
		return b
	}
	return a
}

func addSubjects(stream *natsjs.StreamConfig, s Stream) {
	if stream.Mirror != nil || len(stream.Sources) > 0 || stream.SubjectTransform != nil {
		return // somebody designed this; the binder says whether it fits
	}
	needed := slices.Concat(s.Handled, s.Sent)
	if s.Scheduling {
		needed = append(needed, s.Holders)
	}
	stream.Subjects = widen(stream.Subjects, needed, s.Config.Subjects)
}

// widen adds to have those of the offered patterns that needed calls for.
func widen(have, needed, offered []string) []string {
	missing := subject.SetOf(have...).Uncovered(needed)
	if len(missing) == 0 {
		return have
	}
	wider := slices.Clone(have)
	for _, pattern := range offered {
		if _, _, ok := subject.FirstOverlap([]string{pattern}, missing); ok {
			wider = append(wider, pattern)
		}
	}
	return subject.Minimize(wider)
}

func diffConsumer(c Connection, s Stream, stream natsjs.StreamConfig, live *natsjs.ConsumerConfig) Change {
	wanted, stated := s.Consumer.Config, s.Consumer.Stated
	if slices.Contains(stated, "max_deliver") {
		wanted.MaxDeliver = s.Consumer.Attempts
	}
	// Only a workqueue can be swept for messages that the server has given up on.
	if stream.Retention != natsjs.WorkQueuePolicy && (s.Consumer.Management == Auto || live == nil || live.MaxDeliver <= 0) {
		wanted.MaxDeliver = -1
	}
	if limit := stream.ConsumerLimits.MaxAckPending; limit > 0 && !slices.Contains(stated, "max_ack_pending") {
		wanted.MaxAckPending = min(wanted.MaxAckPending, limit)
	}
	change := Change{Kind: s.Kind, Stream: stream, Consumer: &wanted}
	if live == nil {
		change.Action = actionOnAbsent(s.Consumer.Management)
		return change
	}

	next := *live
	fields.Copy(&next, wanted, s.toWrite(stated)...)
	next.Metadata = statedMetadata(live.Metadata, wanted.Metadata, s.toWrite(stated))
	if len(live.BackOff) > 0 {
		next.AckWait = live.AckWait // the server would put its first step back
	}
	if s.Consumer.Management == Manual {
		change.Action, change.Consumer, change.Drift = Bound, live, compare(*live, next)
		return change
	}
	if next.MaxDeliver > 0 && !s.essentialsOnly {
		next.MaxDeliver = max(next.MaxDeliver, s.Consumer.MinAttempts)
	}
	migrate.KeepStart(&next, *live, wanted)
	if c.AllowDestructiveMigration {
		refit(&next, wanted)
	}
	filters := link.Filters(wanted)
	if !c.PruneFilters {
		filters = widen(link.Filters(*live), s.Handled, filters)
	}
	if !slices.Equal(subject.Minimize(filters), subject.Minimize(link.Filters(*live))) {
		link.SetFilters(&next, filters)
	}
	change.Consumer, change.Fields = &next, compare(*live, next)
	change.Action = actionOn(change.Fields)
	return change
}

// statedMetadata keeps the keys of others, and leaves our own marks alone.
func statedMetadata(live, wanted map[string]string, stated []string) map[string]string {
	if !slices.Contains(stated, "metadata") {
		return live
	}
	merged, own := fields.WithoutServerKeys(live), maps.Clone(wanted)
	delete(own, wire.Owner)
	delete(own, wire.Keep)
	maps.Copy(merged, own)
	return merged
}

func actionOnAbsent(mode ManagementMode) Action {
	if mode == Manual {
		return Bound
	}
	return Created
}

func actionOn(changed []Field) Action {
	if len(changed) == 0 {
		return Unchanged
	}
	return Updated
}
