package planner_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/schedule"
)

// faultOf returns the first error on the way from the text to a plan.
func faultOf(t *testing.T, text string, handlers ...planner.Handler) string {
	t.Helper()
	p, err := parse(text)
	if err == nil {
		_, err = handle(p, handlers...).Plan()
	}
	require.ErrorIs(t, err, planner.ErrInvalidConfig, text)
	return err.Error()
}

func TestAnEmptyValueIsNotTakenForTheDefault(t *testing.T) {
	t.Setenv("JETBIND_EMPTY", "")
	for text, want := range map[string]string{
		`events: {subject_prefix: ""}`:                       "line 1: events.subject_prefix: is empty, but subjects need a prefix",
		"rpc:\n  subject_prefix: ${JETBIND_EMPTY}":           "line 2: rpc.subject_prefix: is empty",
		`targets: {a: {ordered: {subject_prefix: ""}}}`:      "targets.a.ordered.subject_prefix: is empty",
		`connections: {a: {schedule: {subject_prefix: ""}}}`: "connections.a.schedule.subject_prefix: is empty",
		`broadcast: {consumer: {durable_name: ""}}`:          "durable_name: is empty, but the consumer is always durable",
	} {
		assert.Contains(t, faultOf(t, text), want)
	}
	_, err := parse(`{name: a, events: {subject_prefix: a}, connections: {b: {servers: [b], events: {subject_prefix: ""}}}}`)
	assert.NoError(t, err, "a connection may take back what it inherits")
}

func TestRulesBetweenKeysAreToldAtOnce(t *testing.T) {
	t.Parallel()
	text := faultOf(t, `
name: a.b
servers: [a]
provisioning: {ignore_warnings: [stream-missing]}
connections:
  one: {servers: [x, y], events: {subject_prefix: "a.*", stream: {name: a b}}}
  two: {servers: ["Y:4222", x], auth: {token: t, user: u}}
targets: {payments: {connection: three, events: {patterns: [a..b]}}}`)
	for _, key := range []string{
		"name", "servers", "default_connection", "connections.one.provisioning.ignore_warnings",
		"connections.one.events.subject_prefix", "connections.one.events.stream.name", "connections.two.servers",
		"connections.two.auth", "targets.payments.connection", "targets.payments.events.patterns",
	} {
		assert.Contains(t, text, "\n  "+key+": ")
	}
}

func TestConfigThatWouldHaveNoEffectIsRefused(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"events: {keep: 1h}":   "events.keep: only topics, broadcast and ordered",
		"schedule: {keep: 1h}": "schedule.keep: only topics, broadcast and ordered",
		"ordered: {keep: 1h}":  "ordered.keep: a service that replays",
		"broadcast: {keep: 1h, management: {stream: manual}}":         "a Manual stream is never trimmed",
		"broadcast: {keep: 2h, stream: {max_age: 1h}}":                "is longer than stream.max_age",
		"broadcast: {keep: 1h, stream: {retention: interest}}":        "an interest stream deletes",
		"events: {stream: {metadata: {jetbind-keep: 1h}}}":            "is jetbind's own key",
		"events: {retry: [1s, 2s, 3s], consumer: {max_deliver: 3}}":   "its 3 retry delays take 4 attempts",
		"publisher_only: true\nbroadcast: {stream: {max_bytes: 1MB}}": "publisher_only provisions nothing",
		"rpc: {stream: {max_age: 1m}}":                                "no effect in core mode",
		"ordered: {consumer: {max_deliver: 0}}":                       "write 1 for no retries, or -1 for no limit",
	} {
		assert.Contains(t, faultOf(t, bareService+text, event("a")), want)
	}
}

func TestKindsThatWouldGetEachOthersMessagesAreRefused(t *testing.T) {
	t.Parallel()
	const oneConsumer = "{stream: {name: ONE}, consumer: {durable_name: c}}"
	for text, want := range map[string]string{
		"events: {subject_prefix: a}\nbroadcast: {subject_prefix: a.b}":  "broadcast: its subjects [a.b.>] overlap those of events",
		"events: {subject_prefix: a}\nrpc: {subject_prefix: a.b}":        "rpc.subject_prefix: the commands a.b.> overlap the event subjects",
		"events: {stream: {name: broadcast-stream}}":                     "they can share only a Manual stream",
		bound + "events: " + oneConsumer + "\nbroadcast: " + oneConsumer: "broadcast.consumer.durable_name: c is also the consumer of events",
	} {
		assert.Contains(t, faultOf(t, bareService+text, oneOfEachKind()...), want)
	}
}

func TestACommandTakesNoRetriesAndNoValve(t *testing.T) {
	t.Parallel()
	text := faultOf(t, bareService, planner.Handler{Kind: plan.KindCommand, Pattern: "a", Retry: []time.Duration{}, Valved: true})
	assert.Contains(t, text, `command handler "a": a command is answered, not retried`)
	assert.Contains(t, text, "it takes no valve")
}

func TestMistakesInDeclaredSchedulesAreToldTogether(t *testing.T) {
	t.Parallel()
	p := handle(plannerFor(t, bareService), event("orphan"), planner.Handler{Kind: plan.KindSchedule, Pattern: "tick.*"})
	p.Declare("tick.twice", hourly, encodeNothing)
	p.Declare("tick.twice", hourly, encodeNothing)
	p.Declare("tick.*", hourly, encodeNothing)
	p.Declare("tick.once", schedule.Spec{When: "@at 2030-01-02T15:04:05Z"}, encodeNothing)
	p.Declare("tick.data", hourly, func(payload.Codec) ([]byte, error) { return nil, errors.New("no such type") })
	p.Declare("orphan", hourly, encodeNothing)
	_, err := p.Plan()
	for _, want := range []string{
		`"tick.twice": it is declared twice`, `"tick.*": the subject is not valid`, `"tick.once": a single tick`,
		`"tick.data": encode its payload: no such type`, `"orphan": no Recurring handler`,
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestWhatTheServerWouldRefuseIsRefusedOrAvoided(t *testing.T) {
	t.Parallel()
	const service = "name: a\nservers: [b]\n"
	for text, want := range map[string]string{
		"events: {consumer: {deliver_policy: new}}":                                                                "events.consumer.deliver_policy: the server would refuse it",
		"events: {management: {stream: manual}, stream: {retention: workqueue}, consumer: {deliver_policy: last}}": "events.consumer.deliver_policy",
		"events: {stream: {num_replicas: 1}, consumer: {num_replicas: 3}}":                                         "events.consumer.num_replicas",
		"events: {stream: {persist_mode: async, storage: memory}}":                                                 "events.stream.persist_mode",
		"events: {stream: {subject_delete_marker_ttl: 1s, allow_msg_ttl: false}}":                                  "events.stream.allow_msg_ttl",
		"ordered: {stream: {duplicate_window: 1ms}}":                                                               "ordered.stream.duplicate_window",
	} {
		assert.Contains(t, faultOf(t, service+text), want)
	}
	for _, text := range []string{
		"events: {stream: {subject_delete_marker_ttl: 1s}}",
		"events: {stream: {retention: limits}, consumer: {deliver_policy: new}}",
		"events: {management: {stream: manual}, consumer: {deliver_policy: new}}",
		"events: {consumer: {num_replicas: 3}}",
	} {
		_, err := parse(service + text)
		assert.NoError(t, err, text)
	}
}
