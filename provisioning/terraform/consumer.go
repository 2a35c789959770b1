package terraform

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/refusal"
)

// streamIDPrefix stands before a stream's name in its id.
const streamIDPrefix = "JETSTREAM_STREAM_"

var consumers = schema[natsjs.ConsumerConfig]{
	resource: consumerType,
	blank: func() model[natsjs.ConsumerConfig] {
		return &consumer{ConsumerConfig: natsjs.ConsumerConfig{AckWait: refusal.DefaultAckWait, MaxDeliver: -1, MaxAckPending: 20000}}
	},
	of:   consumerOf,
	fill: iac.FillConsumer,
}

// consumer is a jetstream_consumer, but for its stream_id.
type consumer struct {
	natsjs.ConsumerConfig
	all, last, fresh, lastPerSubject bool
	startTime                        instant
	backoff                          []seconds
	samplePercent                    int
}

func (c *consumer) attributes() []attribute {
	return []attribute{
		{"durable_name", "durable_name", &c.Durable, forcesNew},
		{"description", "description", &c.Description, 0},
		{"filter_subject", "filter_subject", &c.FilterSubject, exclusive},
		{"filter_subjects", "filter_subjects", &c.FilterSubjects, exclusive},
		{"deliver_all", "deliver_policy", &c.all, exclusive | forcesNew},
		{"deliver_last", "deliver_policy", &c.last, exclusive | forcesNew},
		{"deliver_new", "deliver_policy", &c.fresh, exclusive | forcesNew},
		{"deliver_last_per_subject", "deliver_policy", &c.lastPerSubject, exclusive | forcesNew},
		{"stream_sequence", "opt_start_seq", &c.OptStartSeq, exclusive | forcesNew},
		{"start_time", "opt_start_time", &c.startTime, exclusive | forcesNew},
		{"ack_policy", "ack_policy", &c.AckPolicy, explicit | forcesNew},
		{"ack_wait", "ack_wait", (*seconds)(&c.AckWait), explicit},
		{"max_delivery", "max_deliver", &c.MaxDeliver, explicit},
		{"backoff", "backoff", &c.backoff, 0},
		{"max_ack_pending", "max_ack_pending", &c.MaxAckPending, explicit},
		{"max_waiting", "max_waiting", &c.MaxWaiting, computed},
		{"max_batch", "max_batch", &c.MaxRequestBatch, 0},
		{"max_bytes", "max_bytes", &c.MaxRequestMaxBytes, 0},
		{"max_expires", "max_expires", (*seconds)(&c.MaxRequestExpires), 0},
		{"inactive_threshold", "inactive_threshold", (*seconds)(&c.InactiveThreshold), 0},
		{"replay_policy", "replay_policy", &c.ReplayPolicy, forcesNew},
		{"replicas", "num_replicas", &c.Replicas, forcesNew},
		{"memory", "mem_storage", &c.MemoryStorage, forcesNew},
		{"headers_only", "headers_only", &c.HeadersOnly, 0},
		{"sample_freq", "sample_freq", &c.samplePercent, 0},
		{"delivery_subject", "deliver_subject", &c.DeliverSubject, exclusive},
		{"delivery_group", "deliver_group", &c.DeliverGroup, exclusive | forcesNew},
		{"heartbeat", "idle_heartbeat", (*seconds)(&c.IdleHeartbeat), forcesNew},
		{"flow_control", "flow_control", &c.FlowControl, forcesNew},
		{"ratelimit", "rate_limit_bps", &c.RateLimit, forcesNew},
		{"priority_policy", "priority_policy", (*priority)(&c.PriorityPolicy), forcesNew},
		{"priority_groups", "priority_groups", &c.PriorityGroups, forcesNew},
		{"priority_timeout", "priority_timeout", (*seconds)(&c.PinnedTTL), forcesNew},
		{"metadata", "metadata", &c.Metadata, 0},
	}
}

// choice gives one name to the fields that together make one choice, such as where
// a consumer starts.
func choice(field string) string {
	switch field {
	case "opt_start_seq", "opt_start_time":
		return "deliver_policy"
	case "filter_subjects":
		return "filter_subject"
	}
	return field
}

func consumerOf(config natsjs.ConsumerConfig) model[natsjs.ConsumerConfig] {
	c := &consumer{
		ConsumerConfig: config,
		all:            config.DeliverPolicy == natsjs.DeliverAllPolicy,
		last:           config.DeliverPolicy == natsjs.DeliverLastPolicy,
		fresh:          config.DeliverPolicy == natsjs.DeliverNewPolicy,
		lastPerSubject: config.DeliverPolicy == natsjs.DeliverLastPerSubjectPolicy,
		startTime:      instant{config.OptStartTime},
	}
	c.samplePercent, _ = strconv.Atoi(strings.TrimSuffix(config.SampleFrequency, "%")) // What is no number fails to read back.
	for _, step := range config.BackOff {
		c.backoff = append(c.backoff, seconds(step))
	}
	return c
}

func (c *consumer) request() natsjs.ConsumerConfig {
	config := c.ConsumerConfig
	config.OptStartSeq, config.OptStartTime, config.BackOff = 0, nil, nil
	switch {
	case c.all:
		config.DeliverPolicy = natsjs.DeliverAllPolicy
	case c.last:
		config.DeliverPolicy = natsjs.DeliverLastPolicy
	case c.fresh:
		config.DeliverPolicy = natsjs.DeliverNewPolicy
	case c.lastPerSubject:
		config.DeliverPolicy = natsjs.DeliverLastPerSubjectPolicy
	case c.OptStartSeq > 0:
		config.DeliverPolicy, config.OptStartSeq = natsjs.DeliverByStartSequencePolicy, c.OptStartSeq
	case c.startTime.at != nil:
		config.DeliverPolicy, config.OptStartTime = natsjs.DeliverByStartTimePolicy, c.startTime.at
	}
	for _, step := range c.backoff {
		config.BackOff = append(config.BackOff, time.Duration(step))
	}
	if c.samplePercent > 0 {
		config.SampleFrequency = strconv.Itoa(c.samplePercent)
	}
	return config
}

// priority is a policy whose absence the provider calls "none", and nats.go "".
type priority natsjs.PriorityPolicy

func (p priority) MarshalJSON() ([]byte, error) {
	if natsjs.PriorityPolicy(p) == natsjs.PriorityPolicyNone {
		return json.Marshal("none")
	}
	return json.Marshal(natsjs.PriorityPolicy(p))
}

func (p *priority) UnmarshalJSON(data []byte) error {
	if string(data) == `"none"` {
		data = []byte(`""`)
	}
	return json.Unmarshal(data, (*natsjs.PriorityPolicy)(p))
}
