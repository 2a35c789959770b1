package planner

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/endpoint"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// input is the planner's copy of a jetstream.Config, where the fields are documented.
// It is filled by name, so each field here is spelled as it is there.
type input struct {
	Name              string
	DefaultConnection string
	// Connections stay as the user wrote them, until each is laid over the root.
	Connections map[string]any
	Targets     map[string]targetInput
	connectionInput
}

type connectionInput struct {
	Servers         []string
	Conn            *nats.Conn
	Auth            endpoint.Auth
	TLS             endpoint.TLS
	Options         []nats.Option
	Domain          string
	InboxPrefix     string
	Codec           payload.Codec
	ShutdownTimeout time.Duration
	Critical        *bool
	PublisherOnly   *bool
	Provisioning    struct {
		Management                plan.ManagementMode
		AllowDestructiveMigration *bool
		PruneFilters              *bool
		PreflightStorageCheck     *bool
		IgnoreWarnings            []string
		Strict                    *bool
		RecheckInterval           time.Duration
	}
	Registry struct {
		Bucket     string
		Management plan.ManagementMode
		Replicas   int
		TTL        time.Duration
	}
	DLQ, RetryQueue *block
	// Topics are by first token, and Subscriptions by name.
	Topics, Subscriptions map[string]block
	blocks
}

type targetInput struct {
	Connection string
	Codec      payload.Codec
	blocks
}

// blocks has a block for each kind of message.
type blocks struct{ RPC, Events, Broadcast, Ordered, Schedule block }

// block is the config of one kind of message, or of the DLQ. It has the keys of them
// all. Those that a kind does not offer to the user stay zero.
type block struct {
	SubjectPrefix string
	Management    struct{ Stream, Consumer plan.ManagementMode }
	// Stream and Consumer are structs whose JSON has the names of the JetStream API.
	// They reach the plan through [stated], so a new key of theirs needs no code here.
	Stream       any
	Consumer     any
	Concurrency  int
	Partitions   int
	Retry        []time.Duration
	Timeout      time.Duration
	AckExtension struct{ Interval, MaxDuration time.Duration }
	OutageLimit  *time.Duration
	Keep         *time.Duration
	Mode         string
	Patterns     []string
	Codec        payload.Codec
	Disabled     bool
}

// read returns a T with the fields that it has in common with from.
func read[T any](from any) (to T) {
	configfile.Overlay(&to, from, "", nil)
	return to
}

// inherit lays the config of a named connection, found at path, over the root's.
func inherit(root, own any, path string, zeroed configfile.Zeroed) connectionInput {
	alone := read[connectionInput](own)
	merged := read[connectionInput](root)
	configfile.Overlay(&merged, own, path, zeroed)

	merged.Servers = alone.Servers
	merged.Conn = alone.Conn
	// Credentials are never mixed: a connection has its own, or all of the root's.
	if alone.Auth != (endpoint.Auth{}) {
		merged.Auth = alone.Auth
	}
	// A connection that configures a DLQ has one, even if the root turns it off.
	if alone.DLQ != nil {
		merged.DLQ.Disabled = alone.DLQ.Disabled
	}
	if alone.RetryQueue != nil {
		merged.RetryQueue.Disabled = alone.RetryQueue.Disabled
	}
	return merged
}

// stated holds the fields of a stream or a consumer that the config sets, by their
// names in the JetStream API.
type stated map[string]json.RawMessage

func statedIn(table any) stated {
	var fields stated
	copyAsJSON(&fields, table)
	return fields
}

func (s stated) has(field string) bool { return s[field] != nil }

// writeTo sets the fields in a stream's or a consumer's config.
func (s stated) writeTo(config any) { copyAsJSON(config, s) }

// settings lists the fields but for the entity's name, which says which entity is
// meant and is not a setting of it.
func (s stated) settings() []string {
	fields := maps.Clone(s)
	delete(fields, "name")
	delete(fields, "durable_name")
	return slices.Sorted(maps.Keys(fields))
}

// copyAsJSON can fail only on a word that the API does not know, such as an unknown
// kind of storage. [New] reports that from the field's tag.
func copyAsJSON(to, from any) {
	data, _ := json.Marshal(from)
	_ = json.Unmarshal(data, to)
}

func isTrue(b *bool) bool { return b != nil && *b }
