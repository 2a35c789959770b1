package diff

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Change works out the change to the stream itself.
func (s Stream) Change(snapshot plan.Snapshot) plan.Change {
	found, exists := snapshot.Streams[s.Name()]
	var change plan.Change
	switch {
	case !exists:
		change = plan.Change{Action: actionOnAbsent(s.Management), Stream: s.Config}
		NoteShortfall(&change.Stream, s.Shortfall)
	case s.Management == plan.Manual:
		change = plan.Change{Action: plan.Bound, Stream: found.Config, Drift: Fields(found.Config, s.withStated(found.Config))}
	default:
		change = s.update(found, natsconfig.Version(snapshot.ServerMinor))
	}
	change.Kind, change.ConfigKey = s.Kind, s.ConfigKey
	isFew := change.Stream.Replicas < plan.DefaultReplicas && !s.States("num_replicas")
	if isFew && s.Management == plan.Auto && snapshot.Topology == plan.Cluster {
		change.Shortfall = cmp.Or(change.Stream.Metadata[shortfallKey], "it was created with that number")
	}
	return change
}

// withStated returns c with the fields that the service's config states.
func (s Stream) withStated(c natsjs.StreamConfig) natsjs.StreamConfig {
	stated := s.toWrite(s.Stated)
	next := c
	natsconfig.Copy(&next, s.Config, stated...)
	next.Metadata = statedMetadata(c.Metadata, s.Config.Metadata, stated)
	return next
}

// update works out the change to an Auto stream that exists.
func (s Stream) update(found plan.FoundStream, version natsconfig.Version) plan.Change {
	live := found.Config
	base := s.withPresentDefaults(found)
	stated := s.withStated(base)
	next := stated
	var drift plan.Fields
	if s.isShared(live) {
		next = natsconfig.MostGenerous(base, stated)
		if stated.Discard == natsjs.DiscardNew && !live.AllowMsgSchedules {
			next.Discard = natsjs.DiscardNew // refusing a publisher takes nothing from anybody
		}
		if version.Below(12) {
			next.MaxConsumers = live.MaxConsumers
		}
		drift = Fields(next, stated)
	}
	s.addSubjects(&next)
	s.allowSchedules(&next, live)
	s.adjustDependents(&next, live)
	s.markKeep(&next, live)
	if next.Replicas > live.Replicas && next.Replicas >= plan.DefaultReplicas {
		setMetadata(&next, shortfallKey, "")
	}
	// The owner's stamp alone is no reason to write to a stream that we did not create.
	owner := s.Config.Metadata[wire.Owner]
	if owner != "" && !s.isShared(live) && len(natsconfig.Differing(live, next)) > 0 {
		setMetadata(&next, wire.Owner, owner)
	}

	fields := Fields(live, next)
	for i, f := range fields {
		fields[i].Immutable = f.Immutable || f.Name == "max_consumers" && version.Below(12)
	}
	return plan.Change{Action: actionOn(fields), Stream: next, Fields: fields, Drift: drift}
}

// isShared reports whether other services have a say in the stream, by the plan or
// because it bears another service's stamp.
func (s Stream) isShared(live natsjs.StreamConfig) bool {
	service, _, _ := strings.Cut(s.Config.Metadata[wire.Owner], ":")
	owner, _, _ := strings.Cut(live.Metadata[wire.Owner], ":")
	return s.Shared || owner != "" && owner != service
}

func (s Stream) addSubjects(next *natsjs.StreamConfig) {
	if next.Mirror != nil || len(next.Sources) > 0 || next.SubjectTransform != nil {
		return // somebody designed this; the binder says whether it fits
	}
	next.Subjects = widen(next.Subjects, slices.Concat(s.Handled, s.Sent, s.Holders), s.Config.Subjects)
}

// widen adds to have those of the offered patterns that it takes to cover needed.
func widen(have, needed, offered []string) []string {
	missing := subject.SetOf(have...).Uncovered(needed)
	if len(missing) == 0 {
		return have
	}
	wider := slices.Clone(have)
	for _, pattern := range offered {
		if subject.AnyOverlap(missing, pattern) {
			wider = append(wider, pattern)
		}
	}
	return subject.Minimize(wider)
}

// allowSchedules turns on what the service's schedules need, if it has any.
func (s Stream) allowSchedules(next *natsjs.StreamConfig, live natsjs.StreamConfig) {
	if !s.Scheduling() {
		return
	}
	if !live.AllowMsgSchedules {
		next.AllowMsgSchedules = true
		// Schedules need discard: old, under which a size limit would evict.
		natsconfig.Copy(next, s.Config, "discard", "discard_new_per_subject", "allow_rollup_hdrs", "deny_purge",
			"max_bytes", "max_msgs", "max_msgs_per_subject")
	}
	next.AllowMsgTTL = next.AllowMsgTTL || s.Config.AllowMsgTTL
	// Without delete markers, a server restart applies max_age to the schedules too.
	if next.MaxAge > 0 && next.AllowMsgTTL && !s.States("subject_delete_marker_ttl") {
		next.SubjectDeleteMarkerTTL = max(next.SubjectDeleteMarkerTTL, time.Second)
	}
}

// adjustDependents sets the unstated fields whose right value depends on others.
func (s Stream) adjustDependents(next *natsjs.StreamConfig, live natsjs.StreamConfig) {
	// Left as it was, discard_new_per_subject would let a new limit for each subject
	// evict, and would make the server refuse the removal of such a limit.
	limitChanges := next.Discard != live.Discard || max(next.MaxMsgsPerSubject, 0) != max(live.MaxMsgsPerSubject, 0)
	if limitChanges && !s.States("discard_new_per_subject") {
		refuses := live.DiscardNewPerSubject || !s.KeepsLatest()
		next.DiscardNewPerSubject = refuses && next.Discard == natsjs.DiscardNew && next.MaxMsgsPerSubject > 0
	}
	if next.MaxAge > 0 && !s.States("duplicate_window") {
		next.Duplicates = min(next.Duplicates, next.MaxAge)
	}
}

// statedMetadata adds the stated keys to live. It keeps the keys of others, and
// leaves jetbind's own marks alone.
func statedMetadata(live, wanted map[string]string, stated []string) map[string]string {
	if !slices.Contains(stated, "metadata") {
		return live
	}
	own := maps.Clone(wanted)
	delete(own, wire.Owner)
	delete(own, wire.Keep)
	merged := natsconfig.WithoutServerKeys(live)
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
