package jetstream

import "time"

// StreamConfig states settings of a stream, under the JetStream API's names.
//
// Auto creates the stream from these over its defaults, and afterwards writes
// only these. Under Manual, one that differs is a config-drift warning.
// For the limits, 0 and -1 both mean unlimited.
type StreamConfig struct {
	Name        string  `json:"name,omitempty"`
	Description *string `json:"description,omitempty"`
	// Retention is "workqueue", "limits" or "interest".
	Retention string `json:"retention,omitempty" oneof:"workqueue limits interest"`
	// Storage is "file" or "memory".
	Storage string `json:"storage,omitempty" oneof:"file memory"`
	// Replicas is by default 3 on a cluster, or as many as the system allows.
	Replicas int `json:"num_replicas,omitempty" min:"1"`
	// Discard is "new", which refuses the publisher at a limit, or "old".
	Discard              string `json:"discard,omitempty" oneof:"new old"`
	DiscardNewPerSubject *bool  `json:"discard_new_per_subject,omitempty"`
	// MaxAge deletes messages, whether they were handled or not. No stream has one
	// by default.
	MaxAge            *time.Duration `json:"max_age,omitempty" min:"0"`
	MaxBytes          *int64         `json:"max_bytes,omitempty" min:"-1" unit:"bytes"`
	MaxMsgs           *int64         `json:"max_msgs,omitempty" min:"-1"`
	MaxMsgsPerSubject *int64         `json:"max_msgs_per_subject,omitempty" min:"-1"`
	MaxMsgSize        *int32         `json:"max_msg_size,omitempty" min:"-1" unit:"bytes"`
	MaxConsumers      *int           `json:"max_consumers,omitempty" min:"-1"`
	DuplicateWindow   time.Duration  `json:"duplicate_window,omitempty" min:"1"`
	// Compression is "none" or "s2".
	Compression string `json:"compression,omitempty" oneof:"none s2"`
	// PersistMode is "default" or "async", which can lose confirmed messages.
	PersistMode string           `json:"persist_mode,omitempty" oneof:"default async"`
	Placement   *PlacementConfig `json:"placement,omitempty"`
	// Metadata is merged with the keys that the stream has.
	Metadata    map[string]string `json:"metadata,omitempty"`
	DenyDelete  *bool             `json:"deny_delete,omitempty"`
	DenyPurge   *bool             `json:"deny_purge,omitempty"`
	AllowRollup *bool             `json:"allow_rollup_hdrs,omitempty"`
	AllowDirect *bool             `json:"allow_direct,omitempty"`
	// AllowMsgTTL is needed for [WithTTL].
	AllowMsgTTL *bool `json:"allow_msg_ttl,omitempty"`
	// AllowMsgSchedules turns one-shot schedules on. Auto then sets no size
	// limit of its own, since such a stream cannot refuse a publisher.
	AllowMsgSchedules *bool `json:"allow_msg_schedules,omitempty"`
	// SubjectDeleteMarkerTTL keeps a server restart from applying MaxAge to
	// schedules, so it defaults to 1 s on a stream that has both.
	SubjectDeleteMarkerTTL *time.Duration `json:"subject_delete_marker_ttl,omitempty" min:"0"`
	// AllowAtomic is needed for [Bulk.PublishAtomic].
	AllowAtomic *bool `json:"allow_atomic,omitempty"`
}

// PlacementConfig chooses the servers that hold a stream.
type PlacementConfig struct {
	Cluster string   `json:"cluster,omitempty"`
	Tags    []string `json:"tags,omitempty"`
}

// ConsumerConfig states settings of a durable consumer, as [StreamConfig] does of
// a stream. The filters follow from the handlers, and retry delays from
// [KindConfig.Retry].
type ConsumerConfig struct {
	DurableName string  `json:"durable_name,omitempty"`
	Description *string `json:"description,omitempty"`
	// MaxDeliver is how many attempts a message gets; -1 is unlimited, and 0 is
	// refused. The default is 5, or one more than the number of retry delays if
	// that is more, and 1 for commands. A bound consumer's own value rules if it
	// is finite.
	MaxDeliver *int `json:"max_deliver,omitempty" min:"-1"`
	// AckWait is how soon the messages of a crashed replica are delivered again.
	// Handlers may run longer. The default is 10 s, and 20 s for commands.
	AckWait       time.Duration `json:"ack_wait,omitempty" min:"1"`
	MaxAckPending *int          `json:"max_ack_pending,omitempty" min:"-1"`
	// DeliverPolicy is "all", "new", "last", "last_per_subject",
	// "by_start_sequence" or "by_start_time". A workqueue allows only "all".
	DeliverPolicy string     `json:"deliver_policy,omitempty" oneof:"all new last last_per_subject by_start_sequence by_start_time"`
	OptStartSeq   uint64     `json:"opt_start_seq,omitempty"`
	OptStartTime  *time.Time `json:"opt_start_time,omitempty"`
	// ReplayPolicy is "instant" or "original".
	ReplayPolicy      string            `json:"replay_policy,omitempty" oneof:"instant original"`
	MaxWaiting        int               `json:"max_waiting,omitempty" min:"1"`
	MaxBatch          *int              `json:"max_batch,omitempty" min:"0"`
	MaxExpires        *time.Duration    `json:"max_expires,omitempty" min:"0"`
	MaxBytes          *int              `json:"max_bytes,omitempty" min:"0" unit:"bytes"`
	InactiveThreshold *time.Duration    `json:"inactive_threshold,omitempty" min:"0"`
	Replicas          *int              `json:"num_replicas,omitempty" min:"0"`
	MemStorage        *bool             `json:"mem_storage,omitempty"`
	Metadata          map[string]string `json:"metadata,omitempty"`
}
