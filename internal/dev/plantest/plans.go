// Package plantest generates plans, and tests the formats that they are exported to.
package plantest

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

var (
	// words are valid in names and subjects, and mean something to HCL, YAML or a shell.
	words    = rapid.SampledFrom([]string{"orders", "Orders-2", "7", "true", `a"b`, "${x}", "%{y}", "{{z}}", "it's#1", "größe"})
	texts    = rapid.SampledFrom([]string{"plain", "no", "1.0", `say "hi" \n`, "${var.x} $${y} %{if}", "two\nlines: #", "größe <&>"})
	patterns = rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "a.b", "a.*", "b.>", "c.*.d", `q"${r}`}), 1, 3, rapid.ID)
	modes    = rapid.SampledFrom([]jetstream.ManagementMode{"", jetstream.Auto, jetstream.Manual})

	subscriptionConfigs = rapid.Map(rapid.IntRange(0, 3), func(n int) jetstream.SubscriptionConfig {
		return jetstream.SubscriptionConfig{Partitions: n}
	})

	handledKinds = rapid.SliceOfNDistinct(rapid.SampledFrom([]plan.Kind{
		plan.KindEvent, plan.KindBroadcast, plan.KindOrdered, plan.KindSchedule, plan.KindCommand,
	}), 1, -1, rapid.ID)
)

// Plans generates the plans of services with one connection, from configs and
// handlers that give no cause for a warning. Durations are whole seconds.
func Plans() *rapid.Generator[plan.Plan] {
	return rapid.Custom(func(t *rapid.T) plan.Plan {
		cfg, kinds := config(t), handledKinds.Draw(t, "kinds")
		if !slices.Contains(kinds, plan.KindBroadcast) {
			cfg.Broadcast.Stream = jetstream.StreamConfig{} // or the plan has the stream without a consumer
		}
		cfg.Broadcast.Partitions = oneOf(t, "partitions", 1, 3)
		cfg.Subscriptions = maybe(t, "subscriptions", rapid.MapOfN(words, subscriptionConfigs, 1, 2))
		hasDLQ := cfg.DLQ != nil && !cfg.DLQ.Disabled
		if hasDLQ {
			cfg.RetryQueue = oneOf(t, "retry queue", &jetstream.RetryQueueConfig{})
		}
		m, err := jetstream.NewModule(cfg)
		require.NoError(t, err)
		handle(t, m, kinds, cfg.Broadcast.Partitions > 0)
		subscribe(t, m, cfg.Subscriptions)
		p, err := m.Plan()
		require.NoError(t, err)
		return p
	})
}

// maybe returns the zero value two times in three.
func maybe[T any](t *rapid.T, label string, values *rapid.Generator[T]) (value T) {
	if rapid.IntRange(0, 2).Draw(t, "has "+label) == 2 {
		value = values.Draw(t, label)
	}
	return value
}

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return maybe(t, label, rapid.SampledFrom(values))
}

// named is a word, made distinct by the suffix, or nothing.
func named(t *rapid.T, label, suffix string) string {
	return maybe(t, label, rapid.Map(words, func(word string) string { return word + suffix }))
}

func config(t *rapid.T) jetstream.Config {
	rpc, ordered := kindConfig(t, plan.KindCommand), kindConfig(t, plan.KindOrdered)
	cfg := jetstream.Config{
		Name: words.Draw(t, "service"), Servers: []string{"127.0.0.1"},
		Domain: oneOf(t, "domain", "hub"), InboxPrefix: oneOf(t, "inbox", "_in.box"),
		Provisioning: jetstream.ProvisioningConfig{Management: modes.Draw(t, "mode")},
		Events:       kindConfig(t, plan.KindEvent),
		Broadcast:    kindConfig(t, plan.KindBroadcast),
		Schedule:     kindConfig(t, plan.KindSchedule),
		Ordered:      jetstream.OrderedConfig{SubjectPrefix: ordered.SubjectPrefix, Management: ordered.Management.Stream, Stream: ordered.Stream},
		RPC: jetstream.RPCConfig{
			Mode: oneOf(t, "rpc mode", jetstream.RPCJetStream), SubjectPrefix: rpc.SubjectPrefix,
			Management: rpc.Management, Stream: rpc.Stream, Consumer: rpc.Consumer,
		},
		Registry: jetstream.RegistryConfig{Bucket: oneOf(t, "bucket", "services"), TTL: oneOf(t, "registry ttl", 10*time.Minute)},
	}
	if cfg.RPC.Mode != jetstream.RPCJetStream { // only stored commands have a stream and a consumer
		cfg.RPC.Stream, cfg.RPC.Consumer = jetstream.StreamConfig{}, jetstream.ConsumerConfig{}
	}
	if rapid.Bool().Draw(t, "states dlq") {
		cfg.DLQ = &jetstream.DLQConfig{Disabled: oneOf(t, "no dlq", true), Stream: streamConfig(t, plan.KindDLQ)}
	}
	sent := func(label string) []string { return maybe(t, label, patterns) }
	cfg.Targets = map[string]jetstream.TargetConfig{
		cfg.Name: {Events: jetstream.TargetKindConfig{Patterns: sent("events to itself")}},
		"payments": {
			Events:   jetstream.TargetKindConfig{Patterns: sent("events"), SubjectPrefix: oneOf(t, "target's prefix", "pay")},
			Schedule: jetstream.TargetKindConfig{Patterns: sent("schedules")},
			RPC:      jetstream.TargetRPCConfig{Patterns: sent("commands")},
		},
	}
	return cfg
}

func kindConfig(t *rapid.T, kind plan.Kind) jetstream.KindConfig {
	return jetstream.KindConfig{
		SubjectPrefix: named(t, "prefix", "."+string(kind)),
		Management:    jetstream.ManagementConfig{Stream: maybe(t, "stream mode", modes), Consumer: maybe(t, "consumer mode", modes)},
		Stream:        streamConfig(t, kind),
		Consumer: jetstream.ConsumerConfig{
			DurableName:   named(t, "durable", "_worker"),
			Description:   maybe(t, "description", rapid.Ptr(texts, false)),
			MaxDeliver:    oneOf(t, "max_deliver", new(1), new(20)),
			AckWait:       oneOf(t, "ack_wait", time.Second, 90*time.Second),
			MaxAckPending: oneOf(t, "max_ack_pending", new(1), new(-1), new(20000)),
			MaxWaiting:    oneOf(t, "max_waiting", 64),
			MaxBatch:      oneOf(t, "max_batch", new(100)),
			MaxExpires:    oneOf(t, "max_expires", new(time.Minute)),
			MemStorage:    oneOf(t, "mem_storage", new(true), new(false)),
			Metadata:      metadata(t),
		},
	}
}

func streamConfig(t *rapid.T, kind plan.Kind) jetstream.StreamConfig {
	s := jetstream.StreamConfig{
		Name:            named(t, "stream", "_"+string(kind)),
		Description:     maybe(t, "description", rapid.Ptr(texts, false)),
		Storage:         oneOf(t, "storage", "file", "memory"),
		Replicas:        oneOf(t, "replicas", 1, 3),
		MaxMsgSize:      oneOf(t, "max_msg_size", new(int32(-1)), new(int32(4096))),
		DuplicateWindow: oneOf(t, "duplicate_window", 20*time.Second),
		Compression:     oneOf(t, "compression", "none", "s2"),
		DenyDelete:      oneOf(t, "deny_delete", new(true)),
		AllowDirect:     oneOf(t, "allow_direct", new(false)),
		AllowMsgTTL:     oneOf(t, "allow_msg_ttl", new(true)),
		AllowAtomic:     oneOf(t, "allow_atomic", new(true)),
		Metadata:        metadata(t),
	}
	if kind == plan.KindSchedule {
		return s
	}
	s.MaxAge = oneOf(t, "max_age", new(time.Duration(0)), new(time.Minute), new(72*time.Hour))
	if kind == plan.KindEvent || kind == plan.KindBroadcast {
		s.AllowMsgSchedules = oneOf(t, "allow_msg_schedules", new(true))
	}
	if kind == plan.KindBroadcast && s.AllowMsgSchedules != nil && s.MaxAge == nil {
		s.MaxAge = new(time.Hour) // or the exports ask for one
	}
	if s.AllowMsgSchedules == nil { // with schedules, a size limit evicts
		s.MaxBytes = oneOf(t, "max_bytes", new(int64(-1)), new(int64(1<<20)), new(int64(1<<53+1)))
		s.MaxMsgs = oneOf(t, "max_msgs", new(int64(0)), new(int64(1000)))
		s.MaxMsgsPerSubject = oneOf(t, "max_msgs_per_subject", new(int64(0)), new(int64(10)))
	}
	return s
}

func metadata(t *rapid.T) map[string]string {
	return maybe(t, "metadata", rapid.MapOfN(words, texts, 1, 2))
}

func handle(t *rapid.T, m *jetstream.Module, kinds []plan.Kind, keyed bool) {
	accept := func(context.Context, *jetstream.Message[int]) error { return nil }
	answer := func(context.Context, *jetstream.Message[int]) (int, error) { return 0, nil }
	options := oneOf(t, "meta", []jetstream.HandleOption{jetstream.WithMeta("meta")})
	var ordering []jetstream.HandleOption
	if keyed {
		ordering = append(ordering, jetstream.OrderBy(func(msg *jetstream.Message[int]) string { return msg.Subject }))
	}
	register := map[plan.Kind]func(string){
		plan.KindEvent:     func(p string) { jetstream.Event[int](p).Handle(m, accept, options...) },
		plan.KindBroadcast: func(p string) { jetstream.Broadcast[int](p).Handle(m, accept, ordering...) },
		plan.KindOrdered:   func(p string) { jetstream.Ordered[int](p).Handle(m, accept) },
		plan.KindSchedule:  func(p string) { jetstream.Recurring[int](p).Handle(m, accept) },
		plan.KindCommand:   func(p string) { jetstream.Command[int, int](p).Handle(m, answer) },
	}
	for _, kind := range kinds {
		for _, pattern := range patterns.Draw(t, "handled") {
			register[kind](pattern)
		}
	}
}

// subscribe has the service publish its topics too, or their stream would be another's to export.
func subscribe(t *rapid.T, m *jetstream.Module, subscriptions map[string]jetstream.SubscriptionConfig) {
	accept := func(context.Context, *jetstream.Message[int]) error { return nil }
	for _, name := range slices.Sorted(maps.Keys(subscriptions)) {
		var order jetstream.HandleOption
		if subscriptions[name].Partitions > 0 {
			order = jetstream.OrderBy(func(msg *jetstream.Message[int]) string { return msg.Subject })
		}
		m.Publishes(jetstream.Topic[int]("news.>"))
		jetstream.Topic[int]("news."+patterns.Draw(t, "subscribed")[0]).Subscribe(m, name, accept, order)
	}
}
