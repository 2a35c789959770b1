package binder_test

import (
	"context"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// planOf plans a service that handles one pattern as an event and as a command.
func planOf(t *testing.T, name, yaml, pattern string) plan.Plan {
	t.Helper()
	cfg, err := jetstream.ParseConfig([]byte("name: " + name + "\nservers: [127.0.0.1]\n" + yaml))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	jetstream.Event[int](pattern).Handle(m, func(context.Context, *jetstream.Message[int]) error { return nil })
	jetstream.Command[int, int](pattern).Handle(m, func(context.Context, *jetstream.Message[int]) (int, error) { return 0, nil })
	p, err := m.Plan()
	require.NoError(t, err)
	return p
}

func TestServicesAreCheckedAgainstEachOther(t *testing.T) {
	t.Parallel()
	const jobs = "events: {subject_prefix: job, stream: {name: JOBS}}"
	const log = "events: {subject_prefix: job, stream: {name: JOBS, retention: limits}}\nprovisioning: {ignore_warnings: [retention]}"
	const worker = "events: {subject_prefix: job, stream: {name: JOBS}, consumer: {durable_name: worker}}"
	for _, c := range []struct{ name, first, second, pattern, verdict, says string }{
		{"strangers", "", "", "mail.*", "", ""},
		{"overlapping streams", "events: {subject_prefix: job}", "events: {subject_prefix: job.mail}", "x", "error subjects-claimed", "job.mail.>"},
		{"a shared queue", jobs, jobs, "sms.*", "", ""},
		{"competing filters", jobs, jobs, "*.send", "error filter-claimed", "first__microservice_ev-consumer"},
		{"a shared log", log, log, "*.send", "", ""},
		{"one consumer", worker, worker, "sms.*", "error filter-claimed", "the same consumer"},
		{"a handled event", "", "targets: {first: {events: {patterns: [mail.send]}}}", "x", "", ""},
		{"an unhandled event", "", "targets: {first: {events: {patterns: [mail.send, sms.send]}}}", "x", "error subjects-uncovered", "wanted: first__microservice.ev.sms.send\n"},
		{"another prefix", jobs, "targets: {first: {events: {patterns: [mail.send]}}}", "x", "error subjects-uncovered", "targets.first"},
		{"a handled command", "", "targets: {first: {rpc: {patterns: [mail.send]}}}", "x", "", ""},
		{"another mode", "rpc: {mode: jetstream}", "targets: {first: {rpc: {patterns: [mail.send]}}}", "x", "error subjects-uncovered", "rpc.mode"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			plans := []plan.Plan{planOf(t, "first", c.first, "mail.*"), planOf(t, "second", c.second, c.pattern)}
			for _, snapshots := range []map[string]plan.Snapshot{nil, {"default": {}}} {
				report := binder.CheckTogether(plans, snapshots)
				if c.verdict == "" {
					assert.Empty(t, report.Findings)
					continue
				}
				assert.Equal(t, []string{c.verdict}, verdicts(report))
				assert.Contains(t, report.String(), c.says)
				assert.Contains(t, report.String(), "service second")
			}
		})
	}
}

func TestWhatIsSentIsFollowedThroughATransform(t *testing.T) {
	t.Parallel()
	plans := []plan.Plan{
		planOf(t, "first", "events: {subject_prefix: job, stream: {name: JOBS}}", "mail.*"),
		planOf(t, "second", "targets: {first: {events: {subject_prefix: legacy, patterns: [mail.send]}}}", "x"),
	}
	stream := plans[0].Connections[0].Streams[0].Config
	stream.Subjects, stream.SubjectTransform = []string{"legacy.>"}, &natsjs.SubjectTransformConfig{Source: "legacy.>", Destination: "job.>"}
	snapshot := plan.Snapshot{Streams: map[string]plan.FoundStream{"JOBS": {StreamInfo: natsjs.StreamInfo{Config: stream}}}}

	assert.Empty(t, binder.CheckTogether(plans, map[string]plan.Snapshot{"default": snapshot}).Findings)
	assert.Equal(t, []string{"error subjects-uncovered"}, verdicts(binder.CheckTogether(plans, nil)))
}
