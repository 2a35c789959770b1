package plan

import (
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Subscription is one flow of messages into handlers. It has its own workers,
// retries and health. Exactly one of Consumer, Reader and Group is set, and says
// how the messages arrive.
type Subscription struct {
	// Name is unique within the connection, but for partitions: see [Order]. A preset's is its kind.
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// ConfigKey is its block in the service's config, such as "events".
	ConfigKey string `json:"config_key,omitempty"`
	// Stream names one of the connection's streams. It is empty for a Group.
	Stream string `json:"stream,omitempty"`
	// Prefix goes before each route's pattern to give its subject. Unless it is
	// empty, it ends with a dot.
	Prefix string `json:"prefix,omitempty"`
	// Holders is the wildcard under which schedules of these messages would be kept,
	// if they can be scheduled. If the service keeps any, its [Stream] lists it too.
	Holders string `json:"holders,omitempty"`
	// Routes are sorted by pattern.
	Routes []Route `json:"routes"`
	Policy Policy  `json:"policy"`

	Consumer *Consumer `json:"consumer,omitempty"`
	Reader   *Reader   `json:"reader,omitempty"`
	Group    *Group    `json:"group,omitempty"`
}

// Subjects returns the patterns of the routes, with their prefix.
func (s Subscription) Subjects() []string {
	subjects := make([]string, len(s.Routes))
	for i, route := range s.Routes {
		subjects[i] = s.Prefix + route.Pattern
	}
	return subjects
}

// TakesRetries reports whether a retry queue can feed the subscription.
func (s Subscription) TakesRetries() bool {
	return s.Consumer != nil && !s.Policy.Replies && !s.Policy.Relays
}

// MayBackfill reports whether, on a log, the service makes a temporary consumer to give
// an added handler the messages that the subscription's own has passed over. They run
// beside the new ones, which a subscription that keeps order cannot allow.
func (s Subscription) MayBackfill() bool {
	return s.TakesRetries() && s.Consumer.Management == Auto && !s.Policy.Ticks && s.Policy.Order == nil
}

// Route leads the subjects that match a pattern to one handler.
type Route struct {
	Pattern string `json:"pattern"`
	// Timeout ends the context of each call of the handler; 0 is none.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Retry holds the delays between attempts; the last repeats. Without any, a
	// message is retried at once.
	Retry []time.Duration `json:"retry,omitempty"`
	// Keyed says that the handler gives its messages a key, by which they are kept in order.
	Keyed bool `json:"keyed,omitempty"`
	// Announcement is the subject of the key under which the handler announces
	// itself in the registry's bucket, if it does.
	Announcement string `json:"announcement,omitempty"`
	// Payload is what the handler reads, and Reply what a command's handler writes.
	Payload Payload `json:"payload,omitzero"`
	Reply   Payload `json:"reply,omitzero"`
	// Validates says that a message which lacks a needed field is refused.
	Validates bool `json:"validates,omitempty"`
}

// Policy says how a subscription's messages are handled.
type Policy struct {
	// Attempts is the limit that the service applies where the server has none;
	// -1 is no limit.
	Attempts int `json:"attempts,omitempty"`
	// Retry is as in [Route], for a message that no route matches.
	Retry []time.Duration `json:"retry,omitempty"`
	// Concurrency is how many handlers may run at once in each replica.
	Concurrency int `json:"concurrency,omitempty"`
	// OutageLimit is how long failures may be put down to an outage. If it is nil,
	// it follows from each route's retry delays.
	OutageLimit *time.Duration `json:"outage_limit,omitempty"`
	// KeepAlive is the configured time between progress acks, or 0 for the default.
	KeepAlive time.Duration `json:"keep_alive,omitempty"`
	// MaxKeepAlive is how long a message is kept alive while its handler runs.
	MaxKeepAlive time.Duration `json:"max_keep_alive,omitempty"`
	// Order is nil unless the subscription keeps order per key.
	Order *Order `json:"order,omitempty"`
	// Replies says that a caller waits for each message, which is therefore
	// answered, even with an error, and never retried.
	Replies bool `json:"replies,omitempty"`
	// Ticks says that the messages are the ticks of recurring schedules. One that
	// has not been tried yet gives way to a newer one of its schedule.
	Ticks bool `json:"ticks,omitempty"`
	// Relays says that the messages are retried dead letters. Each is passed to the
	// subscription that it names, whose policy then applies. This one is for those
	// whose subscription the replica lacks.
	Relays bool `json:"relays,omitempty"`
}

// Consumer is a durable consumer, which the service's replicas share.
type Consumer struct {
	Management ManagementMode `json:"management"`
	// Config is what Auto would create.
	Config natsjs.ConsumerConfig `json:"config"`
	// Stated is as in [Stream].
	Stated []string `json:"stated,omitempty"`
	// MinAttempts is what it takes to use every retry delay, if that is more than
	// the default. Auto raises a lower max_deliver to it.
	MinAttempts int `json:"min_attempts,omitempty"`
}

// Name is the consumer's durable name.
func (c Consumer) Name() string { return c.Config.Durable }

// Reader is an ephemeral consumer that each replica creates for itself, to handle
// every message in the order of the stream.
type Reader struct {
	// Config is that of the replica's first consumer. Its name is a prefix, and an
	// inactive_threshold that is not stated is lowered to the stream's limit.
	Config natsjs.ConsumerConfig `json:"config"`
	// Stated is as in [Stream].
	Stated []string `json:"stated,omitempty"`
}

// Group is a queue group of core NATS. No stream stores its messages.
type Group struct {
	Subject string `json:"subject"`
	Name    string `json:"name"`
}
