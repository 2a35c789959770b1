package planner

import (
	"cmp"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	mib = 1 << 20
	day = 24 * time.Hour

	// logConsumers is the limit for streams on which every service, or every replica,
	// has a consumer. "Unlimited" would be less: from 2.15 a server takes it for 1,000.
	logConsumers = 100_000
)

// kind is a preset: all that tells one kind of message from another. The rest of the
// package reads these properties, and never asks which kind it has in hand.
type kind struct {
	name plan.Kind
	// key names its block in the config, and block picks that out.
	key   string
	block func(blocks) block
	// token is its part of the default subjects and names.
	token string
	// holders is the token under which its stream keeps schedules. It is empty if the
	// messages cannot be scheduled.
	holders string

	role plan.Role
	// shared says that all services use one stream.
	shared bool
	// defaults holds those defaults of its stream that differ between kinds.
	defaults natsjs.StreamConfig
	// keep is how long a log keeps a handled message by default.
	keep time.Duration

	// named says that the service's code names the subscriptions, and may have many.
	named bool
	// perReplica says that each replica reads every message, one at a time. Otherwise
	// the replicas share a durable consumer.
	perReplica bool
	// ackWait is the default of the durable consumer.
	ackWait time.Duration
	// replies and ticks are as in [plan.Policy].
	replies bool
	ticks   bool
}

// kinds is in the order in which a plan lists streams and subscriptions.
var kinds = []*kind{
	{
		name: plan.KindCommand, key: "rpc", block: func(b blocks) block { return b.RPC },
		token: "cmd", role: plan.Queue, ackWait: 20 * time.Second, replies: true,
		defaults: natsjs.StreamConfig{
			Retention: natsjs.WorkQueuePolicy, Duplicates: 30 * time.Second,
			MaxBytes: 64 * mib, MaxMsgs: 100_000, MaxConsumers: 50,
		},
	},
	{
		name: plan.KindEvent, key: "events", block: func(b blocks) block { return b.Events },
		token: "ev", holders: "_sch", role: plan.Queue, ackWait: 10 * time.Second,
		defaults: natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy, MaxBytes: 512 * mib, MaxMsgs: 1_000_000, MaxConsumers: 100},
	},
	{
		name: plan.KindBroadcast, key: "broadcast", block: func(b blocks) block { return b.Broadcast },
		token: "broadcast", holders: "_sch", role: plan.Log, shared: true, keep: time.Hour, ackWait: 10 * time.Second,
		defaults: natsjs.StreamConfig{
			Name: "broadcast-stream", Description: "JetStream broadcast stream (shared across services)",
			MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxConsumers: logConsumers,
		},
	},
	{
		name: plan.KindOrdered, key: "ordered", block: func(b blocks) block { return b.Ordered },
		token: "ordered", role: plan.Log, keep: day, perReplica: true,
		defaults: natsjs.StreamConfig{MaxBytes: 1024 * mib, MaxMsgs: 5_000_000, MaxConsumers: logConsumers},
	},
	{
		name: plan.KindSchedule, key: "schedule", block: func(b blocks) block { return b.Schedule },
		token: "sched", holders: "_cron", role: plan.Queue, ackWait: 10 * time.Second, ticks: true,
		defaults: natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy, MaxConsumers: 100},
	},
}

// deadLetters is the preset of the DLQ, which has a stream but no subscription.
var deadLetters = &kind{
	name: plan.KindDLQ, key: "dlq", token: "dlq", role: plan.DeadLetters,
	defaults: natsjs.StreamConfig{MaxBytes: 256 * mib, MaxMsgs: 500_000, MaxConsumers: 100},
}

// prefix starts a service's subjects of this kind, and ends with a dot. custom is the
// subject_prefix of its config, if it has one.
func (k *kind) prefix(service, custom string) string {
	switch {
	case custom != "":
		return strings.TrimSuffix(custom, ".") + "."
	case k.shared:
		return k.token + "."
	}
	return wire.Identity(service) + "." + k.token + "."
}

// holderPrefix is the same for the subjects that hold its schedules, or "".
func (k *kind) holderPrefix(service, custom string) string {
	switch {
	case k.holders == "":
		return ""
	case custom != "" || k.shared:
		return k.prefix(service, custom) + k.holders + "."
	}
	return wire.Identity(service) + "." + k.holders + "."
}

// streamName is the name of a service's stream, unless its config gives another.
func (k *kind) streamName(service string) string {
	return cmp.Or(k.defaults.Name, wire.Identity(service)+"_"+k.token+"-stream")
}

// inCore reports whether messages travel over core NATS, where no stream stores them.
// That is the default for those that a caller waits for. mode is the config's.
func (k *kind) inCore(mode string) bool { return k.replies && mode != "jetstream" }

// everythingUnder returns the wildcard for a prefix, and "" for none.
func everythingUnder(prefix string) string {
	if prefix == "" {
		return ""
	}
	return prefix + ">"
}
