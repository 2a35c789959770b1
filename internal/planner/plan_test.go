package planner_test

import (
	"encoding/json"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func TestDefaultPlanDeletesNothingUnhandled(t *testing.T) {
	t.Parallel()
	c := planned(t, "", event("order.created"))
	require.Len(t, c.Streams, 2)
	queue, consumer := c.Streams[0].Config, c.Subscriptions[0].Consumer.Config
	assert.Equal(t, "orders__microservice_ev-stream", queue.Name)
	assert.Equal(t, natsjs.WorkQueuePolicy, queue.Retention)
	assert.Equal(t, natsjs.DiscardNew, queue.Discard)
	assert.Zero(t, queue.MaxAge)
	assert.EqualValues(t, -1, queue.MaxMsgsPerSubject)
	assert.Equal(t, "orders__microservice.ev.>", consumer.FilterSubject)
	assert.Empty(t, consumer.BackOff)
	assert.Equal(t, []string{"orders__microservice_dlq-stream"}, c.Streams[1].Config.Subjects)
	assert.Empty(t, planned(t, "").Streams, "without handlers")
}

func TestEachKindHasItsOwnWayToArrive(t *testing.T) {
	t.Parallel()
	subscriptions := planned(t, "", oneOfEachKind()...).Subscriptions
	require.Len(t, subscriptions, 6)
	commands, events, broadcasts, ordered, ticks := subscriptions[0], subscriptions[1], subscriptions[2], subscriptions[3], subscriptions[4]
	assert.Equal(t, &plan.Group{Subject: "orders__microservice.cmd.>", Name: "orders__microservice_cmd_queue"}, commands.Group)
	assert.Equal(t, plan.Policy{Concurrency: 64, Replies: true}, commands.Policy)
	assert.Equal(t, 5, events.Consumer.Config.MaxDeliver)
	assert.Equal(t, -1, broadcasts.Consumer.Config.MaxDeliver, "on a log the service counts the attempts")
	assert.Equal(t, "broadcast.a", broadcasts.Consumer.Config.FilterSubject)
	assert.Equal(t, natsjs.AckNonePolicy, ordered.Reader.Config.AckPolicy)
	assert.Equal(t, 1, ordered.Policy.Concurrency)
	assert.True(t, ticks.Policy.Ticks)
	assert.True(t, subscriptions[5].Policy.Relays, "the retry queue comes last")

	stored := planned(t, "rpc: {mode: jetstream}", oneOfEachKind()...).Subscriptions[0]
	assert.Equal(t, "orders__microservice_cmd-stream", stored.Stream)
	assert.Equal(t, 1, stored.Consumer.Config.MaxDeliver)
}

func TestCustomPrefixFiltersOnTheHandledSubjects(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"ext", "ext."} {
		c := planned(t, "events: {subject_prefix: "+prefix+"}", event("b"), event("a.*"), event("a.x"))
		assert.Equal(t, []string{"ext.>"}, c.Streams[0].Config.Subjects)
		assert.Equal(t, []string{"ext.a.*", "ext.b"}, c.Subscriptions[0].Consumer.Config.FilterSubjects)
	}
}

func TestEachEntityResolvesItsOwnMode(t *testing.T) {
	t.Parallel()
	const auto, manual = plan.Auto, plan.Manual
	// The modes are those of the event consumer, its stream and the DLQ.
	for text, want := range map[string][]plan.ManagementMode{
		"dlq: {disabled: true}":                          {auto, auto},
		"events: {management: {stream: manual}}":         {auto, manual, auto},
		"dlq: {management: manual}":                      {auto, auto, manual},
		bound:                                            {manual, manual},
		bound + "dlq: {disabled: false}":                 {manual, manual, manual},
		bound + "events: {management: {consumer: auto}}": {auto, manual},
	} {
		c := planned(t, text, event("a"))
		modes := []plan.ManagementMode{c.Subscriptions[0].Consumer.Management}
		for _, s := range c.Streams {
			modes = append(modes, s.Management)
		}
		assert.Equal(t, want, modes, text)
	}
}

func TestKindsOnOneManualStreamGiveOneStream(t *testing.T) {
	t.Parallel()
	c := planned(t, bound+`
events: {stream: {name: ONE, max_msgs: 7}}
broadcast: {stream: {name: ONE, max_bytes: 1000}}
dlq: {stream: {name: ONE}}`, event("a"), planner.Handler{Kind: plan.KindBroadcast, Pattern: "b"})
	require.Len(t, c.Streams, 1)
	assert.Equal(t, plan.KindEvent, c.Streams[0].Kind)
	assert.Equal(t, []string{"max_bytes", "max_msgs"}, c.Streams[0].Stated)
	assert.Equal(t, []string{"orders__microservice.ev.a", "broadcast.b"}, c.HandledOn("ONE"))
	_, hasDLQ := c.DLQ()
	assert.True(t, hasDLQ)
}

func TestPlanFileRoundTripsAndHoldsNoSecret(t *testing.T) {
	t.Parallel()
	whole := planOf(t, handle(plannerFor(t, bareService+`
auth: {token: hunter2}
targets:
  orders: {events: {patterns: [b]}}
  payments: {events: {subject_prefix: pay, patterns: [due]}}`), oneOfEachKind()...))
	c := whole.Connections[0]
	assert.Equal(t, []string{"orders__microservice.ev.b"}, c.SentTo("orders__microservice_ev-stream"))
	assert.Contains(t, c.Publications, plan.Publication{
		Subject: "pay.due", Kind: plan.KindEvent, Service: "payments", Stream: "payments__microservice_ev-stream", Prefix: "pay.", Holders: "pay._sch.>",
	})
	file, err := json.Marshal(whole)
	require.NoError(t, err)
	assert.NotRegexp(t, `hunter2|127\.0`, string(file))
	var read plan.Plan
	require.NoError(t, json.Unmarshal(file, &read))
	assert.Equal(t, whole, read)
}

func TestLongRetryListsRaiseTheAttempts(t *testing.T) {
	t.Parallel()
	subscriptions := planned(t, "ordered: {retry: [1s, 1s, 1s, 1s, 1s, 1s]}\nbroadcast: {retry: [1s]}",
		event("a"),
		planner.Handler{Kind: plan.KindEvent, Pattern: "b", Retry: make([]time.Duration, 10)},
		planner.Handler{Kind: plan.KindBroadcast, Pattern: "c"},
		planner.Handler{Kind: plan.KindOrdered, Pattern: "d"},
	).Subscriptions
	events, broadcasts, ordered := subscriptions[0], subscriptions[1], subscriptions[2]
	assert.Equal(t, 11, events.Policy.Attempts)
	assert.Equal(t, 11, events.Consumer.Config.MaxDeliver)
	assert.Equal(t, 11, events.Consumer.MinAttempts)
	assert.Equal(t, 5, broadcasts.Policy.Attempts)
	assert.Equal(t, 7, ordered.Policy.Attempts)
}

func TestRetryDelaysAreThoseThatTheFileLists(t *testing.T) {
	t.Parallel()
	for text, want := range map[string][]time.Duration{
		"":                          {2 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute},
		"events: {retry: []}":       nil,
		"events: {retry: [0s, 5s]}": {0, 5 * time.Second},
	} {
		assert.Equal(t, want, planned(t, text, event("a")).Subscriptions[0].Routes[0].Retry, text)
	}
}

func TestAMessageIsKeptAliveForTheSlowestHandlerAndItsBatch(t *testing.T) {
	t.Parallel()
	slow := planner.Handler{Kind: plan.KindEvent, Pattern: "slow", Timeout: new(time.Hour)}
	batch := planner.Handler{Kind: plan.KindEvent, Pattern: "batch", BatchSize: 3000, BatchWait: time.Second}
	assert.Equal(t, 5*time.Minute, planned(t, "", event("a")).Subscriptions[0].Policy.MaxKeepAlive)
	both := planned(t, "", slow, batch).Subscriptions[0]
	assert.Equal(t, time.Hour+time.Second, both.Policy.MaxKeepAlive)
	assert.Equal(t, 12_000, both.Consumer.Config.MaxAckPending)
	limited := planned(t, "events: {ack_extension: {max_duration: 1m}}", slow, batch).Subscriptions[0]
	assert.Equal(t, time.Minute+time.Second, limited.Policy.MaxKeepAlive)
}

func TestAScheduleIsDeclaredWhereItsTicksAreHandled(t *testing.T) {
	t.Parallel()
	p := plannerFor(t, "name: orders\nconnections: {default: {servers: [a]}, eu: {servers: [b]}, us: {servers: [c], publisher_only: true}}")
	p.Declare("tick.a", hourly, encodeNothing)
	id := p.Handle(planner.Handler{Kind: plan.KindSchedule, Pattern: "tick.*", Connection: "eu"})
	p.Handle(planner.Handler{Kind: plan.KindSchedule, Pattern: "tick.*", Connection: "us"})
	assert.Equal(t, planner.RouteID{Connection: "eu", Subscription: "schedule", Pattern: "tick.*"}, id)
	assert.Empty(t, p.Declarations("default"))
	assert.Len(t, p.Declarations("eu"), 1)
	assert.Empty(t, p.Declarations("us"))
}
