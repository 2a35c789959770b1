package plan

import (
	"maps"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
)

// Merge describes a stream that suits several users, given at least one description
// of it. The result has the first one's labels, role and management. It has the
// subjects, features and stated fields of them all, and the looser limit wherever
// none is stated.
func Merge(sharers ...Stream) Stream {
	merged := sharers[0]
	if len(sharers) == 1 {
		return merged
	}
	for _, s := range sharers[1:] {
		merged.Shared = merged.Shared || s.Shared
		merged.Foreign = merged.Foreign && s.Foreign
		merged.Awaited = merged.Awaited && s.Awaited
		merged.KeepStated = merged.KeepStated || s.KeepStated
		merged.Retention = max(merged.Retention, s.Retention)
		merged.Stated = union(merged.Stated, s.Stated)
		merged.Holders = union(merged.Holders, s.Holders)
		merged.OtherRoles = union(merged.OtherRoles, s.OtherRoles, []Role{s.Role})
	}
	merged.OtherRoles = slices.DeleteFunc(merged.OtherRoles, func(role Role) bool { return role == merged.Role })
	if len(merged.OtherRoles) == 0 {
		merged.OtherRoles = nil
	}

	config := &merged.Config
	*config = mergeDefaults(sharers)
	var subjects []string
	metadata := map[string]string{}
	for _, s := range sharers {
		natsconfig.Copy(config, s.Config, s.Stated...)
		subjects = append(subjects, s.Config.Subjects...)
		maps.Copy(metadata, s.Config.Metadata)
	}
	config.Subjects = subject.Minimize(subjects)
	if len(metadata) > 0 {
		config.Metadata = metadata
	}
	allKeepLatest := !slices.ContainsFunc(sharers, func(s Stream) bool { return !s.KeepsLatest() })
	if !merged.States("discard_new_per_subject") {
		config.DiscardNewPerSubject = config.Discard == natsjs.DiscardNew && config.MaxMsgsPerSubject > 0 && !allKeepLatest
	}
	if config.MaxAge > 0 {
		config.Duplicates = min(config.Duplicates, config.MaxAge)
	}
	return merged
}

// mergeDefaults picks, field by field, the value under which no sharer loses anything.
func mergeDefaults(sharers []Stream) natsjs.StreamConfig {
	merged := sharers[0].Config
	for _, s := range sharers {
		merged = natsconfig.MostGenerous(merged, s.Config)
		merged.MaxConsumers = max(merged.MaxConsumers, s.Config.MaxConsumers)
		merged.Duplicates = max(merged.Duplicates, s.Config.Duplicates)
		merged.SubjectDeleteMarkerTTL = max(merged.SubjectDeleteMarkerTTL, s.Config.SubjectDeleteMarkerTTL)
		if s.Config.Retention == natsjs.LimitsPolicy { // under which no reader removes what another needs
			merged.Retention = natsjs.LimitsPolicy
		}
		if s.Config.AllowMsgSchedules {
			merged.AllowMsgSchedules, merged.AllowRollup, merged.Discard = true, true, natsjs.DiscardOld
		}
	}
	return merged
}

// union returns the items of all the lists, sorted and each once.
func union[T ~string](lists ...[]T) []T {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
