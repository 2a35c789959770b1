package planner

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// keepForever stands for a stated max_age of 0. It has to be a duration, because on a
// shared stream the services' values are compared, and the longest wins.
const keepForever = 100 * 365 * day

// stream is a stream as the config describes it, whichever subscriptions read it.
type stream struct {
	kind       *kind
	service    string
	connection string
	management plan.ManagementMode
	// key names its block in the config.
	key         string
	defaultName string
	// foreign says that the service only reads the stream, and must not write to it.
	foreign bool
	// prefix and holderPrefix are as in [Destination].
	prefix       string
	holderPrefix string
	stated       stated
	// given has the stated fields, and zero in the others.
	given natsjs.StreamConfig
	// keep is nil unless the config sets it.
	keep *time.Duration
	// replayed says that each start of the service reads the stream's history again.
	replayed bool
}

func newStream(k *kind, b block, service, connection string) *stream {
	s := &stream{
		kind: k, service: service, connection: connection, management: b.Management.Stream,
		prefix: k.prefix(service, b.SubjectPrefix), holderPrefix: k.holderPrefix(service, b.SubjectPrefix),
		key: k.key, defaultName: k.streamName(service), stated: statedIn(b.Stream), keep: b.Keep,
	}
	s.stated.writeTo(&s.given)

	var reader natsjs.ConsumerConfig
	statedIn(b.Consumer).writeTo(&reader)
	s.replayed = k.perReplica && reader.DeliverPolicy != natsjs.DeliverNewPolicy && reader.DeliverPolicy != natsjs.DeliverLastPolicy
	return s
}

func (s *stream) name() string { return cmp.Or(s.given.Name, s.defaultName) }

// isCreated reports whether the service provisions the stream.
func (s *stream) isCreated() bool { return s.management == plan.Auto && !s.foreign }

// holdsSchedules reports whether the service keeps schedules in the stream.
func (s *stream) holdsSchedules() bool {
	return s.kind.ticks || s.holderPrefix != "" && s.given.AllowMsgSchedules
}

// isShaped reports whether the config says how the stream should be. A name alone does
// not: a publisher needs that without having a say in the stream.
func (s *stream) isShaped() bool { return s.keep != nil || len(s.stated.settings()) > 0 }

func (s *stream) plan() plan.Stream {
	config := s.defaults()
	s.stated.writeTo(&config)
	s.normalize(&config)
	if s.management == plan.Auto && !s.kind.shared {
		config.Metadata = withEntry(config.Metadata, wire.Owner, s.service+":"+s.connection)
	}
	isTrimmed := s.kind.role == plan.Log && !s.replayed && !s.foreign && config.Retention == natsjs.LimitsPolicy
	if isTrimmed {
		config.Metadata = withEntry(config.Metadata, wire.Keep, s.keepHandled().String())
	}
	planned := plan.Stream{
		Kind: s.kind.name, Role: s.kind.role, ConfigKey: s.key + ".stream", Management: s.management, Shared: s.kind.shared,
		Config: config, Stated: s.stated.settings(), KeepStated: isTrimmed && s.keep != nil,
	}
	if s.foreign {
		planned.Foreign, planned.Awaited, planned.Management = true, s.management == plan.Auto, plan.Manual
	} else if s.holdsSchedules() {
		planned.Holders = []string{s.holderPrefix + ">"}
	}
	return planned
}

// defaults returns the stream as it is where the config states nothing.
func (s *stream) defaults() natsjs.StreamConfig {
	config := s.kind.defaults
	config.Name = s.name()
	config.Subjects = []string{s.prefix + ">"}
	config.Duplicates = cmp.Or(config.Duplicates, 2*time.Minute)
	config.Discard = natsjs.DiscardNew
	config.MaxMsgSize = cmp.Or(config.MaxMsgSize, mib)
	config.AllowDirect = true
	label := s.kind.token
	if s.kind.role == plan.DeadLetters {
		label = strings.ToUpper(label)
		config.Subjects = []string{config.Name}
	}
	owner := s.service
	if s.kind.named {
		owner = s.prefix + ">" // All its publishers must agree on the description.
	}
	config.Description = cmp.Or(config.Description, fmt.Sprintf("JetStream %s stream for %s", label, owner))
	if s.holdsSchedules() {
		config.Subjects = subject.Minimize(append(config.Subjects, s.holderPrefix+">"))
		config.AllowMsgSchedules = true
		config.AllowMsgTTL = true
		config.AllowRollup = true
		// The server allows schedules only with discard: old. A limit would then delete
		// unhandled messages to make room, so there is none.
		config.Discard = natsjs.DiscardOld
		config.MaxBytes = -1
		config.MaxMsgs = -1
	}
	return config
}

// normalize settles the fields that depend on others. The server would adjust some of
// them itself, but Terraform and NACK ask it to refuse such a config instead.
func (s *stream) normalize(c *natsjs.StreamConfig) {
	natsconfig.FillLimits(c)
	if c.MaxAge > 0 && !s.stated.has("duplicate_window") {
		c.Duplicates = min(c.Duplicates, c.MaxAge)
	}
	// Without delete markers, a server that restarts applies max_age to the holders of
	// schedules, whatever their own TTL.
	if s.holdsSchedules() && c.MaxAge > 0 && c.AllowMsgTTL && !s.stated.has("subject_delete_marker_ttl") {
		c.SubjectDeleteMarkerTTL = time.Second
	}
	if c.SubjectDeleteMarkerTTL > 0 {
		c.AllowMsgTTL = c.AllowMsgTTL || !s.stated.has("allow_msg_ttl")
		c.AllowRollup = c.AllowRollup || !s.stated.has("allow_rollup_hdrs")
	}
	// On a log, a limit for each subject means "keep the latest". Elsewhere the oldest
	// message is still needed, so the limit must refuse the publisher.
	if !s.stated.has("discard_new_per_subject") {
		c.DiscardNewPerSubject = c.Discard == natsjs.DiscardNew && c.MaxMsgsPerSubject > 0 && s.kind.role != plan.Log
	}
}

// keepHandled is how long a log keeps a message that has been handled.
func (s *stream) keepHandled() time.Duration {
	switch {
	case s.keep != nil:
		return *s.keep
	case s.stated.has("max_age"):
		return cmp.Or(s.given.MaxAge, keepForever)
	}
	return s.kind.keep
}

// withEntry returns a copy of metadata, which may be nil, with one more entry.
func withEntry(metadata map[string]string, key, value string) map[string]string {
	copied := map[string]string{}
	maps.Copy(copied, metadata)
	copied[key] = value
	return copied
}
