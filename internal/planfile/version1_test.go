package planfile_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func stored(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/v1/" + file)
	require.NoError(t, err)
	return string(text)
}

func version1(t *testing.T, name string) plan.Plan {
	t.Helper()
	p, err := provisioning.ReadPlan(strings.NewReader(stored(t, name+".plan.json")))
	require.NoError(t, err)
	return p
}

// stray returns a server on which everything of c exists by name, and is wrong in many ways.
func stray(c plan.Connection) plan.Snapshot {
	snapshot := diff.Planned(c)
	snapshot.Advise = nil
	for name := range snapshot.Streams {
		snapshot.Streams[name] = plan.FoundStream{StreamInfo: natsjs.StreamInfo{Config: natsjs.StreamConfig{
			Name: name, Subjects: []string{"stray." + name}, Retention: natsjs.InterestPolicy, MaxAge: time.Hour, MaxMsgs: 10, NoAck: true, Replicas: 1,
		}}}
		for i, consumer := range snapshot.Consumers[name] {
			snapshot.Consumers[name][i].Config = natsjs.ConsumerConfig{
				Durable: consumer.Name, FilterSubject: "stray." + name, AckWait: time.Second, MaxDeliver: 2,
			}
		}
	}
	return snapshot
}

// verdicts has a line for each change, and one for each subject or value that a finding wants.
func verdicts(p plan.Plan) []string {
	var lines []string
	c := p.Connections[0]
	for server, snapshot := range map[string]plan.Snapshot{"empty": {}, "stray": stray(c)} {
		snapshot.ServerMinor, snapshot.Topology = 11, plan.SingleServer
		for _, change := range diff.Changes(c, snapshot) {
			line := fmt.Sprint(server, ": ", change.Entity(), " ", change.Action)
			for _, f := range change.Fields {
				line += " " + f.Name
			}
			lines = append(lines, line)
		}
		for _, f := range binder.Check(p, map[string]plan.Snapshot{c.Name: snapshot}).Findings {
			for wanted := range strings.SplitSeq(f.Wanted, ", ") {
				line := fmt.Sprint(server, ": ", f.Severity, " ", f.Code, " ", f.Stream, " ", f.Consumer, " ", wanted)
				lines = append(lines, strings.Join(strings.Fields(line), " "))
			}
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

func TestVersion1GivesTheSameChangesAndFindings(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"orders", "payments", "bound", "desk", "early"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := version1(t, name)
			assert.Equal(t, stored(t, name+".verdicts.txt"), strings.Join(verdicts(p), "\n")+"\n")

			again, err := provisioning.ReadPlan(strings.NewReader(written(t, p)))
			require.NoError(t, err)
			assert.Equal(t, plan.Version, again.Version)
			assert.Equal(t, p, again)
		})
	}
}

func TestVersion1HandlersBecomeSubscriptions(t *testing.T) {
	t.Parallel()
	subscriptions := version1(t, "orders").Connections[0].Subscriptions
	require.Len(t, subscriptions, 5)
	command, event, ordered, schedule := subscriptions[0], subscriptions[1], subscriptions[3], subscriptions[4]
	assert.Equal(t, &plan.Group{Subject: "orders__microservice.cmd.>", Name: "orders__microservice_cmd_queue"}, command.Group)
	assert.Equal(t, []plan.Route{{Pattern: "get"}}, command.Routes)
	assert.Equal(t, plan.Policy{Attempts: 7, KeepAlive: 3 * time.Second}, event.Policy)
	assert.Equal(t, "orders__microservice.ordered.ledger.*", ordered.Reader.Config.FilterSubject)
	assert.True(t, schedule.Policy.Ticks)

	storedCommand := version1(t, "payments").Connections[0].Subscriptions[0]
	assert.Equal(t, "payments__microservice_cmd-consumer", storedCommand.Consumer.Name())
	assert.Equal(t, plan.Policy{Attempts: 1, Replies: true}, storedCommand.Policy)
}

func TestVersion1TargetsBecomePublications(t *testing.T) {
	t.Parallel()
	var got []string
	for _, p := range version1(t, "orders").Connections[0].Publications {
		line := p.Subject
		for _, property := range []struct {
			name string
			has  bool
		}{{"own", p.Own}, {"shared", p.Shared}, {"replies", p.Replies}, {"core", p.IsCore()}, {"ticks", p.Ticks}} {
			if property.has {
				line += " " + property.name
			}
		}
		got = append(got, line)
	}
	assert.ElementsMatch(t, []string{
		"orders__microservice.ev.placed own", "broadcast.price own shared", "orders__microservice.sched.nightly own ticks",
		"orders__microservice_dlq-stream own", "$KV.handler_registry.orders.ev.placed own", "orders__microservice.cmd.get replies core",
		"payments__microservice.cmd.get replies", "payments__microservice.ev.placed", "payments__microservice.ev.refunded",
		"fx.rate shared", "payments__microservice.ordered.ledger.eu", "payments__microservice.sched.nightly ticks",
	}, got)
}

func TestVersion1KindsOnOneStreamBecomeOneStream(t *testing.T) {
	t.Parallel()
	c := version1(t, "bound").Connections[0]
	all, isDLQ := c.DLQ()
	require.True(t, isDLQ)
	assert.Len(t, c.Streams, 2, "the other is the registry")
	assert.Equal(t, []string{"ALL", "ext.>", "log.>"}, all.Config.Subjects)
	assert.Equal(t, []string{"max_bytes", "max_msgs"}, all.Stated)
	assert.Equal(t, []string{"ext.placed", "log.ledger.*"}, c.HandledOn("ALL"))
}

func TestVersion1DeskKeepsWhatItPurgesAndRetries(t *testing.T) {
	t.Parallel()
	c := version1(t, "desk").Connections[0]
	assert.Equal(t, []string{"STREAM_TRACE_DLQ", "JETBIND_DLQ_CASES", "orders__microservice_dlq-stream", "payments__microservice_dlq-stream"}, c.Purges)
	assert.Contains(t, c.Publications, plan.Publication{Subject: "payments__microservice.cmd.get", Kind: plan.KindCommand, Service: "payments"})
	assert.Empty(t, c.SentTo("STREAM_TRACE_DLQ"))
}

func TestVersion1IsCheckedToo(t *testing.T) {
	t.Parallel()
	sound := stored(t, "bound.plan.json")
	for want, edit := range map[string][2]string{
		"streams[0].handled":                     {`"ext.placed"`, `"elsewhere"`},
		"connections.streams.config.name cannot": {`"ALL"`, `7`},
		"streams[0].kind":                        {`"event"`, `"novel"`},
		"streams[0].config.name":                 {`"ALL"`, `"*"`},
	} {
		_, err := provisioning.ReadPlan(strings.NewReader(strings.Replace(sound, edit[0], edit[1], 1)))
		require.ErrorIs(t, err, provisioning.ErrInvalidPlan, want)
		assert.ErrorContains(t, err, want)
	}
}
