package plan

import (
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

// DefaultReplicas is how many replicas a stream gets on a cluster, unless
// num_replicas is stated. It is the least that outlives the loss of a server.
const DefaultReplicas = 3

// Role says what a stream is for, and so which of its messages are still needed.
type Role string

const (
	// Queue holds work. A message is needed until it has been handled once.
	Queue Role = "queue"
	// Log holds messages that several readers each handle, at their own pace.
	Log Role = "log"
	// DeadLetters holds the messages that failed for good, until an operator acts.
	DeadLetters Role = "dead-letters"
	// Bucket is a key-value bucket, which needs only the latest value of each key.
	Bucket Role = "bucket"
	// Records holds the bookkeeping of a dead letter desk.
	Records Role = "records"
)

// Stream is a stream or a key-value bucket that the service needs.
type Stream struct {
	Kind Kind `json:"kind"`
	Role Role `json:"role"`
	// OtherRoles is empty unless several kinds are bound to one Manual stream, which
	// must then be fit for the roles of them all. [Merge] sets it.
	OtherRoles []Role `json:"other_roles,omitempty"`
	// ConfigKey is where the service's config sets the stream's fields, such as
	// "events.stream". Messages name it when they advise a change.
	ConfigKey  string         `json:"config_key,omitempty"`
	Management ManagementMode `json:"management"`
	// Shared says that other services provision the same stream.
	Shared bool `json:"shared,omitempty"`
	// Foreign says that the service only reads the stream, which belongs to those that
	// publish to it. Management is then Manual, and Config only an example of what fits.
	Foreign bool `json:"foreign,omitempty"`
	// Awaited says that a Foreign stream need not exist yet. Its subscriptions wait for it.
	Awaited bool `json:"awaited,omitempty"`
	// Optional says that the service runs without the stream, and with a warning, if
	// it lacks the storage or the permissions for it. Only a retry queue that the
	// config does not mention is optional.
	Optional bool `json:"optional,omitempty"`
	// Config is what Auto would create where no limit of the account or the server
	// is in the way. Unless num_replicas is stated, its value is ignored: the stream
	// gets [DefaultReplicas], or as many as the system allows.
	Config natsjs.StreamConfig `json:"config"`
	// Stated names the fields of Config, as the API does, that the service's
	// config sets. The others are defaults, which apply only at creation.
	Stated []string `json:"stated,omitempty"`
	// KeepStated says that the service's config sets how long the log keeps a
	// handled message. The time itself is in the metadata of Config.
	KeepStated bool `json:"keep_stated,omitempty"`
	// Retention is how long the service must be able to read back a key of a bucket.
	// It is 0 if the service only writes there.
	Retention time.Duration `json:"retention,omitempty"`
	// Holders lists the wildcards under which the service keeps schedules in the
	// stream. It is empty if the service keeps none there. A holder is the stored
	// message that makes the server publish another one later.
	Holders []string `json:"holders,omitempty"`
}

// Name is the stream's name.
func (s Stream) Name() string { return s.Config.Name }

// States reports whether the service's config sets the field, named as in the API.
func (s Stream) States(field string) bool { return slices.Contains(s.Stated, field) }

// Serves reports whether the stream has the role, as its Role or among its OtherRoles.
func (s Stream) Serves(role Role) bool { return s.Role == role || slices.Contains(s.OtherRoles, role) }

// Scheduling reports whether the service keeps schedules in the stream.
func (s Stream) Scheduling() bool { return len(s.Holders) > 0 }

// KeepsLatest reports whether a limit for each subject means "keep the latest so
// many". Where it does not, the oldest message is still needed, so the limit has to
// refuse the publisher.
func (s Stream) KeepsLatest() bool {
	return s.Role == Log || s.Role == Bucket || s.Role == Records && s.Config.MaxMsgsPerSubject > 0
}

// NewBucket describes an Auto key-value bucket as the stream that it is. It keeps
// one value for each key, for ttl. A maxBytes of -1 is no limit. Nothing is stated.
func NewBucket(kind Kind, name string, ttl time.Duration, maxBytes int64) Stream {
	return Stream{Kind: kind, Role: Bucket, Management: Auto, Shared: true, Config: natsjs.StreamConfig{
		Name: natsconfig.BucketPrefix + name, Subjects: []string{"$KV." + name + ".>"},
		Discard: natsjs.DiscardNew, MaxAge: ttl, Duplicates: min(2*time.Minute, ttl),
		MaxBytes: maxBytes, MaxMsgs: -1, MaxMsgsPerSubject: 1, MaxMsgSize: -1, MaxConsumers: -1,
		AllowRollup: true, AllowDirect: true, DenyDelete: true,
	}}
}
