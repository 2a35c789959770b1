package jetstream

import (
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/provisioning"
)

// Kind says what sort of message, and so what stream, something concerns.
type Kind = provisioning.Kind

// The kinds of message.
const (
	KindEvent     = provisioning.KindEvent
	KindCommand   = provisioning.KindCommand
	KindBroadcast = provisioning.KindBroadcast
	KindOrdered   = provisioning.KindOrdered
	KindSchedule  = provisioning.KindSchedule
)

const (
	mib = 1 << 20
	day = 24 * time.Hour

	defaultConcurrency = 64
	// defaultAckPending leaves room for a full fetch ahead while acks are on their way.
	defaultAckPending   = 4000
	defaultMaxKeepAlive = 5 * time.Minute
	defaultShutdown     = 10 * time.Second
	defaultAttempts     = 5
	// logConsumers is for the streams on which every service, or every replica, has
	// a consumer. "Unlimited" would be less: from 2.15 a server takes it for 1,000.
	logConsumers = 100_000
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
	// shared says that every service uses the same stream.
	shared bool
	// stream holds the defaults that differ between kinds.
	stream natsjs.StreamConfig
	// consumer likewise; it is nil for a kind without a durable one.
	consumer *natsjs.ConsumerConfig
	// keep is how long a handled message stays by default, if the stream is a log.
	keep time.Duration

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
		consumer: &natsjs.ConsumerConfig{AckWait: 10 * time.Second, MaxDeliver: defaultAttempts},
		config:   func(c *connectionSettings) KindConfig { return c.Events },
		target:   func(t TargetConfig) TargetKindConfig { return t.Events },
	}
	commandKind = &kind{
		name: provisioning.KindCommand, key: "rpc", token: "cmd",
		stream: natsjs.StreamConfig{
			Retention: natsjs.WorkQueuePolicy, Discard: natsjs.DiscardNew, Duplicates: 30 * time.Second,
			MaxBytes: 64 * mib, MaxMsgs: 100_000, MaxConsumers: 50,
		},
		consumer: &natsjs.ConsumerConfig{AckWait: 20 * time.Second, MaxDeliver: 1},
		config:   func(c *connectionSettings) KindConfig { return like[KindConfig](c.RPC) },
		target:   func(t TargetConfig) TargetKindConfig { return like[TargetKindConfig](t.RPC) },
	}
	broadcastKind = &kind{
		name: provisioning.KindBroadcast, key: "broadcast", token: "broadcast", holders: "_sch", shared: true, keep: time.Hour,
		stream: natsjs.StreamConfig{
			Name: "broadcast-stream", Description: "JetStream broadcast stream (shared across services)",
			Discard: natsjs.DiscardNew, MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxConsumers: logConsumers,
		},
		consumer: &natsjs.ConsumerConfig{AckWait: 10 * time.Second, MaxDeliver: defaultAttempts},
		config:   func(c *connectionSettings) KindConfig { return c.Broadcast },
		target:   func(t TargetConfig) TargetKindConfig { return t.Broadcast },
	}
	orderedKind = &kind{
		name: provisioning.KindOrdered, key: "ordered", token: "ordered", keep: day,
		stream: natsjs.StreamConfig{
			Discard: natsjs.DiscardNew, MaxBytes: 1024 * mib, MaxMsgs: 5_000_000, MaxConsumers: logConsumers,
		},
		config: func(c *connectionSettings) KindConfig {
			config := like[KindConfig](c.Ordered)
			config.Management.Stream, config.Consumer = c.Ordered.Management, like[ConsumerConfig](c.Ordered.Consumer)
			return config
		},
		target: func(t TargetConfig) TargetKindConfig { return t.Ordered },
	}
	scheduleKind = &kind{
		name: provisioning.KindSchedule, key: "schedule", token: "sched", holders: "_cron",
		stream:   natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy, AllowMsgSchedules: true, MaxConsumers: 100},
		consumer: &natsjs.ConsumerConfig{AckWait: 10 * time.Second, MaxDeliver: defaultAttempts},
		config:   func(c *connectionSettings) KindConfig { return c.Schedule },
		target:   func(t TargetConfig) TargetKindConfig { return t.Schedule },
	}
	dlqKind = &kind{
		name: provisioning.KindDLQ, key: "dlq", token: "dlq",
		stream: natsjs.StreamConfig{
			Discard: natsjs.DiscardNew, MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxConsumers: 100,
		},
		config: func(c *connectionSettings) KindConfig {
			return KindConfig{Stream: c.DLQ.Stream, Management: ManagementConfig{Stream: c.DLQ.Management}}
		},
	}

	kinds = []*kind{commandKind, eventKind, broadcastKind, orderedKind, scheduleKind, dlqKind}
)

// like returns a T with the fields that it has in common with from.
func like[T any](from any) (to T) {
	configfile.Overlay(&to, from, "", nil)
	return to
}
