package binder_test

import (
	"slices"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// design is a stream and a consumer that follow all the advice.
type design struct {
	stream   plan.FoundStream
	consumer plan.FoundConsumer
	capture  string
	server   int
}

func (d design) lint() binder.Report {
	capture := natsjs.StreamConfig{Name: "CAPTURE", Subjects: []string{d.capture}, MaxAge: time.Hour, Replicas: 3}
	return binder.Lint(plan.Snapshot{
		ServerMinor: d.server,
		Streams:     map[string]plan.FoundStream{"JOBS": d.stream, "CAPTURE": {StreamInfo: natsjs.StreamInfo{Config: capture}}},
		Consumers:   map[string][]plan.FoundConsumer{"JOBS": {d.consumer}},
	})
}

func TestEachLintRuleFiresAndItsNearMissDoesNot(t *testing.T) {
	t.Parallel()
	_, advice := documentedCodes(t)
	for _, c := range []struct {
		code            string
		nearMiss, fault func(*design)
	}{
		{"unstated-policy", func(d *design) { d.stream.Written = []string{"retention", "storage", "max_age", "discard"} },
			func(d *design) { d.stream.Written = d.stream.Written[1:] }},
		{"unbounded-stream", func(d *design) { d.stream.Config.MaxBytes, d.stream.Config.MaxMsgs = -1, 10 },
			func(d *design) { d.stream.Config.MaxMsgs = -1 }},
		{"unbounded-stream", func(d *design) { d.stream.Config.MaxBytes, d.stream.Unknown = -1, []string{"max_bytes"} },
			func(d *design) { d.stream.Unknown = nil }},
		{"expires-unhandled", func(d *design) { d.stream.Config.MaxAge, d.stream.Config.Retention = time.Hour, natsjs.LimitsPolicy },
			func(d *design) { d.stream.Config.Retention = natsjs.WorkQueuePolicy }},
		{"evicts-unhandled", func(d *design) {
			d.stream.Config.Discard, d.stream.Config.Retention = natsjs.DiscardOld, natsjs.LimitsPolicy
		},
			func(d *design) { d.stream.Config.Retention = natsjs.WorkQueuePolicy }},
		{"few-replicas", func(d *design) { d.stream.Config.Replicas, d.server = 1, 15 },
			func(d *design) { d.stream.Cluster = &natsjs.ClusterInfo{Name: "east"} }},
		{"memory-storage", func(*design) {}, func(d *design) { d.stream.Config.Storage = natsjs.MemoryStorage }},
		{"consumer-limit", func(d *design) { d.stream.State.Consumers = 799 }, func(d *design) { d.stream.State.Consumers = 800 }},
		{"consumer-limit", func(d *design) { d.stream.State.Consumers, d.server = 900, 14 }, func(d *design) { d.server = 15 }},
		{"sourced-sequence", func(*design) {}, func(d *design) { d.stream.Config.Mirror = &natsjs.StreamSource{Name: "ORIGIN"} }},
		{"ack-policy", func(d *design) { d.consumer.Config.AckPolicy, d.consumer.Config.Durable = natsjs.AckNonePolicy, "" },
			func(d *design) { d.consumer.Config.Durable = "worker" }},
		{"unbounded-ack-pending", func(d *design) { d.consumer.Config.MaxAckPending = 1e6 }, func(d *design) { d.consumer.Config.MaxAckPending = -1 }},
		{"unlimited-deliveries", func(d *design) { d.consumer.Config.MaxDeliver, d.stream.Config.Retention = -1, natsjs.LimitsPolicy },
			func(d *design) { d.stream.Config.Retention = natsjs.WorkQueuePolicy }},
		{"no-flow-control", func(d *design) { d.consumer.Config.DeliverSubject, d.consumer.Config.FlowControl = "push", true },
			func(d *design) { d.consumer.Config.FlowControl = false }},
		{"advisory-uncaptured", func(d *design) { d.capture = "$JS.EVENT.ADVISORY.CONSUMER.*.JOBS.*" },
			func(d *design) { d.capture = "$JS.EVENT.ADVISORY.CONSUMER.*.OTHER.*" }},
	} {
		d := design{capture: "$JS.EVENT.>"}
		d.stream.Config = natsjs.StreamConfig{Name: "JOBS", Retention: natsjs.WorkQueuePolicy, Discard: natsjs.DiscardNew, MaxBytes: 1 << 20, Replicas: 3}
		d.consumer.Name, d.consumer.Config = "worker", natsjs.ConsumerConfig{Durable: "worker", MaxDeliver: 3}
		c.nearMiss(&d)
		assert.Empty(t, d.lint().Findings, c.code)
		c.fault(&d)
		report := d.lint()
		assert.Equal(t, []string{"warning " + c.code}, verdicts(report))
		assert.False(t, slices.ContainsFunc(report.Findings, func(f binder.Finding) bool { return f.Fix == "" }), c.code)
		assert.Contains(t, advice, c.code)
	}
}
