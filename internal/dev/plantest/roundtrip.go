package plantest

import (
	"flag"
	"slices"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning"
)

// Every run sees the same plans, unless it is given another -rapid.seed.
func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

// breakage spoils one field of a stream or its consumer, if it applies to that stream.
type breakage struct {
	field   string
	finding binder.Code
	applies func(provisioning.Stream) bool
	spoil   func(*provisioning.Stream)
}

func isConsumed(s provisioning.Stream) bool { return s.Consumer != nil }
func isQueue(s provisioning.Stream) bool    { return s.Config.Retention == natsjs.WorkQueuePolicy }
func isDLQ(s provisioning.Stream) bool      { return s.Kind == provisioning.KindDLQ }

func states(field string) func(provisioning.Stream) bool {
	return func(s provisioning.Stream) bool { return slices.Contains(s.Stated, field) }
}

var breakages = []breakage{
	{"name", "stream-missing", func(provisioning.Stream) bool { return true },
		func(s *provisioning.Stream) { s.Config.Name += "2" }},
	{"subjects", "subjects-uncovered", func(s provisioning.Stream) bool { return len(s.Handled) > 0 },
		func(s *provisioning.Stream) { s.Config.Subjects = []string{"elsewhere.>"} }},
	{"subjects", "dlq-subject-uncovered", isDLQ,
		func(s *provisioning.Stream) { s.Config.Subjects = []string{"elsewhere"} }},
	{"retention", "retention", isQueue,
		func(s *provisioning.Stream) { s.Config.Retention = natsjs.LimitsPolicy }},
	{"retention", "dlq-unusable", isDLQ,
		func(s *provisioning.Stream) { s.Config.Retention = natsjs.InterestPolicy }},
	{"no_ack", "stream-unwritable", isConsumed,
		func(s *provisioning.Stream) { s.Config.NoAck = true }},
	{"max_msgs", "evicts-unhandled", func(s provisioning.Stream) bool { return isQueue(s) && s.Scheduling },
		func(s *provisioning.Stream) { s.Config.MaxMsgs = 10 }},
	{"allow_msg_schedules", "schedules-disabled", func(s provisioning.Stream) bool { return s.Scheduling },
		func(s *provisioning.Stream) { s.Config.AllowMsgSchedules = false }},
	{"max_age", "config-drift", states("max_age"),
		func(s *provisioning.Stream) { s.Config.MaxAge += time.Hour }},
	{"num_replicas", "config-drift", states("num_replicas"),
		func(s *provisioning.Stream) { s.Config.Replicas = 5 }},
	{"durable_name", "consumer-missing", isConsumed,
		func(s *provisioning.Stream) { s.Consumer.Config.Durable += "2" }},
	{"filter_subject", "filter-uncovered", isConsumed,
		func(s *provisioning.Stream) { natsconfig.SetFilters(&s.Consumer.Config, []string{s.Prefix + "x.*"}) }},
	{"filter_subjects", "filter-uncovered", isConsumed,
		func(s *provisioning.Stream) {
			natsconfig.SetFilters(&s.Consumer.Config, []string{s.Prefix + "x", s.Prefix + "y"})
		}},
	{"ack_policy", "ack-policy", isConsumed,
		func(s *provisioning.Stream) { s.Consumer.Config.AckPolicy = natsjs.AckAllPolicy }},
	{"headers_only", "headers-only", isConsumed,
		func(s *provisioning.Stream) { s.Consumer.Config.HeadersOnly = true }},
	{"inactive_threshold", "consumer-expires", isConsumed,
		func(s *provisioning.Stream) { s.Consumer.Config.InactiveThreshold = time.Hour }},
	{"max_deliver", "exhausted-unseen", func(s provisioning.Stream) bool { return isConsumed(s) && !isQueue(s) },
		func(s *provisioning.Stream) { s.Consumer.Config.MaxDeliver = 3 }},
}

// RoundTrip tests a format, given a function that exports to it and reads the
// result back. For generated plans, what comes back must give no finding; and
// with one field spoilt before the export, it must give the matching one.
func RoundTrip(t *testing.T, exportAndRead func(provisioning.Connection) provisioning.Snapshot) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) {
		plan := Plans().Draw(t, "plan")
		c := &plan.Connections[0]
		c.Targets = nil // their streams are not in this service's export
		sound := exportAndRead(clone(*c))
		require.Empty(t, check(plan, *c, sound), "in the service's own modes")
		require.Empty(t, check(plan, bound(*c), sound), "bind-only")
		if len(c.Streams) == 0 {
			return
		}

		broken := clone(*c)
		i := rapid.IntRange(0, len(c.Streams)-1).Draw(t, "stream")
		possible := slices.DeleteFunc(slices.Clone(breakages), func(b breakage) bool { return !b.applies(c.Streams[i]) })
		b := rapid.SampledFrom(possible).Draw(t, "breakage")
		b.spoil(&broken.Streams[i])
		findings := check(plan, bound(*c), exportAndRead(broken))
		matches := func(f binder.Finding) bool { return f.Code == b.finding && f.Stream == c.Streams[i].Name() }
		require.True(t, slices.ContainsFunc(findings, matches),
			"spoiling %s of %s should give %s, and gave %v", b.field, c.Streams[i].Name(), b.finding, findings)
	})
}

func check(plan provisioning.Plan, c provisioning.Connection, snapshot provisioning.Snapshot) []binder.Finding {
	plan.Connections = []provisioning.Connection{c}
	return binder.Check(plan, map[string]provisioning.Snapshot{c.Name: snapshot}).Findings
}

func clone(c provisioning.Connection) provisioning.Connection {
	c.Streams = slices.Clone(c.Streams)
	for i, s := range c.Streams {
		if s.Consumer != nil {
			c.Streams[i].Consumer = new(*s.Consumer)
		}
	}
	return c
}

// bound makes every entity Manual, since Auto would mend what was spoilt.
func bound(c provisioning.Connection) provisioning.Connection {
	c = clone(c)
	for i, s := range c.Streams {
		if c.Streams[i].Management = provisioning.Manual; s.Consumer != nil {
			s.Consumer.Management = provisioning.Manual
		}
	}
	return c
}
