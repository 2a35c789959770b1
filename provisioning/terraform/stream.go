package terraform

import (
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

var streams = schema[natsjs.StreamConfig]{
	resource: streamType,
	blank: func() model[natsjs.StreamConfig] {
		return streamOf(iac.FillStream(natsjs.StreamConfig{AllowDirect: true}))
	},
	of:   streamOf,
	fill: iac.FillStream,
}

// stream is a jetstream_stream. The fields beside the config are those that the
// provider gives another shape.
type stream struct {
	natsjs.StreamConfig
	ack             bool
	placement       natsjs.Placement
	republish       natsjs.RePublish
	transforms      []transform
	mirrors, origin []source
}

func (s *stream) attributes() []attribute {
	return []attribute{
		{"name", "name", &s.Name, forcesNew},
		{"description", "description", &s.Description, 0},
		{"subjects", "subjects", &s.Subjects, 0},
		{"retention", "retention", &s.Retention, explicit},
		{"storage", "storage", &s.Storage, explicit | forcesNew},
		{"replicas", "num_replicas", &s.Replicas, explicit},
		{"discard", "discard", &s.Discard, explicit},
		{"discard_new_per_subject", "discard_new_per_subject", &s.DiscardNewPerSubject, 0},
		{"max_age", "max_age", (*seconds)(&s.MaxAge), explicit},
		{"max_bytes", "max_bytes", &s.MaxBytes, 0},
		{"max_msgs", "max_msgs", &s.MaxMsgs, 0},
		{"max_msgs_per_subject", "max_msgs_per_subject", &s.MaxMsgsPerSubject, 0},
		{"max_msg_size", "max_msg_size", &s.MaxMsgSize, 0},
		{"max_consumers", "max_consumers", &s.MaxConsumers, 0},
		{"duplicate_window", "duplicate_window", (*seconds)(&s.Duplicates), explicit},
		{"ack", "no_ack", &s.ack, 0},
		{"compression", "compression", &s.Compression, 0},
		{"persist_mode", "persist_mode", &s.PersistMode, 0},
		{"first_seq", "first_seq", &s.FirstSeq, forcesNew},
		{"deny_delete", "deny_delete", &s.DenyDelete, 0},
		{"deny_purge", "deny_purge", &s.DenyPurge, 0},
		{"allow_rollup_hdrs", "allow_rollup_hdrs", &s.AllowRollup, 0},
		{"allow_direct", "allow_direct", &s.AllowDirect, 0},
		{"allow_msg_ttl", "allow_msg_ttl", &s.AllowMsgTTL, forcesNew},
		{"allow_msg_schedules", "allow_msg_schedules", &s.AllowMsgSchedules, forcesNew},
		{"allow_msg_counter", "allow_msg_counter", &s.AllowMsgCounter, forcesNew},
		{"allow_atomic", "allow_atomic", &s.AllowAtomicPublish, forcesNew},
		{"allow_batched", "allow_batched", &s.AllowBatchPublish, 0},
		{"subject_delete_marker_ttl", "subject_delete_marker_ttl", (*seconds)(&s.SubjectDeleteMarkerTTL), 0},
		{"placement_cluster", "placement", &s.placement.Cluster, 0},
		{"placement_tags", "placement", &s.placement.Tags, 0},
		{"max_ack_pending", "consumer_limits", &s.ConsumerLimits.MaxAckPending, 0},
		{"inactive_threshold", "consumer_limits", (*seconds)(&s.ConsumerLimits.InactiveThreshold), 0},
		{"republish_source", "republish", &s.republish.Source, 0},
		{"republish_destination", "republish", &s.republish.Destination, 0},
		{"republish_headers_only", "republish", &s.republish.HeadersOnly, 0},
		{"mirror_direct", "mirror_direct", &s.MirrorDirect, 0},
		{"metadata", "metadata", &s.Metadata, 0},
		{"subject_transform", "subject_transform", &s.transforms, block},
		{"mirror", "mirror", &s.mirrors, block | forcesNew},
		{"source", "sources", &s.origin, block},
	}
}

func streamOf(c natsjs.StreamConfig) model[natsjs.StreamConfig] {
	s := &stream{StreamConfig: c, ack: !c.NoAck}
	if c.Placement != nil {
		s.placement = *c.Placement
	}
	if c.RePublish != nil {
		s.republish = *c.RePublish
	}
	if c.SubjectTransform != nil {
		s.transforms = []transform{transform(*c.SubjectTransform)}
	}
	if c.Mirror != nil {
		s.mirrors = []source{sourceOf(c.Mirror)}
	}
	for _, from := range c.Sources {
		if from != nil {
			s.origin = append(s.origin, sourceOf(from))
		}
	}
	return s
}

func (s *stream) request() natsjs.StreamConfig {
	c := s.StreamConfig
	c.NoAck, c.Placement, c.Sources = !s.ack, placed(s.placement), nil
	if s.republish.Source != "" {
		c.RePublish = new(s.republish)
	}
	for _, t := range s.transforms {
		c.SubjectTransform = new(natsjs.SubjectTransformConfig(t))
	}
	for _, from := range s.mirrors {
		c.Mirror = from.config()
	}
	for _, from := range s.origin {
		c.Sources = append(c.Sources, from.config())
	}
	return c
}

// placed drops tags without a cluster, as the provider does.
func placed(p natsjs.Placement) *natsjs.Placement {
	if p.Cluster == "" {
		return nil
	}
	return &p
}

type transform struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

type external struct {
	APIPrefix     string `json:"api,omitempty"`
	DeliverPrefix string `json:"deliver,omitempty"`
}

// source is a mirror block or a source block.
type source struct {
	Name       string      `json:"name"`
	StartSeq   uint64      `json:"start_seq,omitempty"`
	StartTime  instant     `json:"start_time,omitzero"`
	Filter     string      `json:"filter_subject,omitempty"`
	Transforms []transform `json:"subject_transform,omitempty"`
	External   []external  `json:"external,omitempty"`
}

func sourceOf(c *natsjs.StreamSource) source {
	s := source{Name: c.Name, StartSeq: c.OptStartSeq, StartTime: instant{c.OptStartTime}, Filter: c.FilterSubject}
	for _, t := range c.SubjectTransforms {
		s.Transforms = append(s.Transforms, transform(t))
	}
	if c.External != nil {
		s.External = []external{external(*c.External)}
	}
	return s
}

func (s source) config() *natsjs.StreamSource {
	c := &natsjs.StreamSource{Name: s.Name, OptStartSeq: s.StartSeq, OptStartTime: s.StartTime.at, FilterSubject: s.Filter}
	for _, t := range s.Transforms {
		c.SubjectTransforms = append(c.SubjectTransforms, natsjs.SubjectTransformConfig(t))
	}
	for _, e := range s.External {
		c.External = new(natsjs.ExternalStream(e))
	}
	return c
}

var buckets = schema[natsjs.StreamConfig]{
	resource: bucketType,
	blank: func() model[natsjs.StreamConfig] {
		return bucketOf(iac.FillStream(natsjs.StreamConfig{MaxMsgsPerSubject: 5}))
	},
	of:   bucketOf,
	fill: iac.FillStream,
}

// bucket is a jetstream_kv_bucket, which is a stream of a fixed design.
type bucket struct {
	natsjs.StreamConfig
	name      string
	placement natsjs.Placement
}

func (b *bucket) attributes() []attribute {
	return []attribute{
		{"name", "name", &b.name, forcesNew},
		{"description", "description", &b.Description, 0},
		{"storage", "storage", &b.Storage, forcesNew},
		{"replicas", "num_replicas", &b.Replicas, explicit},
		{"history", "max_msgs_per_subject", &b.MaxMsgsPerSubject, explicit},
		{"ttl", "max_age", (*seconds)(&b.MaxAge), explicit},
		{"max_value_size", "max_msg_size", &b.MaxMsgSize, 0},
		{"max_bucket_size", "max_bytes", &b.MaxBytes, 0},
		{"limit_marker_ttl", "subject_delete_marker_ttl", (*seconds)(&b.SubjectDeleteMarkerTTL), 0},
		{"placement_cluster", "placement", &b.placement.Cluster, 0},
		{"placement_tags", "placement", &b.placement.Tags, 0},
	}
}

func bucketOf(c natsjs.StreamConfig) model[natsjs.StreamConfig] {
	b := &bucket{StreamConfig: c, name: strings.TrimPrefix(c.Name, natsconfig.BucketPrefix)}
	if c.Placement != nil {
		b.placement = *c.Placement
	}
	return b
}

func (b *bucket) request() natsjs.StreamConfig {
	c := b.StreamConfig
	c.Placement = placed(b.placement)
	return iac.FillBucket(b.name, c)
}

func streamSchema(resourceType string) schema[natsjs.StreamConfig] {
	if resourceType == bucketType {
		return buckets
	}
	return streams
}
