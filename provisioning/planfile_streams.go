package provisioning

import (
	"maps"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// StreamConfigs returns the streams for someone else to create: each once, and
// without the marks that Auto puts on its own. A Manual stream that several kinds share gets all
// their subjects and features, and the looser limit wherever none is stated.
func (c Connection) StreamConfigs() []natsjs.StreamConfig {
	var names []string
	sharers := map[string][]Stream{}
	for _, s := range c.Streams {
		if sharers[s.Name()] == nil {
			names = append(names, s.Name())
		}
		sharers[s.Name()] = append(sharers[s.Name()], s)
	}
	configs := make([]natsjs.StreamConfig, len(names))
	for i, name := range names {
		configs[i] = sharers[name][0].Config
		if len(sharers[name]) > 1 {
			configs[i] = mergeKinds(sharers[name])
		}
		configs[i].Metadata = maps.Clone(configs[i].Metadata)
		delete(configs[i].Metadata, wire.Owner)
		delete(configs[i].Metadata, wire.Keep)
	}
	return configs
}

func mergeKinds(sharers []Stream) natsjs.StreamConfig {
	merged := sharers[0].Config
	var subjects, stated []string
	metadata := map[string]string{}
	for _, s := range sharers {
		subjects, stated = append(subjects, s.Config.Subjects...), append(stated, s.Stated...)
		maps.Copy(metadata, s.Config.Metadata)
		merged = mostGenerous(merged, s.Config)
		merged.MaxConsumers = max(merged.MaxConsumers, s.Config.MaxConsumers)
		merged.Duplicates = max(merged.Duplicates, s.Config.Duplicates)
		merged.SubjectDeleteMarkerTTL = max(merged.SubjectDeleteMarkerTTL, s.Config.SubjectDeleteMarkerTTL)
		if s.Config.Retention == natsjs.LimitsPolicy { // its readers remove nothing
			merged.Retention = natsjs.LimitsPolicy
		}
		if s.Config.AllowMsgSchedules {
			merged.AllowMsgSchedules, merged.AllowRollup, merged.Discard = true, true, natsjs.DiscardOld
		}
	}
	for _, s := range sharers {
		natsconfig.Copy(&merged, s.Config, s.Stated...)
	}
	merged.Subjects, merged.Metadata = subject.Minimize(subjects), metadata
	if !slices.Contains(stated, "discard_new_per_subject") {
		merged.DiscardNewPerSubject = merged.Discard == natsjs.DiscardNew && merged.MaxMsgsPerSubject > 0
	}
	if merged.MaxAge > 0 {
		merged.Duplicates = min(merged.Duplicates, merged.MaxAge)
	}
	return merged
}
