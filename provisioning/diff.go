package provisioning

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// Diff returns what [Apply] would do: one change for each stream, followed by
// one for its consumer if it has one. An absent Manual entity is Bound, with
// the config that would fit.
func Diff(c Connection, snapshot Snapshot) []Change {
	var changes []Change
	room := newLedger(snapshot.Account)
	for _, s := range fit(c, snapshot) {
		change := diffStream(s, snapshot)
		change.Exceeds = room.conflicts(change, snapshot)
		change.Deletes = deletions(change, snapshot.Streams[s.Name()])
		room.enter(change, snapshot)
		own := []Change{change}
		if s.Consumer != nil {
			var live *natsjs.ConsumerConfig
			if found, ok := snapshot.Consumer(s.Name(), s.Consumer.Name()); ok {
				live = &found.Config
			}
			own = append(own, diffConsumer(c, s, change.Stream, live, snapshot.Account))
			own[1].Exceeds = consumerConflicts(own[1], snapshot)
			if own[1].Action == Created {
				own[0].Exceeds = append(own[0].Exceeds, crowding(change.Stream, snapshot)...)
			}
		}
		planMigration(c, s, snapshot, own)
		changes = append(changes, own...)
	}
	return changes
}

func diffStream(s Stream, snapshot Snapshot) Change {
	found, exists := snapshot.Streams[s.Name()]
	var change Change
	switch {
	case !exists:
		change = Change{Kind: s.Kind, Action: actionOnAbsent(s.Management), Stream: s.Config}
		noteShortfall(&change.Stream, s)
	case s.Management == Manual:
		change = Change{Kind: s.Kind, Action: Bound, Stream: found.Config, Drift: compare(found.Config, withStated(found.Config, s))}
	default:
		change = updateStream(s, found, natsconfig.Version(snapshot.ServerMinor))
	}
	isFew := change.Stream.Replicas < DefaultReplicas && !s.states("num_replicas")
	if isFew && s.Management == Auto && snapshot.Topology == Cluster {
		change.Shortfall = cmp.Or(change.Stream.Metadata[shortfallKey], "it was created so")
	}
	return change
}

func withStated(c natsjs.StreamConfig, s Stream) natsjs.StreamConfig {
	next := c
	natsconfig.Copy(&next, s.Config, s.toWrite(s.Stated)...)
	next.Metadata = statedMetadata(c.Metadata, s.Config.Metadata, s.toWrite(s.Stated))
	return next
}

// updateStream works out the change to an Auto stream that exists.
func updateStream(s Stream, found FoundStream, version natsconfig.Version) Change {
	live, base := &found.Config, found.Config
	if hasFormerDefaults(s, *live) {
		base = moved(s, found)
		noteShortfall(&base, s)
	}
	if isCrowdedOut(s, found) {
		base.MaxConsumers = max(base.MaxConsumers, s.Config.MaxConsumers)
	}
	stated := withStated(base, s)
	change := Change{Kind: s.Kind, Stream: stated}
	if isShared(s, *live) {
		change.Stream = mostGenerous(base, stated)
		if stated.Discard == natsjs.DiscardNew && !live.AllowMsgSchedules {
			change.Stream.Discard = natsjs.DiscardNew // refusing a publisher takes nothing from anybody
		}
		if version.Below(12) {
			change.Stream.MaxConsumers = live.MaxConsumers
		}
		change.Drift = compare(change.Stream, stated)
	}
	next := &change.Stream
	addSubjects(next, s)
	if s.Scheduling && !live.AllowMsgSchedules {
		next.AllowMsgSchedules = true
		// Schedules need discard: old, under which a size limit would evict.
		natsconfig.Copy(next, s.Config, "discard", "discard_new_per_subject", "allow_rollup_hdrs", "deny_purge",
			"max_bytes", "max_msgs", "max_msgs_per_subject")
	}
	next.AllowMsgTTL = next.AllowMsgTTL || s.Scheduling && s.Config.AllowMsgTTL
	// Without this a new per-subject limit would evict, and dropping one would be refused.
	if (next.Discard != live.Discard || max(next.MaxMsgsPerSubject, 0) != max(live.MaxMsgsPerSubject, 0)) &&
		!s.states("discard_new_per_subject") {
		refuses := live.DiscardNewPerSubject || !s.Kind.KeepsLatest()
		next.DiscardNewPerSubject = refuses && next.Discard == natsjs.DiscardNew && next.MaxMsgsPerSubject > 0
	}
	if s.Scheduling && next.MaxAge > 0 && next.AllowMsgTTL && !s.states("subject_delete_marker_ttl") {
		next.SubjectDeleteMarkerTTL = max(next.SubjectDeleteMarkerTTL, time.Second) // or a restart expires holders
	}
	if next.MaxAge > 0 && !s.states("duplicate_window") {
		next.Duplicates = min(next.Duplicates, next.MaxAge)
	}
	markKeep(next, s, *live)
	if next.Replicas > live.Replicas && next.Replicas >= DefaultReplicas {
		setMetadata(next, shortfallKey, "")
	}
	// The stamp alone is no reason to write to a stream that we did not create.
	if owner := s.Config.Metadata[wire.Owner]; owner != "" && !isShared(s, *live) && len(natsconfig.Differing(*live, *next)) > 0 {
		setMetadata(next, wire.Owner, owner)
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
	return s.Kind == KindBroadcast || s.Kind == KindRegistry || s.Kind == KindInbox || owner != "" && owner != service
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

func diffConsumer(c Connection, s Stream, stream natsjs.StreamConfig, live *natsjs.ConsumerConfig, account *natsjs.AccountInfo) Change {
	wanted, stated := s.Consumer.Config, s.Consumer.Stated
	if slices.Contains(stated, "max_deliver") {
		wanted.MaxDeliver = s.Consumer.Attempts
	}
	// Only a workqueue can be swept for messages that the server has given up on.
	if stream.Retention != natsjs.WorkQueuePolicy && (s.Consumer.Management == Auto || live == nil || live.MaxDeliver <= 0) {
		wanted.MaxDeliver = -1
	}
	if !slices.Contains(stated, "max_ack_pending") {
		wanted.MaxAckPending = within(wanted.MaxAckPending, consumerLimits(stream, account).MaxAckPending)
	}
	change := Change{Kind: s.Kind, Stream: stream, Consumer: &wanted}
	if live == nil {
		change.Action = actionOnAbsent(s.Consumer.Management)
		return change
	}

	next := *live
	natsconfig.Copy(&next, wanted, s.toWrite(stated)...)
	next.Metadata = statedMetadata(live.Metadata, wanted.Metadata, s.toWrite(stated))
	if len(live.BackOff) > 0 {
		next.AckWait = live.AckWait // the server would put its first step back
	}
	if s.Consumer.Management == Manual {
		change.Action, change.Consumer, change.Drift = Bound, live, compare(*live, next)
		return change
	}
	if hasFormerAckWait(s, *live) {
		next.AckWait = wanted.AckWait
	}
	if next.MaxDeliver > 0 && !s.essentialsOnly {
		next.MaxDeliver = max(next.MaxDeliver, s.Consumer.MinAttempts)
	}
	migrate.KeepStart(&next, *live, wanted)
	if c.AllowDestructiveMigration {
		refit(&next, wanted)
	}
	filters := natsconfig.Filters(wanted)
	if !c.PruneFilters {
		filters = widen(natsconfig.Filters(*live), s.Handled, filters)
	}
	if !slices.Equal(subject.Minimize(filters), subject.Minimize(natsconfig.Filters(*live))) {
		refilter(&next, filters)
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
	merged, own := natsconfig.WithoutServerKeys(live), maps.Clone(wanted)
	delete(own, wire.Owner)
	delete(own, wire.Keep)
	maps.Copy(merged, own)
	return merged
}

// setMetadata removes the key if value is empty. It leaves the old map as it is.
func setMetadata(c *natsjs.StreamConfig, key, value string) {
	if c.Metadata[key] == value {
		return
	}
	c.Metadata = natsconfig.WithoutServerKeys(c.Metadata)
	c.Metadata[key] = value
	if value == "" {
		delete(c.Metadata, key)
	}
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
