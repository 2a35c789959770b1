package jetstream

import (
	"context"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/dlq/deadletter"
	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Config describes a service. It is the same table as the YAML or JSON file that
// [LoadConfig] reads; the json tags are the file's keys.
//
// Only Name and one of Servers, Conn and Connections are required. Where zero
// differs from unset, the field is a pointer: write new(30 * time.Second).
type Config struct {
	// Name is the service's. Default subjects, streams and consumers derive from it.
	Name string `json:"name,omitempty"`

	// Servers are the URLs of one NATS system.
	Servers []string `json:"servers,omitempty"`
	// Conn is a connection to use instead. The caller keeps it and closes it.
	Conn *nats.Conn `json:"-"`
	// Connections names several NATS systems instead. Each inherits the fields below.
	Connections map[string]ConnectionConfig `json:"connections,omitempty"`
	// DefaultConnection is required when there are several and none is "default".
	DefaultConnection string `json:"default_connection,omitempty"`

	// Auth holds the credentials.
	Auth AuthConfig `json:"auth,omitzero"`
	TLS  TLSConfig  `json:"tls,omitzero"`
	// Domain is the JetStream domain, for a service on a leaf node.
	Domain string `json:"domain,omitempty"`
	// InboxPrefix replaces "_INBOX" in reply subjects.
	InboxPrefix string `json:"inbox_prefix,omitempty"`
	// Options are applied to the connection last.
	Options []nats.Option `json:"-"`
	// Codec turns payloads into bytes and back. The default is JSON.
	Codec Codec `json:"-"`
	// ShutdownTimeout bounds [Module.Stop]. If it is unset, the deadline of
	// Stop's context does, and failing that 10 s.
	ShutdownTimeout time.Duration `json:"shutdown_timeout,omitempty" min:"1"`
	// PublisherOnly makes the service ignore its handlers and provision nothing.
	PublisherOnly *bool `json:"publisher_only,omitempty"`

	// Topics are keyed by the first token of their subjects, and Subscriptions by
	// the names given to [Topic.Subscribe]. Neither needs an entry. Every
	// subscription inherits the entry named "default", key by key.
	Topics        map[string]TopicConfig        `json:"topics,omitempty"`
	Subscriptions map[string]SubscriptionConfig `json:"subscriptions,omitempty"`

	Provisioning ProvisioningConfig `json:"provisioning,omitzero"`
	Events       KindConfig         `json:"events,omitzero"`
	Broadcast    KindConfig         `json:"broadcast,omitzero"`
	Ordered      OrderedConfig      `json:"ordered,omitzero"`
	Schedule     KindConfig         `json:"schedule,omitzero"`
	RPC          RPCConfig          `json:"rpc,omitzero"`
	Registry     RegistryConfig     `json:"registry,omitzero"`
	// DLQ configures the dead letter stream. If it is nil, the DLQ is on under
	// Auto and off under a connection-wide Manual.
	DLQ *DLQConfig `json:"dlq,omitempty"`
	// RetryQueue configures the queue for retried dead letters. If it is nil, an Auto
	// service that handles topics or broadcasts has one where it can.
	RetryQueue *RetryQueueConfig `json:"retry_queue,omitempty"`

	// Targets declares other services, by name, and what is sent to them.
	Targets map[string]TargetConfig `json:"targets,omitempty"`

	// Logger defaults to [slog.Default].
	Logger *slog.Logger `json:"-"`
	// OnDeadLetter is called after a dead letter is stored. With the DLQ off it
	// is called instead, and only a nil result lets the message leave its queue.
	OnDeadLetter func(context.Context, deadletter.Letter) error `json:"-"`

	// zeroed tells the keys that a file set to zero from those that it left out,
	// which alone are inherited.
	zeroed configfile.Zeroed
}

func newPlanner(cfg Config) (*planner.Planner, error) { return planner.New(cfg, cfg.zeroed) }

// ConnectionConfig describes one of a service's NATS systems. A field that is
// unset takes the value of the field of the same name in [Config], key by key;
// Auth is inherited whole or not at all.
type ConnectionConfig struct {
	Servers []string   `json:"servers,omitempty"`
	Conn    *nats.Conn `json:"-"`
	// Critical is true by default. If it is false the service boots, and stays
	// ready, without the connection, which keeps trying in the background.
	Critical *bool `json:"critical,omitempty"`

	Auth            AuthConfig         `json:"auth,omitzero"`
	TLS             TLSConfig          `json:"tls,omitzero"`
	Domain          string             `json:"domain,omitempty"`
	InboxPrefix     string             `json:"inbox_prefix,omitempty"`
	Options         []nats.Option      `json:"-"`
	Codec           Codec              `json:"-"`
	ShutdownTimeout time.Duration      `json:"shutdown_timeout,omitempty" min:"1"`
	PublisherOnly   *bool              `json:"publisher_only,omitempty"`
	Provisioning    ProvisioningConfig `json:"provisioning,omitzero"`
	Events          KindConfig         `json:"events,omitzero"`
	Broadcast       KindConfig         `json:"broadcast,omitzero"`
	Ordered         OrderedConfig      `json:"ordered,omitzero"`
	Schedule        KindConfig         `json:"schedule,omitzero"`
	RPC             RPCConfig          `json:"rpc,omitzero"`
	Registry        RegistryConfig     `json:"registry,omitzero"`
	DLQ             *DLQConfig         `json:"dlq,omitempty"`
	RetryQueue      *RetryQueueConfig  `json:"retry_queue,omitempty"`

	Topics        map[string]TopicConfig        `json:"topics,omitempty"`
	Subscriptions map[string]SubscriptionConfig `json:"subscriptions,omitempty"`
}

// AuthConfig holds one way to log in.
type AuthConfig struct {
	// CredsFile is read again at every reconnect, so it can be rotated.
	CredsFile string `json:"creds_file,omitempty"`
	// NKeyFile holds a user's seed.
	NKeyFile string `json:"nkey_file,omitempty"`
	Token    string `json:"token,omitempty"`
	User     string `json:"user,omitempty"`
	Password string `json:"password,omitempty"`
}

// TLSConfig names PEM files, which are read again at every reconnect.
type TLSConfig struct {
	// CAFile replaces the system's roots.
	CAFile string `json:"ca_file,omitempty"`
	// CertFile and KeyFile identify the service, for mutual TLS.
	CertFile string `json:"cert_file,omitempty"`
	KeyFile  string `json:"key_file,omitempty"`
}

// ManagementMode says who owns a stream or a consumer.
type ManagementMode = plan.ManagementMode

const (
	// Auto means that the service creates the entity and keeps it up to date.
	Auto = plan.Auto
	// Manual means that the service only binds to it, after proving that it fits.
	Manual = plan.Manual
)

// ProvisioningConfig says how a connection treats its infrastructure.
type ProvisioningConfig struct {
	// Management is the mode of every entity that sets none. The default is [Auto].
	Management ManagementMode `json:"management,omitempty" oneof:"auto manual"`
	// AllowDestructiveMigration lets Auto rebuild a stream or consumer for a
	// change that the server cannot make in place.
	AllowDestructiveMigration *bool `json:"allow_destructive_migration,omitempty"`
	// PruneFilters lets Auto narrow a consumer's filters to today's handlers.
	PruneFilters *bool `json:"prune_filters,omitempty"`
	// PreflightStorageCheck makes it an error if the account's limits may not be read.
	// Where they can be read, they are always checked before any stream is created.
	PreflightStorageCheck *bool `json:"preflight_storage_check,omitempty"`
	// IgnoreWarnings lists the codes of warnings to leave out.
	IgnoreWarnings []string `json:"ignore_warnings,omitempty"`
	// Strict makes the other warnings stop the boot.
	Strict *bool `json:"strict,omitempty"`
	// RecheckInterval is how often a running service checks its bound entities
	// again. The default is 5 min.
	RecheckInterval time.Duration `json:"recheck_interval,omitempty" min:"1"`
}

// TargetConfig describes a service that this one sends to.
type TargetConfig struct {
	// Connection defaults to the default connection.
	Connection string `json:"connection,omitempty"`
	// Codec defaults to the connection's.
	Codec     Codec            `json:"-"`
	Events    TargetKindConfig `json:"events,omitzero"`
	Broadcast TargetKindConfig `json:"broadcast,omitzero"`
	Ordered   TargetKindConfig `json:"ordered,omitzero"`
	Schedule  TargetKindConfig `json:"schedule,omitzero"`
	RPC       TargetRPCConfig  `json:"rpc,omitzero"`
}

// TargetKindConfig describes where a target takes one kind of message.
type TargetKindConfig struct {
	// SubjectPrefix is the one that the target has configured, if any.
	SubjectPrefix string `json:"subject_prefix,omitempty"`
	// Patterns lists what is sent, for the checks and for exported permissions, where
	// [Module.Sends] does not. It does not limit what can be sent.
	Patterns []string `json:"patterns,omitempty"`
}

// TargetRPCConfig is a [TargetKindConfig] for commands.
type TargetRPCConfig struct {
	SubjectPrefix string   `json:"subject_prefix,omitempty"`
	Patterns      []string `json:"patterns,omitempty"`
	// Mode must be the target's own. It and Timeout default to the caller's.
	Mode    RPCMode       `json:"mode,omitempty" oneof:"core jetstream"`
	Timeout time.Duration `json:"timeout,omitempty" min:"1"`
}
