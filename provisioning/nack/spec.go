package nack

import (
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

const (
	group      = "jetstream.nats.io"
	apiVersion = group + "/v1beta2"

	streamKind   = "Stream"
	consumerKind = "Consumer"
	bucketKind   = "KeyValue"
)

// attribute ties a key of a spec to a field of the JetStream API.
type attribute struct {
	key, field string
	// value points into a spec. As YAML it is what a manifest has.
	value any
}

// spec is a resource in NACK's terms.
type spec interface {
	attributes() []attribute
}

// blank returns a spec with the defaults of the kind's CRD, which are not the
// server's, or nil for a kind that declares neither a stream nor a consumer.
func blank(kind string) spec {
	switch kind {
	case streamKind:
		return &streamSpec{StreamConfig: natsjs.StreamConfig{
			Storage: natsjs.MemoryStorage, Replicas: 1, MaxBytes: -1, MaxMsgs: -1, MaxMsgSize: -1, MaxConsumers: -1,
		}}
	case consumerKind:
		return &consumerSpec{ConsumerConfig: natsjs.ConsumerConfig{AckPolicy: natsjs.AckNonePolicy, AckWait: time.Nanosecond}}
	case bucketKind:
		return &bucketSpec{}
	}
	return nil
}

var storages = map[string]natsjs.StorageType{"file": natsjs.FileStorage, "memory": natsjs.MemoryStorage}

// streamSpec has, beside the config, the fields that NACK gives another shape.
type streamSpec struct {
	natsjs.StreamConfig
	limits    consumerLimits
	transform *transform
	republish *republish
	mirror    *source
	sources   []source
}

func (s *streamSpec) attributes() []attribute {
	return []attribute{
		{"name", "name", &s.Name},
		{"description", "description", &s.Description},
		{"subjects", "subjects", &s.Subjects},
		{"retention", "retention", oneOf(&s.Retention, map[string]natsjs.RetentionPolicy{
			"limits": natsjs.LimitsPolicy, "interest": natsjs.InterestPolicy, "workqueue": natsjs.WorkQueuePolicy,
		})},
		{"storage", "storage", oneOf(&s.Storage, storages)},
		{"replicas", "num_replicas", &s.Replicas},
		{"discard", "discard", oneOf(&s.Discard, map[string]natsjs.DiscardPolicy{"old": natsjs.DiscardOld, "new": natsjs.DiscardNew})},
		{"discardPerSubject", "discard_new_per_subject", &s.DiscardNewPerSubject},
		{"maxAge", "max_age", (*duration)(&s.MaxAge)},
		{"maxBytes", "max_bytes", &s.MaxBytes},
		{"maxMsgs", "max_msgs", &s.MaxMsgs},
		{"maxMsgsPerSubject", "max_msgs_per_subject", &s.MaxMsgsPerSubject},
		{"maxMsgSize", "max_msg_size", &s.MaxMsgSize},
		{"maxConsumers", "max_consumers", &s.MaxConsumers},
		{"duplicateWindow", "duplicate_window", (*duration)(&s.Duplicates)},
		{"noAck", "no_ack", &s.NoAck},
		{"compression", "compression", oneOf(&s.Compression, map[string]natsjs.StoreCompression{
			"": natsjs.NoCompression, "none": natsjs.NoCompression, "s2": natsjs.S2Compression,
		})},
		{"persistMode", "persist_mode", oneOf(&s.PersistMode, map[string]natsjs.PersistModeType{
			"": natsjs.DefaultPersistMode, "default": natsjs.DefaultPersistMode, "async": natsjs.AsyncPersistMode,
		})},
		{"firstSequence", "first_seq", &s.FirstSeq},
		{"sealed", "sealed", &s.Sealed},
		{"denyDelete", "deny_delete", &s.DenyDelete},
		{"denyPurge", "deny_purge", &s.DenyPurge},
		{"allowRollup", "allow_rollup_hdrs", &s.AllowRollup},
		{"allowDirect", "allow_direct", &s.AllowDirect},
		{"allowMsgTtl", "allow_msg_ttl", &s.AllowMsgTTL},
		{"allowMsgSchedules", "allow_msg_schedules", &s.AllowMsgSchedules},
		{"allowMsgCounter", "allow_msg_counter", &s.AllowMsgCounter},
		{"allowAtomicPublish", "allow_atomic", &s.AllowAtomicPublish},
		{"subjectDeleteMarkerTtl", "subject_delete_marker_ttl", (*duration)(&s.SubjectDeleteMarkerTTL)},
		{"placement", "placement", &s.Placement},
		{"consumerLimits", "consumer_limits", &s.limits},
		{"subjectTransform", "subject_transform", &s.transform},
		{"republish", "republish", &s.republish},
		{"mirror", "mirror", &s.mirror},
		{"mirrorDirect", "mirror_direct", &s.MirrorDirect},
		{"sources", "sources", &s.sources},
		{"metadata", "metadata", &s.Metadata},
	}
}

func streamOf(c natsjs.StreamConfig) *streamSpec {
	s := &streamSpec{
		StreamConfig: c, transform: (*transform)(c.SubjectTransform), republish: (*republish)(c.RePublish),
		limits: consumerLimits{c.ConsumerLimits.MaxAckPending, duration(c.ConsumerLimits.InactiveThreshold)},
	}
	s.MaxMsgsPerSubject = max(c.MaxMsgsPerSubject, 0) // The CRD writes no limit as 0.
	if c.Mirror != nil {
		s.mirror = new(sourceOf(c.Mirror))
	}
	for _, from := range c.Sources {
		if from != nil {
			s.sources = append(s.sources, sourceOf(from))
		}
	}
	return s
}

func (s *streamSpec) config() natsjs.StreamConfig {
	c := s.StreamConfig
	c.SubjectTransform, c.RePublish = (*natsjs.SubjectTransformConfig)(s.transform), (*natsjs.RePublish)(s.republish)
	c.ConsumerLimits = natsjs.StreamConsumerLimits{MaxAckPending: s.limits.MaxAckPending, InactiveThreshold: time.Duration(s.limits.InactiveThreshold)}
	c.Mirror, c.Sources = nil, nil
	if s.mirror != nil {
		c.Mirror = s.mirror.config()
	}
	for _, from := range s.sources {
		c.Sources = append(c.Sources, from.config())
	}
	if len(c.Subjects) == 0 && c.Mirror == nil && c.Sources == nil {
		c.Subjects = []string{c.Name}
	}
	return c
}

type bucketSpec struct {
	streamSpec
	bucket     string
	compressed bool
}

func (b *bucketSpec) attributes() []attribute {
	return []attribute{
		{"bucket", "name", &b.bucket},
		{"description", "description", &b.Description},
		{"storage", "storage", oneOf(&b.Storage, storages)},
		{"replicas", "num_replicas", &b.Replicas},
		{"history", "max_msgs_per_subject", &b.MaxMsgsPerSubject},
		{"ttl", "max_age", (*duration)(&b.MaxAge)},
		{"maxValueSize", "max_msg_size", &b.MaxMsgSize},
		{"maxBytes", "max_bytes", &b.MaxBytes},
		{"limitMarkerTtl", "subject_delete_marker_ttl", (*int64)(&b.SubjectDeleteMarkerTTL)}, // It counts nanoseconds.
		{"compression", "compression", &b.compressed},
		{"placement", "placement", &b.Placement},
		{"republish", "republish", &b.republish},
		{"mirror", "mirror", &b.mirror},
		{"sources", "sources", &b.sources},
	}
}

func bucketOf(name string, c natsjs.StreamConfig) *bucketSpec {
	return &bucketSpec{*streamOf(c), name, c.Compression == natsjs.S2Compression}
}

func (b *bucketSpec) config() natsjs.StreamConfig {
	c := b.streamSpec.config()
	if b.compressed {
		c.Compression = natsjs.S2Compression
	}
	c = iac.FillBucket(b.bucket, c)
	if c.Mirror != nil {
		c.Subjects = nil
	}
	// A bucket names the buckets that it copies from, not their streams.
	for _, origin := range append(c.Sources, c.Mirror) {
		if origin != nil {
			origin.Name = natsconfig.BucketPrefix + strings.TrimPrefix(origin.Name, natsconfig.BucketPrefix)
		}
	}
	return c
}

type consumerSpec struct {
	natsjs.ConsumerConfig
	stream string
}

func (c *consumerSpec) attributes() []attribute {
	return []attribute{
		{"streamName", "stream_name", &c.stream},
		{"durableName", "durable_name", &c.Durable},
		{"description", "description", &c.Description},
		{"filterSubject", "filter_subject", &c.FilterSubject},
		{"filterSubjects", "filter_subjects", &c.FilterSubjects},
		{"deliverPolicy", "deliver_policy", oneOf(&c.DeliverPolicy, map[string]natsjs.DeliverPolicy{
			"all": natsjs.DeliverAllPolicy, "last": natsjs.DeliverLastPolicy, "new": natsjs.DeliverNewPolicy,
			"lastPerSubject":  natsjs.DeliverLastPerSubjectPolicy,
			"byStartSequence": natsjs.DeliverByStartSequencePolicy, "byStartTime": natsjs.DeliverByStartTimePolicy,
		})},
		{"optStartSeq", "opt_start_seq", &c.OptStartSeq},
		{"optStartTime", "opt_start_time", &instant{&c.OptStartTime}},
		{"ackPolicy", "ack_policy", oneOf(&c.AckPolicy, map[string]natsjs.AckPolicy{
			"explicit": natsjs.AckExplicitPolicy, "all": natsjs.AckAllPolicy, "none": natsjs.AckNonePolicy,
		})},
		{"ackWait", "ack_wait", (*duration)(&c.AckWait)},
		{"maxDeliver", "max_deliver", &c.MaxDeliver},
		{"backoff", "backoff", &c.BackOff},
		{"maxAckPending", "max_ack_pending", &c.MaxAckPending},
		{"maxWaiting", "max_waiting", &c.MaxWaiting},
		{"maxRequestBatch", "max_batch", &c.MaxRequestBatch},
		{"maxRequestMaxBytes", "max_bytes", &c.MaxRequestMaxBytes},
		{"maxRequestExpires", "max_expires", (*duration)(&c.MaxRequestExpires)},
		{"inactiveThreshold", "inactive_threshold", (*duration)(&c.InactiveThreshold)},
		{"replayPolicy", "replay_policy", oneOf(&c.ReplayPolicy, map[string]natsjs.ReplayPolicy{
			"instant": natsjs.ReplayInstantPolicy, "original": natsjs.ReplayOriginalPolicy,
		})},
		{"replicas", "num_replicas", &c.Replicas},
		{"memStorage", "mem_storage", &c.MemoryStorage},
		{"headersOnly", "headers_only", &c.HeadersOnly},
		{"sampleFreq", "sample_freq", &c.SampleFrequency},
		{"deliverSubject", "deliver_subject", &c.DeliverSubject},
		{"deliverGroup", "deliver_group", &c.DeliverGroup},
		{"heartbeatInterval", "idle_heartbeat", (*duration)(&c.IdleHeartbeat)},
		{"flowControl", "flow_control", &c.FlowControl},
		{"rateLimitBps", "rate_limit_bps", &c.RateLimit},
		{"priorityPolicy", "priority_policy", oneOf(&c.PriorityPolicy, map[string]natsjs.PriorityPolicy{
			"": natsjs.PriorityPolicyNone, "none": natsjs.PriorityPolicyNone, "overflow": natsjs.PriorityPolicyOverflow,
			"pinned_client": natsjs.PriorityPolicyPinned, "prioritized": natsjs.PriorityPolicyPrioritized,
		})},
		{"priorityGroups", "priority_groups", &c.PriorityGroups},
		{"pinnedTtl", "priority_timeout", (*duration)(&c.PinnedTTL)},
		{"pauseUntil", "pause_until", &instant{&c.PauseUntil}},
		{"metadata", "metadata", &c.Metadata},
	}
}

// consumerOf writes the sampling rate without a percent sign, which legacy mode refuses.
func consumerOf(stream string, c natsjs.ConsumerConfig) *consumerSpec {
	c.SampleFrequency = strings.TrimSuffix(c.SampleFrequency, "%")
	return &consumerSpec{c, stream}
}
