package jetstream

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

const maxConcurrency = 100_000

// prefix is what a service's subjects of this kind start with, dot included.
func (k *kind) prefix(service, custom string) string {
	if custom != "" {
		return strings.TrimSuffix(custom, ".") + "."
	}
	if k.shared {
		return k.token + "."
	}
	return wire.Identity(service) + "." + k.token + "."
}

// holderPrefix is the same for the subjects that hold its schedules.
func (k *kind) holderPrefix(service, custom string) string {
	if custom != "" || k.shared {
		return k.prefix(service, custom) + k.holders + "."
	}
	return wire.Identity(service) + "." + k.holders + "."
}

// plan resolves the kind's stream and consumer for the handled patterns.
func (k *kind) plan(c *connectionSettings, service string, patterns []string) provisioning.Stream {
	config := k.config(c)
	prefix := k.prefix(service, config.SubjectPrefix)
	s := provisioning.Stream{
		Kind:       k.name,
		Management: cmp.Or(config.Management.Stream, c.Provisioning.Management),
		Config:     k.streamDefaults(service),
		Handled:    withPrefix(prefix, patterns),
		Scheduling: k.stream.AllowMsgSchedules || k.holders != "" && isTrue(config.Stream.AllowMsgSchedules),
	}
	s.Config.Subjects = []string{prefix + ">"}
	if k.holders != "" {
		s.Holders = k.holderPrefix(service, config.SubjectPrefix) + ">"
	}
	if s.Scheduling {
		// The server allows schedules only with discard: old, where a limit evicts.
		s.Config.Subjects = subject.Minimize(append(s.Config.Subjects, s.Holders))
		s.Config.AllowMsgSchedules, s.Config.AllowMsgTTL, s.Config.AllowRollup = true, true, true
		s.Config.Discard = natsjs.DiscardOld
		s.Config.MaxBytes, s.Config.MaxMsgs, s.Config.MaxMsgsPerSubject = -1, -1, -1
	}
	s.Stated = state(&s.Config, config.Stream)
	normalize(&s)
	if s.Management == Auto && !k.shared {
		setMetadata(&s.Config, wire.Owner, service+":"+c.name)
	}
	k.planKeep(&s, config)
	if k == dlqKind {
		s.Config.Subjects, s.Sent = []string{s.Name()}, []string{s.Name()}
	}
	if k.consumer != nil {
		s.Consumer = k.planConsumer(c, service, s)
	}
	return s
}

func setMetadata(config *natsjs.StreamConfig, key, value string) {
	config.Metadata = maps.Collect(maps.All(config.Metadata))
	config.Metadata[key] = value
}

func (k *kind) streamDefaults(service string) natsjs.StreamConfig {
	s := k.stream
	s.Name = cmp.Or(s.Name, wire.Identity(service)+"_"+k.token+"-stream")
	s.Description = cmp.Or(s.Description, fmt.Sprintf("JetStream %s stream for %s", strings.Replace(k.token, "dlq", "DLQ", 1), service))
	s.Duplicates = cmp.Or(s.Duplicates, 2*time.Minute)
	s.MaxMsgSize, s.AllowDirect = mib, true
	return s
}

// normalize makes the config what the server would, since Terraform and NACK
// ask it to refuse what it would otherwise adjust.
func normalize(s *provisioning.Stream) {
	c := &s.Config
	c.MaxBytes, c.MaxMsgs, c.MaxMsgsPerSubject = cmp.Or(c.MaxBytes, -1), cmp.Or(c.MaxMsgs, -1), cmp.Or(c.MaxMsgsPerSubject, -1)
	c.MaxMsgSize, c.MaxConsumers = cmp.Or(c.MaxMsgSize, -1), cmp.Or(c.MaxConsumers, -1)
	if c.MaxAge > 0 && !slices.Contains(s.Stated, "duplicate_window") {
		c.Duplicates = min(c.Duplicates, c.MaxAge)
	}
	// Without markers, a restart applies max_age to holders, whatever their TTL.
	if s.Scheduling && c.MaxAge > 0 && c.AllowMsgTTL && !slices.Contains(s.Stated, "subject_delete_marker_ttl") {
		c.SubjectDeleteMarkerTTL = time.Second
	}
	if !slices.Contains(s.Stated, "discard_new_per_subject") {
		c.DiscardNewPerSubject = c.Discard == natsjs.DiscardNew && c.MaxMsgsPerSubject > 0 && !s.Kind.KeepsLatest()
	}
}

func (k *kind) planConsumer(c *connectionSettings, service string, s provisioning.Stream) *provisioning.Consumer {
	config := k.config(c)
	consumer := &provisioning.Consumer{
		Management:   cmp.Or(config.Management.Consumer, c.Provisioning.Management),
		Config:       *k.consumer,
		AckExtension: config.AckExtension.Interval,
	}
	wanted := &consumer.Config
	wanted.Durable = wire.Identity(service) + "_" + k.token + "-consumer"
	wanted.MaxAckPending = max(defaultAckPending, 4*config.Concurrency)
	consumer.Stated = state(wanted, config.Consumer)
	wanted.MaxDeliver = cmp.Or(wanted.MaxDeliver, -1)
	wanted.MaxAckPending = cmp.Or(wanted.MaxAckPending, -1)
	consumer.Attempts = wanted.MaxDeliver
	if s.Config.Retention != natsjs.WorkQueuePolicy {
		wanted.MaxDeliver = -1 // it cannot be swept, so the service does the counting
	}
	filters := []string{k.prefix(service, "") + ">"}
	if config.SubjectPrefix != "" || k.shared {
		filters = subject.Minimize(s.Handled)
	}
	natsconfig.SetFilters(wanted, filters)
	return consumer
}

// state writes what stated sets over config, and returns the fields' names. It
// goes by way of JSON, as the two types have the API's names in common.
func state(config, stated any) []string {
	data, _ := json.Marshal(stated)
	var set map[string]json.RawMessage
	_ = json.Unmarshal(data, &set)
	_ = json.Unmarshal(data, config) // validation has seen to the values
	delete(set, "name")
	delete(set, "durable_name")
	return slices.Sorted(maps.Keys(set))
}

func withPrefix(prefix string, patterns []string) []string {
	var subjects []string
	for _, pattern := range patterns {
		subjects = append(subjects, prefix+pattern)
	}
	slices.Sort(subjects)
	return slices.Compact(subjects)
}

// check refuses what the server would refuse obscurely, or only later.
func (k *kind) check(problems *configfile.Problems, c *connectionSettings, service string) {
	config, key := k.config(c), c.key+k.key+"."
	checkPrefix(problems, key+"subject_prefix", config.SubjectPrefix)
	for _, name := range [][2]string{{"stream.name", config.Stream.Name}, {"consumer.durable_name", config.Consumer.DurableName}} {
		if err := wire.ValidateName(name[1]); name[1] != "" && err != nil {
			problems.Add(key+name[0], "%q is not a valid name: %v", name[1], err)
		}
	}
	k.checkKeep(problems, c)
	s, start := k.plan(c, service, nil).Config, config.Consumer
	for _, rule := range []struct {
		broken    bool
		key, text string
	}{
		{config.Concurrency > maxConcurrency, "concurrency", fmt.Sprint("must be at most ", maxConcurrency)},
		{s.Replicas > 5, "stream.num_replicas", "must be at most 5"},
		{s.MaxAge > 0 && s.MaxAge < 100*time.Millisecond, "stream.max_age", "must be 0 or at least 100ms"},
		{s.MaxAge > 0 && s.Duplicates > s.MaxAge, "stream.duplicate_window", "must not be longer than max_age"},
		{s.AllowMsgSchedules && k.holders == "", "stream.allow_msg_schedules", "this kind of message cannot be scheduled"},
		{k.stream.AllowMsgSchedules && !s.AllowMsgSchedules, "stream.allow_msg_schedules", "is what the schedule stream is for"},
		{k == orderedKind && s.Retention != natsjs.LimitsPolicy, "stream.retention", "must be limits, since every replica reads the whole stream"},
		{k.shared && s.Retention == natsjs.WorkQueuePolicy, "stream.retention", "a workqueue gives each message to one service only"},
		{s.AllowMsgSchedules && s.Discard == natsjs.DiscardNew, "stream.discard", "the server allows no schedules with discard: new"},
		{s.AllowMsgSchedules && !s.AllowRollup, "stream.allow_rollup_hdrs", "schedules need rollups"},
		{s.AllowRollup && s.DenyPurge, "stream.deny_purge", "rollups, and so schedules, need purges"},
		{s.DiscardNewPerSubject && (s.Discard != natsjs.DiscardNew || s.MaxMsgsPerSubject <= 0),
			"stream.discard_new_per_subject", "needs discard: new and max_msgs_per_subject"},
		{(start.DeliverPolicy == "by_start_sequence") != (start.OptStartSeq > 0),
			"consumer.opt_start_seq", "goes together with deliver_policy: by_start_sequence"},
		{(start.DeliverPolicy == "by_start_time") != (start.OptStartTime != nil),
			"consumer.opt_start_time", "goes together with deliver_policy: by_start_time"},
	} {
		if rule.broken {
			problems.Add(key+rule.key, "%s", rule.text)
		}
	}
}
