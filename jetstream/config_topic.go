package jetstream

import "time"

// TopicConfig configures the stream of the topics that start with one token.
//
// A service that only subscribes never writes these settings. It needs only the
// stream's name, if that is not the token, and takes the rest as a Manual stream does.
type TopicConfig struct {
	// Management is the stream's. For a service that only subscribes, [Manual] means
	// that the stream must exist at the boot, where [Auto] would wait for it.
	Management ManagementMode `json:"management,omitempty" oneof:"auto manual"`
	// Stream is by default named after the token, and takes "{token}.>".
	Stream StreamConfig `json:"stream,omitzero"`
	// Keep is the age up to which a message stays although every subscription has handled
	// it, for replays and for subscriptions that are added later. The default is 7 days.
	// A stream that is nearly full gives up handled messages sooner.
	Keep *time.Duration `json:"keep,omitempty" min:"0"`
	// Codec is for publishing and subscribing alike. It defaults to the connection's.
	Codec Codec `json:"-"`
}

// SubscriptionConfig configures one subscription to topics. The fields that it shares
// with [KindConfig] mean the same, and have the same defaults.
type SubscriptionConfig struct {
	// Management is the consumer's.
	Management   ManagementMode     `json:"management,omitempty" oneof:"auto manual"`
	Consumer     ConsumerConfig     `json:"consumer,omitzero"`
	Concurrency  int                `json:"concurrency,omitempty" min:"1"`
	Retry        []time.Duration    `json:"retry,omitempty" min:"0"`
	Timeout      time.Duration      `json:"timeout,omitempty" min:"0"`
	AckExtension AckExtensionConfig `json:"ack_extension,omitzero"`
	OutageLimit  *time.Duration     `json:"outage_limit,omitempty" min:"0"`
	Partitions   int                `json:"partitions,omitempty" min:"1"`
}
