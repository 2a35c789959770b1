package jetstream_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

const bareService = "name: orders\nservers: [127.0.0.1]\n"

func acceptEvent(context.Context, *jetstream.Message[int]) error { return nil }

func handleAll(m *jetstream.Module, events ...jetstream.Event[int]) *jetstream.Module {
	for _, event := range events {
		event.Handle(m, acceptEvent)
	}
	return m
}

func moduleFrom(t *testing.T, yaml string) *jetstream.Module {
	t.Helper()
	cfg, err := jetstream.ParseConfig([]byte(yaml))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	return m
}

func planFor(t *testing.T, m *jetstream.Module) provisioning.Plan {
	t.Helper()
	plan, err := m.Plan()
	require.NoError(t, err)
	return plan
}

func plannedStreams(t *testing.T, yaml string, events ...jetstream.Event[int]) []provisioning.Stream {
	t.Helper()
	return planFor(t, handleAll(moduleFrom(t, bareService+yaml), events...)).Connections[0].Streams
}

func TestDefaultPlanDeletesNothingUnhandled(t *testing.T) {
	t.Parallel()
	streams := plannedStreams(t, "", "order.created")
	require.Len(t, streams, 2)
	queue, consumer := streams[0].Config, streams[0].Consumer.Config
	assert.Equal(t, "orders__microservice_ev-stream", queue.Name)
	assert.Equal(t, natsjs.WorkQueuePolicy, queue.Retention)
	assert.Equal(t, natsjs.DiscardNew, queue.Discard)
	assert.Zero(t, queue.MaxAge)
	assert.EqualValues(t, -1, queue.MaxMsgsPerSubject)
	assert.Equal(t, "orders__microservice.ev.>", consumer.FilterSubject)
	assert.Empty(t, consumer.BackOff)
	assert.Equal(t, []string{"orders__microservice_dlq-stream"}, streams[1].Config.Subjects)
	assert.Empty(t, plannedStreams(t, ""), "without handlers")
}

func TestCustomPrefixFiltersOnTheHandledSubjects(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"ext", "ext."} {
		s := plannedStreams(t, "events: {subject_prefix: "+prefix+"}", "b", "a.*", "a.x")[0]
		assert.Equal(t, []string{"ext.>"}, s.Config.Subjects)
		assert.Equal(t, []string{"ext.a.*", "ext.b"}, s.Consumer.Config.FilterSubjects)
	}
}

func TestEachEntityResolvesItsOwnMode(t *testing.T) {
	t.Parallel()
	const auto, manual, bound = jetstream.Auto, jetstream.Manual, "provisioning: {management: manual}\n"
	// The modes are those of the event stream, its consumer and the DLQ.
	for yaml, want := range map[string][]jetstream.ManagementMode{
		"dlq: false":                             {auto, auto},
		"events: {management: {stream: manual}}": {manual, auto, auto},
		"dlq: {management: manual}":              {auto, auto, manual},
		bound:                                    {manual, manual},
		bound + "dlq: true":                      {manual, manual, manual},
		bound + "events: {management: {consumer: auto}}": {manual, auto},
	} {
		var modes []jetstream.ManagementMode
		for _, s := range plannedStreams(t, yaml, "a") {
			if modes = append(modes, s.Management); s.Consumer != nil {
				modes = append(modes, s.Consumer.Management)
			}
		}
		assert.Equal(t, want, modes, yaml)
	}
}

func TestConnectionInheritsWhatIsUnsetButNotWhatIsZero(t *testing.T) {
	t.Parallel()
	m := moduleFrom(t, `
name: orders
domain: hub
provisioning: {strict: true, ignore_warnings: [retention]}
events: {subject_prefix: ext, stream: {max_age: 1h, max_msgs: 7}}
connections:
  default: {servers: [a], events: {stream: {max_msgs: 8}}}
  zeroed:
    servers: [b]
    domain: ""
    provisioning: {strict: false, ignore_warnings: []}
    events: {subject_prefix: "", stream: {max_age: 0}}`)
	jetstream.Event[int]("a").Handle(handleAll(m, "a"), acceptEvent, jetstream.OnConnection("zeroed"))
	var got [][]any
	for _, c := range planFor(t, m).Connections {
		s := c.Streams[0]
		got = append(got, []any{c.Domain, c.Strict, len(c.IgnoreWarnings), s.Handled[0], s.Config.MaxAge, s.Config.MaxMsgs})
	}
	assert.Equal(t, [][]any{
		{"hub", true, 1, "ext.a", time.Hour, int64(8)},
		{"", false, 0, "orders__microservice.ev.a", time.Duration(0), int64(7)},
	}, got)
}

func TestPlanFileRoundTripsAndHoldsNoSecret(t *testing.T) {
	t.Parallel()
	plan := planFor(t, handleAll(moduleFrom(t, bareService+`
auth: {token: hunter2}
targets:
  orders: {events: {patterns: [b]}}
  payments: {events: {subject_prefix: pay, patterns: [due]}}`), "a"))
	assert.Equal(t, []string{"orders__microservice.ev.b"}, plan.Connections[0].Streams[0].Sent)
	assert.Equal(t, []string{"pay.due"}, plan.Connections[0].Targets[0].Subjects)
	file, err := json.Marshal(plan)
	require.NoError(t, err)
	assert.NotRegexp(t, `hunter2|127\.0`, string(file))
	var read provisioning.Plan
	require.NoError(t, json.Unmarshal(file, &read))
	assert.Equal(t, plan, read)
}

func TestMistakesInRegistrationAreToldTogetherBeforeConnecting(t *testing.T) {
	t.Parallel()
	m := handleAll(moduleFrom(t, bareService+`
events: {subject_prefix: ext, stream: {name: ONE, allow_msg_schedules: true}}
dlq: {stream: {name: ONE}}`), "a", "a", "a..b", "*.created")
	jetstream.Event[int]("b").Handle(m, nil)
	jetstream.Event[int]("c").Handle(m, acceptEvent, jetstream.OnConnection("nowhere"))
	jetstream.Event[int]("d").Handle(m, acceptEvent, jetstream.WithRetry(-time.Second))

	_, planErr := m.Plan()
	require.ErrorIs(t, planErr, jetstream.ErrInvalidConfig)
	for _, want := range []string{
		`"a": the pattern is registered twice`, `"a..b": the pattern is not valid`, `"b": the function is nil`,
		`"c": connection "nowhere"`, `"d": a timeout or retry delay is negative`, "holders-consumed", "dlq.stream.name",
	} {
		assert.ErrorContains(t, planErr, want)
	}
	_, checkErr := m.Check(t.Context())
	assert.Equal(t, planErr, checkErr)
	assert.Equal(t, planErr, m.Start(t.Context()))
}

func TestLongRetryListsRaiseTheAttempts(t *testing.T) {
	t.Parallel()
	const six = "[1s, 1s, 1s, 1s, 1s, 1s]"
	m := handleAll(moduleFrom(t, bareService+"ordered: {retry: "+six+"}\nbroadcast: {retry: [1s]}"), "a")
	jetstream.Event[int]("b").Handle(m, acceptEvent, jetstream.WithRetry(make([]time.Duration, 10)...))
	jetstream.Broadcast[int]("c").Handle(m, acceptEvent)
	jetstream.Ordered[int]("d").Handle(m, acceptEvent)
	streams := planFor(t, m).Connections[0].Streams
	assert.Equal(t, []int{11, 11, 5, 7},
		[]int{streams[0].Consumer.Attempts, streams[0].Consumer.Config.MaxDeliver, streams[1].Consumer.Attempts, streams[2].OrderedAttempts})
}

func TestConfigThatWouldHaveNoEffectIsRefused(t *testing.T) {
	t.Parallel()
	for yaml, want := range map[string]string{
		"events: {keep: 1h}":                                          "events.keep: only broadcast and ordered",
		"schedule: {keep: 1h}":                                        "schedule.keep: only broadcast and ordered",
		"ordered: {keep: 1h}":                                         "ordered.keep: a service that replays",
		"broadcast: {keep: 1h, management: manual}":                   "a Manual stream is never trimmed",
		"broadcast: {keep: 2h, stream: {max_age: 1h}}":                "is longer than stream.max_age",
		"broadcast: {keep: 1h, stream: {retention: interest}}":        "an interest stream deletes",
		"events: {stream: {metadata: {jetbind-keep: 1h}}}":            "is jetbind's own key",
		"events: {retry: [1s, 2s, 3s], consumer: {max_deliver: 3}}":   "its 3 retry delays take 4 attempts",
		"publisher_only: true\nbroadcast: {stream: {max_bytes: 1MB}}": "publisher_only provisions nothing",
		"rpc: {stream: {max_age: 1m}}":                                "no effect in core mode",
	} {
		cfg, err := jetstream.ParseConfig([]byte(bareService + yaml))
		require.NoError(t, err, yaml)
		m, err := jetstream.NewModule(cfg)
		if err == nil {
			_, err = handleAll(m, "a").Plan()
		}
		assert.ErrorIs(t, err, jetstream.ErrInvalidConfig, yaml)
		assert.ErrorContains(t, err, want, yaml)
	}
}
