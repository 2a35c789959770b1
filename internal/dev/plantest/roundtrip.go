package plantest

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Every run sees the same plans, unless it is given another -rapid.seed.
func init() {
	err := flag.Set("rapid.seed", "1")
	if err != nil {
		panic(err)
	}
}

// specimen is a stream of a plan, with one of the subscriptions that read it, if any does.
type specimen struct {
	*plan.Stream
	subscription plan.Subscription
}

func (s specimen) consumer() *natsjs.ConsumerConfig { return &s.subscription.Consumer.Config }

// breakage spoils one field of a stream or its consumer, if it applies to that stream.
type breakage struct {
	field   string
	finding binder.Code
	applies func(specimen) bool
	spoil   func(specimen)
}

func isConsumed(s specimen) bool { return s.subscription.Consumer != nil }
func isQueue(s specimen) bool    { return s.Config.Retention == natsjs.WorkQueuePolicy }
func isDLQ(s specimen) bool      { return s.Role == plan.DeadLetters }

func keepsOrder(s specimen) bool { return s.subscription.Policy.Order != nil }

func states(field string) func(specimen) bool {
	return func(s specimen) bool { return s.States(field) }
}

var breakages = []breakage{
	{"name", "stream-missing", func(specimen) bool { return true },
		func(s specimen) {
			s.Config.Name += "2"
			if s.Role == plan.Bucket {
				s.Config.Subjects = iac.FillBucket(strings.TrimPrefix(s.Name(), natsconfig.BucketPrefix), s.Config).Subjects
			}
		}},
	{"subjects", "subjects-uncovered", func(s specimen) bool { return len(s.subscription.Routes) > 0 },
		func(s specimen) { s.Config.Subjects = []string{"elsewhere.>"} }},
	{"subjects", "dlq-subject-uncovered", isDLQ,
		func(s specimen) { s.Config.Subjects = []string{"elsewhere"} }},
	{"retention", "retention", isQueue,
		func(s specimen) { s.Config.Retention = natsjs.LimitsPolicy }},
	{"retention", "dlq-unusable", isDLQ,
		func(s specimen) { s.Config.Retention = natsjs.InterestPolicy }},
	{"no_ack", "stream-unwritable", isConsumed,
		func(s specimen) { s.Config.NoAck = true }},
	{"max_msgs", "evicts-unhandled", func(s specimen) bool { return isQueue(s) && s.Scheduling() },
		func(s specimen) { s.Config.MaxMsgs = 10 }},
	{"allow_msg_schedules", "schedules-disabled", specimen.Scheduling,
		func(s specimen) { s.Config.AllowMsgSchedules = false }},
	{"max_age", "config-drift", states("max_age"),
		func(s specimen) { s.Config.MaxAge += time.Hour }},
	{"num_replicas", "config-drift", states("num_replicas"),
		func(s specimen) { s.Config.Replicas = 5 }},
	{"durable_name", "consumer-missing", isConsumed,
		func(s specimen) { s.consumer().Durable += "2" }},
	{"filter_subject", "filter-uncovered", isConsumed,
		func(s specimen) { natsconfig.SetFilters(s.consumer(), []string{s.subscription.Prefix + "x.*"}) }},
	{"filter_subjects", "filter-uncovered", isConsumed,
		func(s specimen) {
			natsconfig.SetFilters(s.consumer(), []string{s.subscription.Prefix + "x", s.subscription.Prefix + "y"})
		}},
	{"ack_policy", "ack-policy", func(s specimen) bool { return isConsumed(s) && !isQueue(s) }, // A workqueue would refuse it.
		func(s specimen) { s.consumer().AckPolicy = natsjs.AckAllPolicy }},
	{"headers_only", "headers-only", isConsumed,
		func(s specimen) { s.consumer().HeadersOnly = true }},
	{"inactive_threshold", "consumer-expires", isConsumed,
		func(s specimen) { s.consumer().InactiveThreshold = time.Hour }},
	{"priority_policy", "order-unsafe", keepsOrder,
		func(s specimen) {
			s.consumer().PriorityPolicy, s.consumer().PriorityGroups, s.consumer().PinnedTTL = natsjs.PriorityPolicyNone, nil, 0
		}},
	{"max_deliver", "exhausted-unseen", func(s specimen) bool { return !keepsOrder(s) && isConsumed(s) && !isQueue(s) },
		func(s specimen) { s.consumer().MaxDeliver = 3 }},
	{"max_deliver", "order-unsafe", keepsOrder,
		func(s specimen) { s.consumer().MaxDeliver = 3 }},
}

// RoundTrip tests a format, given a function that exports to it and reads the
// result back. For generated plans, what comes back must give no finding; and
// with one field spoilt before the export, it must give the matching one.
func RoundTrip(t *testing.T, exportAndRead func(plan.Connection) plan.Snapshot) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) {
		p := Plans().Draw(t, "plan")
		c := p.Connections[0]
		// The streams of other services are not in this one's export.
		c.Publications = slices.DeleteFunc(c.Publications, func(sent plan.Publication) bool { return !sent.Own })
		sound := exportAndRead(clone(c))
		require.Empty(t, check(p, c, sound), "in the service's own modes")
		require.Empty(t, check(p, bound(c), sound), "bind-only")
		if len(c.Streams) == 0 {
			return
		}

		broken := clone(c)
		spoilt := specimen{Stream: &broken.Streams[rapid.IntRange(0, len(c.Streams)-1).Draw(t, "stream")]}
		name := spoilt.Name()
		readers := broken.SubscriptionsOn(name)
		if len(readers) > 0 {
			spoilt.subscription = readers[rapid.IntRange(0, len(readers)-1).Draw(t, "subscription")]
		}
		possible := slices.DeleteFunc(slices.Clone(breakages), func(b breakage) bool { return !b.applies(spoilt) })
		b := rapid.SampledFrom(possible).Draw(t, "breakage")
		b.spoil(spoilt)
		findings := check(p, bound(c), exportAndRead(broken))
		matches := func(f binder.Finding) bool { return f.Code == b.finding && f.Stream == name }
		require.True(t, slices.ContainsFunc(findings, matches), "spoiling %s of %s should give %s, and gave %v", b.field, name, b.finding, findings)
	})
}

func check(p plan.Plan, c plan.Connection, snapshot plan.Snapshot) []binder.Finding {
	p.Connections = []plan.Connection{c}
	return binder.Check(p, map[string]plan.Snapshot{c.Name: snapshot}).Findings
}

func clone(c plan.Connection) plan.Connection {
	c.Streams = slices.Clone(c.Streams)
	c.Subscriptions = slices.Clone(c.Subscriptions)
	for i, s := range c.Subscriptions {
		if s.Consumer != nil {
			c.Subscriptions[i].Consumer = new(*s.Consumer)
		}
	}
	return c
}

// bound makes every entity Manual, since Auto would mend what was spoilt.
func bound(c plan.Connection) plan.Connection {
	c = clone(c)
	for i := range c.Streams {
		c.Streams[i].Management, c.Streams[i].Optional = plan.Manual, false
	}
	for _, s := range c.Subscriptions {
		if s.Consumer != nil {
			s.Consumer.Management = plan.Manual
		}
	}
	return c
}
