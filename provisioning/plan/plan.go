// Package plan describes what a service needs of JetStream, as plain data.
//
// A [Plan] is made without a network. For each connection it has three lists: the
// streams that must exist, the subscriptions that feed the handlers, and the
// publications that the service sends. Names, modes and defaults are resolved once,
// when the plan is made, so nothing that reads a plan needs the service's config.
//
// A [Snapshot] says what exists, and a [Change] what it takes to get from there to
// the plan.
package plan

import (
	"slices"
	"time"
)

// Version is the format version of the plans that this package describes.
const Version = 2

// ManagementMode says who owns a stream or a consumer.
type ManagementMode string

const (
	// Auto means that the service creates the entity and keeps it up to date.
	Auto ManagementMode = "auto"
	// Manual means that someone else does: the service only reads and uses it.
	Manual ManagementMode = "manual"
)

// Kind names the preset that a stream, subscription or publication was planned
// from. It is a label for people and metrics. To learn how something behaves, read
// its other fields.
type Kind string

// The kinds of message, followed by those of the streams that hold other things.
const (
	KindTopic     Kind = "topic"
	KindEvent     Kind = "event"
	KindCommand   Kind = "command"
	KindBroadcast Kind = "broadcast"
	KindOrdered   Kind = "ordered"
	KindSchedule  Kind = "schedule"

	KindDLQ      Kind = "dlq"
	KindRetry    Kind = "retry"
	KindRegistry Kind = "registry"
	KindInbox    Kind = "inbox"
	KindCapture  Kind = "capture"
	KindCases    Kind = "cases"
	KindAudit    Kind = "audit"
)

// Plan is everything that a service needs of JetStream. It holds no server address
// and no credential.
type Plan struct {
	// Version is [Version].
	Version int    `json:"version"`
	Service string `json:"service"`
	// Connections are sorted by name.
	Connections []Connection `json:"connections"`
	// Schemas has each schema once, under the name by which a [Payload] refers to it.
	Schemas map[string]*Schema `json:"schemas,omitempty"`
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
	Strict bool `json:"strict,omitempty"`
	// RecheckInterval is how often a running service checks its bound entities again.
	RecheckInterval time.Duration `json:"recheck_interval,omitempty"`

	// UnusedKeys lists the keys of the service's config that have no effect.
	UnusedKeys []string `json:"unused_keys,omitempty"`

	// Streams has each stream once, however many subscriptions read it.
	Streams       []Stream       `json:"streams,omitempty"`
	Subscriptions []Subscription `json:"subscriptions,omitempty"`
	Publications  []Publication  `json:"publications,omitempty"`
	// Purges names the streams from which a dead letter desk deletes single messages.
	Purges []string `json:"purges,omitempty"`
	// Replays names, by stream, the consumers that a desk may rewind.
	Replays map[string][]string `json:"replays,omitempty"`

	// Leftovers is nil unless the service, having no schedule stream, looks for
	// schedules that an earlier version declared, in order to end them.
	Leftovers *Leftovers `json:"leftovers,omitempty"`

	// EssentialsOnly is set by [Connection.Essentials], and is not part of a plan file.
	EssentialsOnly bool `json:"-"`
}

// Essentials returns the connection as it is to be mended while the service runs.
// Applying it creates what is missing and widens what the handlers need, but
// rewrites no setting, which a newer replica may have changed on purpose. The one
// exception is the limits that a NestJS service has written over a shared stream.
func (c Connection) Essentials() Connection {
	c.EssentialsOnly = true
	return c
}

// Leftovers is where an earlier version of the service would have kept recurring
// schedules. The stream need not exist.
type Leftovers struct {
	Stream string `json:"stream"`
	// Holders is as in [Subscription].
	Holders string `json:"holders"`
}

// Stream returns the stream of that name, and reports whether the plan has it.
func (c Connection) Stream(name string) (Stream, bool) {
	return first(c.Streams, func(s Stream) bool { return s.Name() == name })
}

// DLQ returns the stream for dead letters, and reports whether the plan has one.
func (c Connection) DLQ() (Stream, bool) {
	return first(c.Streams, func(s Stream) bool { return s.Serves(DeadLetters) })
}

// SubscriptionsOn returns the subscriptions that read the stream of that name.
func (c Connection) SubscriptionsOn(stream string) []Subscription {
	return slices.DeleteFunc(slices.Clone(c.Subscriptions), func(s Subscription) bool { return s.Stream != stream })
}

// HandledOn returns the subjects that the service's handlers take from the stream of that name.
func (c Connection) HandledOn(stream string) []string {
	var subjects []string
	for _, s := range c.SubscriptionsOn(stream) {
		subjects = append(subjects, s.Subjects()...)
	}
	return subjects
}

// SentTo returns the subjects that the service sends to its own stream of that name.
func (c Connection) SentTo(stream string) []string {
	var subjects []string
	for _, p := range c.Publications {
		if p.Own && p.Stream == stream {
			subjects = append(subjects, p.Subject)
		}
	}
	return subjects
}

func first[T any](items []T, matches func(T) bool) (item T, found bool) {
	i := slices.IndexFunc(items, matches)
	if i < 0 {
		return item, false
	}
	return items[i], true
}
