package provision_test

import (
	"bytes"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// jobs plans an Auto workqueue with n subscriptions. Subscription "sN" handles "job.sN".
func jobs(n int) plan.Connection {
	c := plan.Connection{Streams: []plan.Stream{{Role: plan.Queue, Management: plan.Auto, Config: natsjs.StreamConfig{
		Name: "JOBS", Subjects: []string{"job.>"}, Retention: natsjs.WorkQueuePolicy,
	}}}}
	for i := range n {
		name := fmt.Sprint("s", i)
		c.Subscriptions = append(c.Subscriptions, plan.Subscription{
			Name: name, Stream: "JOBS", Prefix: "job.", Routes: []plan.Route{{Pattern: name}},
			Consumer: &plan.Consumer{Management: plan.Auto, Config: natsjs.ConsumerConfig{Durable: name, FilterSubject: "job." + name, MaxDeliver: 5}},
		})
	}
	return c
}

// apply returns the action on each entity.
func apply(t *testing.T, nc *nats.Conn, c plan.Connection) []string {
	t.Helper()
	changes, err := provision.Apply(t.Context(), nc, c)
	require.NoError(t, err)
	var actions []string
	for _, change := range changes {
		actions = append(actions, change.Entity()+" "+string(change.Action))
	}
	return actions
}

func consumers(t *testing.T, nc *nats.Conn, c plan.Connection) []plan.FoundConsumer {
	t.Helper()
	snapshot, err := provision.Inspect(t.Context(), nc, c)
	require.NoError(t, err)
	return snapshot.Consumers["JOBS"]
}

func publish(t *testing.T, nc *nats.Conn, subjects ...string) {
	t.Helper()
	js, err := natsjs.New(nc)
	require.NoError(t, err)
	for _, subject := range subjects {
		_, err = js.Publish(t.Context(), subject, nil)
		require.NoError(t, err)
	}
}

func TestEachSubscriptionOnAStreamGetsOnlyItsOwnChange(t *testing.T) {
	t.Parallel()
	nc := jetstreamtest.NewServer(t).Conn()
	assert.Equal(t, []string{"stream JOBS created", "consumer JOBS/s0 created", "consumer JOBS/s1 created"}, apply(t, nc, jobs(2)))

	c := jobs(4)
	c.Subscriptions[1].Routes = []plan.Route{{Pattern: "more"}}
	c.Subscriptions[1].Consumer.Config.FilterSubject = "job.more"
	c.Subscriptions[2].Consumer.Management = plan.Manual
	assert.Equal(t, []string{
		"stream JOBS unchanged", "consumer JOBS/s0 unchanged", "consumer JOBS/s1 updated", "consumer JOBS/s2 bound", "consumer JOBS/s3 created",
	}, apply(t, nc, c))

	found := consumers(t, nc, c)
	require.Len(t, found, 3, "a Manual consumer is never created")
	assert.Equal(t, "job.s0", found[0].Config.FilterSubject)
	assert.ElementsMatch(t, []string{"job.s1", "job.more"}, found[1].Config.FilterSubjects)
}

func TestNothingIsWrittenIfOneOfSeveralConsumersDoesNotFit(t *testing.T) {
	t.Parallel()
	nc := jetstreamtest.NewServer(t).Conn()
	c := jobs(3)
	c.Streams[0].Config.MaxConsumers, c.Streams[0].Stated = 2, []string{"max_consumers"}
	_, err := provision.Apply(t.Context(), nc, c)
	require.ErrorContains(t, err, "needs 3 more, but its max_consumers is 2")
	snapshot, err := provision.Survey(t.Context(), nc, "")
	require.NoError(t, err)
	assert.Empty(t, snapshot.Streams)
}

func TestAMigrationCarriesOverEveryConsumer(t *testing.T) {
	t.Parallel()
	nc := jetstreamtest.NewServer(t).Conn()
	c := jobs(3)
	apply(t, nc, c)
	publish(t, nc, "job.s0", "job.s1", "job.s1", "job.s2", "job.s2", "job.s2")

	c.AllowDestructiveMigration = true
	c.Streams[0].Config.Retention, c.Streams[0].Stated = natsjs.LimitsPolicy, []string{"retention"}
	assert.Equal(t, []string{
		"stream JOBS migrated", "consumer JOBS/s0 migrated", "consumer JOBS/s1 migrated", "consumer JOBS/s2 migrated",
	}, apply(t, nc, c))
	found := consumers(t, nc, c)
	require.Len(t, found, 3)
	for i, consumer := range found {
		assert.EqualValues(t, i+1, consumer.NumPending, consumer.Name)
		assert.Equal(t, -1, consumer.Config.MaxDeliver, "off a workqueue, the service counts the attempts of %s", consumer.Name)
	}
}

func TestALowerLimitSparesASubscriptionThatIsYetToCome(t *testing.T) {
	t.Parallel()
	nc := jetstreamtest.NewServer(t).Conn()
	log := func(subscriptions int, maxMsgs int64) plan.Connection {
		c := jobs(subscriptions)
		s := &c.Streams[0]
		s.Role, s.Config.Retention = plan.Log, natsjs.LimitsPolicy
		s.Config.MaxMsgs, s.Stated = maxMsgs, []string{"max_msgs"}
		return c
	}
	apply(t, nc, log(1, 100))
	publish(t, nc, "job.s1", "job.s1", "job.s1")

	_, err := provision.Apply(t.Context(), nc, log(2, 1))
	require.ErrorContains(t, err, "would delete messages that are still needed (3 held)")
	assert.Contains(t, apply(t, nc, log(1, 1)), "stream JOBS updated", "without the second subscription, nobody needs them")
}

// meter is a connection that notes how many requests are unanswered at once.
type meter struct {
	net.Conn
	unanswered, most atomic.Int64
}

func (m *meter) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address) //nolint:noctx // the dialer of nats.go gets no context
	m.Conn = conn
	return m, err
}

func (m *meter) Write(data []byte) (int, error) {
	now := m.unanswered.Add(int64(bytes.Count(data, []byte("PUB $JS."))))
	m.most.Store(max(m.most.Load(), now))
	return m.Conn.Write(data)
}

// Read takes any data to answer all that was asked, so most is never too high.
func (m *meter) Read(data []byte) (int, error) {
	n, err := m.Conn.Read(data)
	m.unanswered.Store(0)
	return n, err
}

func TestRequestsForManySubscriptionsOverlapWithinABound(t *testing.T) {
	t.Parallel()
	var m meter
	nc, err := nats.Connect(jetstreamtest.NewServer(t).URL(), nats.SetCustomDialer(&m))
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	requireOverlap := func(what string) {
		most := m.most.Swap(0)
		assert.True(t, most > 2 && most <= 32, "%s had up to %d requests under way", what, most)
	}

	c := jobs(60)
	assert.Len(t, apply(t, nc, c), 61)
	requireOverlap("the first Apply")
	assert.Contains(t, apply(t, nc, c), "consumer JOBS/s59 unchanged")
	requireOverlap("the second Apply")
	assert.Len(t, consumers(t, nc, c), 60)
	requireOverlap("Inspect")
}
