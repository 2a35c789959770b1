// Package provisioning describes the streams and consumers that a service needs,
// reads what a server has, and creates or updates what the service owns.
//
// A [Plan] says what is needed and a [Snapshot] what exists. Both are plain
// data: [Diff] compares them without a network, and [Apply] acts on the result.
package provisioning

import (
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// ManagementMode says who owns a stream or a consumer.
type ManagementMode string

const (
	// Auto means that the service creates the entity and keeps it up to date.
	Auto ManagementMode = "auto"
	// Manual means that someone else does: the service only reads and uses it.
	Manual ManagementMode = "manual"
)

// Kind says what a stream is for.
type Kind string

// The kinds of stream.
const (
	KindEvent     Kind = "event"
	KindCommand   Kind = "command"
	KindBroadcast Kind = "broadcast"
	KindOrdered   Kind = "ordered"
	KindSchedule  Kind = "schedule"
	KindDLQ       Kind = "dlq"
	KindRegistry  Kind = "registry"
	// KindInbox is the bucket in which an inbox records what was handled.
	KindInbox Kind = "inbox"
	// The rest are the streams of a dead letter desk.
	KindCapture Kind = "capture"
	KindCases   Kind = "cases"
	KindAudit   Kind = "audit"
)

// KeepsLatest reports whether a per-subject limit on a stream of the kind means
// "keep the latest so many", as on a log or a bucket. On a queue or a DLQ the oldest
// is still needed, so there the limit refuses the publisher.
func (k Kind) KeepsLatest() bool {
	return slices.Contains([]Kind{KindBroadcast, KindOrdered, KindRegistry, KindInbox, KindCases}, k)
}

// PlanVersion is the format version of the plans that this package makes.
const PlanVersion = 1

// DefaultReplicas is how many replicas a stream gets on a cluster, unless
// num_replicas is stated. It is the least that outlives the loss of a server.
const DefaultReplicas = 3

// Plan is everything that a service needs of JetStream, with every name, mode
// and default resolved. It holds no server address and no credential.
type Plan struct {
	// Version is [PlanVersion].
	Version int    `json:"version"`
	Service string `json:"service"`
	// Connections are sorted by name.
	Connections []Connection `json:"connections"`
}

// Connection is the part of a [Plan] that concerns one NATS system.
type Connection struct {
	Name string `json:"name"`
	// Management is the default that the entities were resolved from.
	Management ManagementMode `json:"management"`
	// Domain is the JetStream domain, if any.
	Domain string `json:"domain,omitempty"`
	// InboxPrefix is where replies arrive; empty is "_INBOX".
	InboxPrefix string `json:"inbox_prefix,omitempty"`
	// AllowDestructiveMigration lets Auto rebuild what cannot be changed in place.
	AllowDestructiveMigration bool `json:"allow_destructive_migration,omitempty"`
	// PruneFilters lets Auto narrow a consumer's filters.
	PruneFilters bool `json:"prune_filters,omitempty"`
	// PreflightStorageCheck makes it an error that the account's limits cannot be
	// read. Where they can, they are checked before any write in any case.
	PreflightStorageCheck bool `json:"preflight_storage_check,omitempty"`
	// IgnoreWarnings lists the codes of warnings to leave out of reports.
	IgnoreWarnings []string `json:"ignore_warnings,omitempty"`
	// Strict makes errors of the other warnings.
	Strict  bool     `json:"strict,omitempty"`
	Streams []Stream `json:"streams,omitempty"`
	// Targets are sorted by service.
	Targets []Target `json:"targets,omitempty"`
	// Commands lists the patterns, with their prefix, that are handled in core
	// mode. They arrive on one subscription to CommandSubject in CommandQueue.
	Commands       []string `json:"commands,omitempty"`
	CommandSubject string   `json:"command_subject,omitempty"`
	CommandQueue   string   `json:"command_queue,omitempty"`
	// Leftovers is nil unless the service, having no schedule stream, looks for
	// schedules that an earlier version declared, in order to end them.
	Leftovers *Leftovers `json:"leftovers,omitempty"`
}

// Leftovers is where an earlier version would have kept recurring schedules.
// The stream need not exist.
type Leftovers struct {
	Stream  string `json:"stream"`
	Holders string `json:"holders"`
}

// Stream is a stream that the service needs.
type Stream struct {
	Kind       Kind           `json:"kind"`
	Management ManagementMode `json:"management"`
	// Config is what Auto would create where no limit of the account or the server
	// is in the way. Unless num_replicas is stated, its value is of no account: the
	// stream gets [DefaultReplicas], or as many as the system allows.
	Config natsjs.StreamConfig `json:"config"`
	// Stated names the fields of Config, as the API does, that the service's
	// config sets. The others are defaults, which apply only at creation.
	Stated []string `json:"stated,omitempty"`
	// KeepStated says that the service's config sets how long the log keeps a
	// handled message. The time itself is in the metadata of Config.
	KeepStated bool `json:"keep_stated,omitempty"`
	// Prefix starts the subjects of the kind's messages, and ends with a dot.
	// The DLQ and the registry have none.
	Prefix string `json:"prefix,omitempty"`
	// Handled lists the handlers' patterns, with their prefix.
	Handled []string `json:"handled,omitempty"`
	// Sent lists what the service itself publishes to the stream.
	Sent []string `json:"sent,omitempty"`
	// Holders is the wildcard under which the kind keeps schedules, if it can.
	Holders string `json:"holders,omitempty"`
	// Scheduling says that the service keeps schedules there.
	Scheduling bool `json:"scheduling,omitempty"`
	// Consumer is nil if the service has no durable consumer on the stream.
	Consumer *Consumer `json:"consumer,omitempty"`
	// OrderedFilters are those of the ephemeral consumer through which each
	// replica reads an ordered stream.
	OrderedFilters []string `json:"ordered_filters,omitempty"`
	// OrderedAttempts is how many attempts an ordered message gets; -1 is no limit.
	OrderedAttempts int `json:"ordered_attempts,omitempty"`

	// essentialsOnly is set by [Stream.Essentials].
	essentialsOnly bool
	// shortfall says why Config was given fewer than the default replicas.
	shortfall string
}

// Consumer is a durable consumer that the service needs.
type Consumer struct {
	Management ManagementMode `json:"management"`
	// Config is what Auto would create.
	Config natsjs.ConsumerConfig `json:"config"`
	// Stated is as in [Stream].
	Stated []string `json:"stated,omitempty"`
	// Attempts is the limit that the service applies where the server has none;
	// -1 is no limit.
	Attempts int `json:"attempts"`
	// MinAttempts is what it takes to use every retry delay, if that is more than
	// the default. Auto raises a lower max_deliver to it.
	MinAttempts int `json:"min_attempts,omitempty"`
	// AckExtension is the configured keep-alive interval, or 0.
	AckExtension time.Duration `json:"ack_extension,omitempty"`
}

// Target lists what the service declares that it sends to another. In the plan of
// a dead letter desk, it lists what is retried or, for [KindDLQ], purged.
type Target struct {
	Service string `json:"service"`
	Kind    Kind   `json:"kind"`
	// Prefix and Holders are as in [Stream].
	Prefix  string `json:"prefix,omitempty"`
	Holders string `json:"holders,omitempty"`
	// Subjects are the declared patterns, with their prefix.
	Subjects []string `json:"subjects"`
	// Core says that they are commands in core mode, which no stream takes.
	Core bool `json:"core,omitempty"`
	// Stream is the name that the target's stream has unless it chose another.
	Stream string `json:"stream,omitempty"`
}

// Name is the stream's name.
func (s Stream) Name() string { return s.Config.Name }

// Essentials returns the stream as it is to be mended while the service runs.
// Applying it creates what is missing and widens what the handlers need, but
// rewrites no setting, which a newer replica may have changed on purpose.
func (s Stream) Essentials() Stream {
	s.essentialsOnly = true
	return s
}

func (s Stream) states(field string) bool { return slices.Contains(s.Stated, field) }

// toWrite picks, from the stated fields of s or its consumer, those to write to
// an entity that exists.
func (s Stream) toWrite(stated []string) []string {
	if s.essentialsOnly {
		return nil
	}
	return stated
}

// Name is the consumer's durable name.
func (c Consumer) Name() string { return c.Config.Durable }
