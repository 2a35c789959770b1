package main

import (
	"context"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/nack"
)

const (
	broadcasts = "broadcast-stream"
	orderedLog = "orders__microservice_ordered-stream"

	// earlierPlans holds plan files as the first release wrote them.
	earlierPlans = "../../internal/dev/upgrade/testdata/"
)

// boundPlan is that of a bind-only service with every kind of handler, and more lines of config.
func boundPlan(t *testing.T, config string) string {
	t.Helper()
	return planFile(t, "name: orders\nprovisioning: {management: manual}\ndlq: {}\nrpc: {mode: jetstream}\n"+config,
		"--event=placed", "--command=quote", "--broadcast=price", "--ordered=ledger", "--recurring=report")
}

// exported returns the streams of the NACK export by name, once they have passed
// a strict check against the plans, which are given as flags.
func exported(t *testing.T, plans []string, flags ...string) map[string]natsjs.StreamConfig {
	t.Helper()
	manifests := expect(t, exitSound, append(append([]string{"export", "nack"}, plans...), flags...)...).stdout
	assert.NotContains(t, manifests, wire.Keep)
	expect(t, exitSound, append([]string{"check", "--strict", "--nack", file(t, "streams.yaml", manifests)}, plans...)...)
	snapshot, err := nack.Read("export", strings.NewReader(manifests))
	require.NoError(t, err)
	require.NotEmpty(t, snapshot.Streams)
	streams := map[string]natsjs.StreamConfig{}
	for name, stream := range snapshot.Streams {
		streams[name] = stream.Config
	}
	return streams
}

func plans(paths ...string) (flags []string) {
	for _, path := range paths {
		flags = append(flags, "--plan", path)
	}
	return flags
}

func TestExportsHaveThreeReplicasAndNoDefaultThatDeletes(t *testing.T) {
	t.Parallel()
	for name, plan := range map[string]string{
		"a service":          boundPlan(t, ""),
		"an Auto service":    planFile(t, "name: orders", "--broadcast=price", "--ordered=ledger"),
		"the desk":           file(t, "desk.json", expect(t, exitSound, "dlq", "plan", "--manual").stdout),
		"an earlier service": earlierPlans + "orders.plan.json",
		"an earlier desk":    earlierPlans + "desk.plan.json",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			streams := exported(t, plans(plan))
			for name, stream := range streams {
				assert.Equal(t, 3, stream.Replicas, name)
				assert.Zero(t, stream.MaxAge, name)
				if !stream.AllowMsgSchedules {
					assert.Equal(t, natsjs.DiscardNew, stream.Discard, name)
					assert.Equal(t, name == broadcasts, stream.Retention == natsjs.InterestPolicy, name)
					assert.Equal(t, name == "JETBIND_DLQ_CASES", stream.MaxMsgsPerSubject > 0 && !stream.DiscardNewPerSubject, name)
				}
			}
			assert.Equal(t, len(streams), strings.Count(expect(t, exitSound, "export", "nats", "-p", plan).stdout, `"num_replicas": 3`))
			terraform := strings.Join(strings.Fields(expect(t, exitSound, "export", "terraform", "-p", plan, "--replicas=5").stdout), " ")
			assert.Equal(t, len(streams), strings.Count(terraform, "replicas = 5"))
		})
	}
}

func TestStatedReplicasWinOverTheFlag(t *testing.T) {
	t.Parallel()
	billing := planFile(t, "name: billing\nbroadcast: {stream: {num_replicas: 1}}", "--broadcast=price")
	orders := boundPlan(t, "events: {stream: {persist_mode: async}}\nordered: {stream: {num_replicas: 2}}")
	streams := exported(t, plans(billing, orders), "--replicas=5")
	assert.Equal(t, 1, streams[broadcasts].Replicas, "one of its services states it")
	assert.Equal(t, 2, streams[orderedLog].Replicas)
	assert.Equal(t, 1, streams["orders__microservice_ev-stream"].Replicas, "the server replicates no async stream")
	assert.Equal(t, 5, streams["orders__microservice_dlq-stream"].Replicas)
}

func TestExportSaysWhatToStateWhenItCannotWriteAStream(t *testing.T) {
	t.Parallel()
	for config, key := range map[string]string{
		"broadcast: {stream: {allow_msg_schedules: true}}": "broadcast.stream.max_age",
		"broadcast: {stream: {retention: limits}}":         "broadcast.stream.max_age",
		"ordered: {consumer: {deliver_policy: new}}":       "ordered.stream.max_age",
		"ordered: {consumer: {deliver_policy: last}}":      "ordered.stream.max_age",
		"events: {stream: {retention: limits}}":            "events.stream.max_age",
		"events: {consumer: {deliver_policy: new}}":        "events.consumer.deliver_policy",
		"events: {consumer: {num_replicas: 1}}":            "events.consumer.num_replicas",
	} {
		plan := boundPlan(t, config)
		for _, format := range streamFormats {
			o := expect(t, exitFailed, "export", format, "-p", plan)
			assert.Contains(t, o.stderr, key, config)
			assert.Empty(t, o.stdout, config)
		}
		expect(t, exitSound, "export", "permissions", "-p", plan)
	}
}

func TestAStatedLimitIsExportedInPlaceOfInterest(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		config, stream string
		maxAge         time.Duration
	}{
		{"broadcast: {stream: {max_age: 2h}}", broadcasts, 2 * time.Hour},
		{"broadcast: {stream: {max_age: 2h, allow_msg_schedules: true}}", broadcasts, 2 * time.Hour},
		{"broadcast: {stream: {max_age: 0, allow_msg_schedules: true}}", broadcasts, 0},
		{"ordered: {consumer: {deliver_policy: new}, stream: {max_age: 2h}}", orderedLog, 2 * time.Hour},
	} {
		stream := exported(t, plans(boundPlan(t, c.config)))[c.stream]
		assert.Equal(t, natsjs.LimitsPolicy, stream.Retention, c.config)
		assert.Equal(t, c.maxAge, stream.MaxAge, c.config)
	}
}

func TestServicesMustAgreeOnTheAgeOfBroadcasts(t *testing.T) {
	t.Parallel()
	const aged = "broadcast: {stream: {max_age: 2h}}"
	billing := func(config string) string {
		return planFile(t, "name: billing\nprovisioning: {management: manual}\n"+config, "--broadcast=price")
	}
	assert.Contains(t, expect(t, exitFailed, "export", "nack", "-p", boundPlan(t, aged), "-p", billing("")).stderr, "set broadcast.stream.max_age in each")
	assert.Equal(t, 2*time.Hour, exported(t, plans(boundPlan(t, aged), billing(aged)))[broadcasts].MaxAge)
}

func TestASenderThatSizesTheBroadcastStreamLeavesItInterest(t *testing.T) {
	t.Parallel()
	sender := planFile(t, "name: shop\nprovisioning: {management: manual}\nbroadcast: {stream: {max_bytes: 1GiB}}", "--event=placed")
	stream := exported(t, plans(sender, boundPlan(t, "")))[broadcasts]
	assert.Equal(t, natsjs.InterestPolicy, stream.Retention)
	assert.EqualValues(t, 1<<30, stream.MaxBytes)
}

func TestReplicasFlagIsRefusedWhereItMeansNothing(t *testing.T) {
	t.Parallel()
	plan := ordersPlan(t, "created")
	assert.Contains(t, expect(t, exitFailed, "export", "nack", "-p", plan, "--replicas=0").stderr, "from 1 to 5")
	assert.Contains(t, expect(t, exitFailed, "export", "nack", "-p", plan, "--replicas=6").stderr, "from 1 to 5")
	assert.Contains(t, expect(t, exitFailed, "export", "permissions", "-p", plan, "--replicas=3").stderr, "--replicas is for")
}

func TestSharedStreamsCanBeExportedApart(t *testing.T) {
	t.Parallel()
	const worker = "events: {consumer: {durable_name: worker}}"
	orders := boundPlan(t, worker)
	billing := planFile(t, "name: billing\nprovisioning: {management: manual}\n"+worker, "--broadcast=price", "--event=paid")
	export := func(format string, flags ...string) string {
		return expect(t, exitSound, append([]string{"export", format}, flags...)...).stdout
	}
	check := append([]string{"check", "--strict", "--nack=-"}, plans(orders, billing)...)

	o := piped(t, export("nack", "-p", orders)+export("nack", "-p", billing), check...)
	assert.Contains(t, o.stderr, "are both the Stream broadcast-stream")

	shared := export("nack", "-p", orders, "-p", billing, "--shared=only")
	assert.Equal(t, 1, strings.Count(shared, "kind:"))
	o = piped(t, shared+export("nack", "-p", orders, "--shared=omit")+export("nack", "-p", billing, "--shared=omit"), check...)
	assert.Equal(t, exitSound, o.status, o.stdout+o.stderr)

	assert.Regexp(t, `stream_id += "JETSTREAM_STREAM_broadcast-stream"`, export("terraform", "-p", orders, "--shared=omit"))
	assert.NotContains(t, export("nats", "-p", orders, "--shared=omit", "--shared-stream", orderedLog), orderedLog)
	for _, format := range streamFormats {
		assert.Equal(t, export(format, plans(orders, billing)...), export(format, plans(billing, orders)...), format)
	}
}

func TestATopicsStreamIsExportedByItsPublisherAlone(t *testing.T) {
	t.Parallel()
	const placed jetstream.Topic[int] = "orders.placed"
	planOf := func(name string, register func(*jetstream.Module)) string {
		m, err := jetstream.NewModule(jetstream.Config{Name: name, Servers: []string{"127.0.0.1"}})
		require.NoError(t, err)
		register(m)
		p, err := m.Plan()
		require.NoError(t, err)
		var text strings.Builder
		require.NoError(t, provisioning.WritePlan(&text, p))
		return file(t, "plan.json", text.String())
	}
	shop := planOf("shop", func(m *jetstream.Module) { m.Publishes(placed) })
	billing := planOf("billing", func(m *jetstream.Module) {
		placed.Subscribe(m, "invoices", func(context.Context, *jetstream.Message[int]) error { return nil })
	})

	assert.Equal(t, exported(t, plans(shop))["orders"], exported(t, plans(billing, shop))["orders"])
	for format, declaration := range map[string]string{"terraform": `"jetstream_stream" "orders"`, "nack": "  name: orders\n", "nats": `"name": "orders"`} {
		alone := expect(t, exitSound, "export", format, "-p", billing).stdout
		assert.Contains(t, alone, "billing_invoices", format)
		assert.NotContains(t, alone, declaration, format)
		assert.NotContains(t, alone, wire.Owner, format)
		assert.Contains(t, expect(t, exitSound, "export", format, "-p", billing, "-p", shop).stdout, declaration, format)
	}
	assert.Contains(t, expect(t, exitSound, "export", "terraform", "-p", billing).stdout, `"JETSTREAM_STREAM_orders"`)
	expect(t, exitSound, "check", "-p", billing, "-s", devServer(t, "-p", billing).URL())
}

func TestARetryQueueKeepsItsLimitForEachSubscription(t *testing.T) {
	t.Parallel()
	queue := exported(t, plans(boundPlan(t, "retry_queue: true")))["orders__microservice_retry-stream"]
	assert.EqualValues(t, 10_000, queue.MaxMsgsPerSubject)
	assert.True(t, queue.DiscardNewPerSubject)
}
