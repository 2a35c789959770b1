package jetstream

import (
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/provisioning"
)

// Kind says what sort of message, and so what stream, something concerns.
type Kind = provisioning.Kind

const (
	mib = 1 << 20
	day = 24 * time.Hour

	defaultConcurrency  = 64
	defaultMaxKeepAlive = 5 * time.Minute
	defaultShutdown     = 10 * time.Second
)

var defaultRetry = []time.Duration{2 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute}

// kind is all that tells one kind of message from another before it is handled.
type kind struct {
	name Kind
	// key is its block in the config.
	key string
	// token is its part of the default subjects and names.
	token string
	// holders is the token under which it keeps schedules, if it can.
	holders string
	// stream holds the defaults that differ between kinds.
	stream natsjs.StreamConfig
	// consumer likewise; it is nil for a kind without a durable one.
	consumer *natsjs.ConsumerConfig

	config func(*connectionSettings) KindConfig
	target func(TargetConfig) TargetKindConfig
}

var (
	eventKind = &kind{
		name: provisioning.KindEvent, key: "events", token: "ev", holders: "_sch",
		stream: natsjs.StreamConfig{
			Retention: natsjs.WorkQueuePolicy, Discard: natsjs.DiscardNew,
			MaxBytes: 512 * mib, MaxMsgs: 1_000_000, MaxConsumers: 100,
		},
		consumer: &natsjs.ConsumerConfig{AckWait: 10 * time.Second, MaxDeliver: 5},
		config:   func(c *connectionSettings) KindConfig { return c.Events },
		target:   func(t TargetConfig) TargetKindConfig { return t.Events },
	}
	dlqKind = &kind{
		name: provisioning.KindDLQ, key: "dlq", token: "dlq",
		stream: natsjs.StreamConfig{
			Discard: natsjs.DiscardNew, MaxAge: 30 * day,
			MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxConsumers: 100,
		},
		config: func(c *connectionSettings) KindConfig {
			return KindConfig{Stream: c.DLQ.Stream, Management: ManagementConfig{Stream: c.DLQ.Management}}
		},
	}

	kinds = []*kind{eventKind, dlqKind}
)
