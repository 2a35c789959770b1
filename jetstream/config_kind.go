package jetstream

import "time"

// KindConfig configures one kind of message, with its stream and its consumer.
type KindConfig struct {
	// SubjectPrefix replaces the default prefix. Its trailing dot is optional.
	// There is always a prefix, so a file may not set an empty one.
	SubjectPrefix string           `json:"subject_prefix,omitempty"`
	Management    ManagementConfig `json:"management,omitzero"`
	Stream        StreamConfig     `json:"stream,omitzero"`
	Consumer      ConsumerConfig   `json:"consumer,omitzero"`
	// Concurrency is how many handlers may run at once. The default is 64.
	Concurrency int `json:"concurrency,omitempty" min:"1"`
	// Partitions is how many replicas can work at once if the handlers have [OrderBy].
	// The default is 1. More take a log, and each reads every message.
	Partitions int `json:"partitions,omitempty" min:"1"`
	// Retry holds the delays between attempts; the last repeats. The default is
	// 2 s, 10 s, 30 s, 1 min. An empty list retries at once. A list that a stated
	// [ConsumerConfig.MaxDeliver] would cut short is refused.
	Retry []time.Duration `json:"retry,omitempty" min:"0"`
	// Timeout ends the context of each handler call. The default is none.
	Timeout      time.Duration      `json:"timeout,omitempty" min:"0"`
	AckExtension AckExtensionConfig `json:"ack_extension,omitzero"`
	// OutageLimit is how long the service waits for an outage to end, during which
	// no message uses up an attempt. The default is 30 times the sum of a message's
	// retry delays. With 0, every failure counts as an attempt.
	OutageLimit *time.Duration `json:"outage_limit,omitempty" min:"0"`
	// Keep is how long a handled broadcast stays in its stream, for services that
	// start later. The default is 1 h. Only broadcasts have it.
	Keep *time.Duration `json:"keep,omitempty" min:"0"`
}

// ManagementConfig overrides the connection's mode for one kind's entities.
// In a file, a single word sets both.
type ManagementConfig struct {
	Stream   ManagementMode `json:"stream,omitempty" oneof:"auto manual"`
	Consumer ManagementMode `json:"consumer,omitempty" oneof:"auto manual"`
}

// AckExtensionConfig tunes the keep-alive of messages that the service holds.
type AckExtensionConfig struct {
	// Interval is at most, and by default, a third of the consumer's ack_wait.
	Interval time.Duration `json:"interval,omitempty" min:"1"`
	// MaxDuration is how long a handler may run before its message is let go and
	// delivered again. The default is 5 min, or the longest handler timeout.
	MaxDuration time.Duration `json:"max_duration,omitempty" min:"1"`
}

// DLQConfig configures the dead letter stream, whose name is also its subject.
// In a file, "dlq: false" turns it off and "dlq: true" on.
type DLQConfig struct {
	Disabled   bool           `json:"disabled,omitempty"`
	Management ManagementMode `json:"management,omitempty" oneof:"auto manual"`
	Stream     StreamConfig   `json:"stream,omitzero"`
}

// RetryQueueConfig configures the workqueue through which a retried dead letter reaches
// only the subscription that failed. In a file, "retry_queue: false" turns it off and
// "retry_queue: true" on. A queue that the config asks for needs the DLQ, and the boot
// fails without it.
type RetryQueueConfig struct {
	Disabled bool `json:"disabled,omitempty"`
	// Management is that of both the stream and its consumer.
	Management ManagementMode `json:"management,omitempty" oneof:"auto manual"`
	// Stream by default holds 16 MiB and 20,000 retries, 10,000 for each subscription.
	Stream StreamConfig `json:"stream,omitzero"`
	// Retry holds the delays with which a retry is offered again, when the replica
	// that got it lacks its subscription. It is otherwise as in [KindConfig].
	Retry []time.Duration `json:"retry,omitempty" min:"0"`
}

// RPCMode says how commands travel. A caller and its target must agree.
type RPCMode string

const (
	// RPCCore is NATS request and reply: the fastest, and the default.
	RPCCore RPCMode = "core"
	// RPCJetStream stores each command, so that it can wait for a restart.
	RPCJetStream RPCMode = "jetstream"
)

// RPCConfig configures commands. The fields that it shares with [KindConfig]
// mean the same; those after Concurrency apply only in JetStream mode.
type RPCConfig struct {
	Mode RPCMode `json:"mode,omitempty" oneof:"core jetstream"`
	// Timeout bounds the service's handlers, and those of its calls whose context
	// has no deadline. If it is unset, handlers have their caller's deadline, and
	// calls 30 s in core mode and 3 min in JetStream mode.
	Timeout       time.Duration      `json:"timeout,omitempty" min:"0"`
	SubjectPrefix string             `json:"subject_prefix,omitempty"`
	Concurrency   int                `json:"concurrency,omitempty" min:"1"`
	Management    ManagementConfig   `json:"management,omitzero"`
	Stream        StreamConfig       `json:"stream,omitzero"`
	Consumer      ConsumerConfig     `json:"consumer,omitzero"`
	AckExtension  AckExtensionConfig `json:"ack_extension,omitzero"`
}

// OrderedConfig configures ordered messages. The fields that it shares with
// [KindConfig] mean the same.
type OrderedConfig struct {
	SubjectPrefix string `json:"subject_prefix,omitempty"`
	// Management is the stream's. The consumer is always the service's own.
	Management ManagementMode        `json:"management,omitempty" oneof:"auto manual"`
	Stream     StreamConfig          `json:"stream,omitzero"`
	Consumer   OrderedConsumerConfig `json:"consumer,omitzero"`
	Retry      []time.Duration       `json:"retry,omitempty" min:"0"`
	Timeout    time.Duration         `json:"timeout,omitempty" min:"0"`
	// OutageLimit is as in [KindConfig].
	OutageLimit *time.Duration `json:"outage_limit,omitempty" min:"0"`
	// Keep is how long a handled message stays in the stream of a service that
	// starts at "new" or "last". The default is a day, and "last" always keeps the
	// newest message. Any other start keeps them all.
	Keep *time.Duration `json:"keep,omitempty" min:"0"`
}

// OrderedConsumerConfig says where each start of the service begins to read.
// The fields are those of [ConsumerConfig]; the default is the whole stream.
type OrderedConsumerConfig struct {
	DeliverPolicy string     `json:"deliver_policy,omitempty" oneof:"all new last last_per_subject by_start_sequence by_start_time"`
	OptStartSeq   uint64     `json:"opt_start_seq,omitempty"`
	OptStartTime  *time.Time `json:"opt_start_time,omitempty"`
	ReplayPolicy  string     `json:"replay_policy,omitempty" oneof:"instant original"`
	MaxDeliver    *int       `json:"max_deliver,omitempty" min:"-1"`
	// InactiveThreshold is how long an abandoned consumer lingers. The default is 30 s.
	InactiveThreshold *time.Duration `json:"inactive_threshold,omitempty" min:"1"`
	// HeadersOnly leaves out the payloads, so handlers get zero values.
	HeadersOnly *bool `json:"headers_only,omitempty"`
}

// RegistryConfig configures the key-value bucket in which handlers registered
// [WithMeta] announce themselves. Every service shares it.
type RegistryConfig struct {
	// Bucket defaults to "handler_registry".
	Bucket     string         `json:"bucket,omitempty"`
	Management ManagementMode `json:"management,omitempty" oneof:"auto manual"`
	// Replicas is by default 3 on a cluster, or as many as the system allows.
	Replicas int `json:"num_replicas,omitempty" min:"1"`
	// TTL is how long an entry outlives its service. The default is 30 s.
	TTL time.Duration `json:"ttl,omitempty" min:"1"`
}
