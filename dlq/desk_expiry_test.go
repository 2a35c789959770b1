package dlq_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/natsconf"
)

const shortLived = "events: {stream: {max_age: 200ms}}\n"

// losses returns the ranges of the expired cases, in order.
func losses(w *e2e.World, d *dlq.Desk) (ranges []string) {
	w.T.Helper()
	cases := w.Cases(d, dlq.Filter{Type: dlq.TypeExpired})
	slices.SortFunc(cases, func(a, b dlq.Case) int { return int(a.Sequence) - int(b.Sequence) })
	for _, c := range cases {
		ranges = append(ranges, fmt.Sprint(c.Sequence, "-", c.LastSequence))
	}
	return ranges
}

func letOrdersExpire(w *e2e.World, n int) {
	w.T.Helper()
	w.EnqueueOrders(e2e.IDsUpTo(n)...)
	w.AwaitQueueLength(0)
}

func TestExpiredMessagesAreOneCaseHoweverOftenTheyAreSeen(t *testing.T) {
	t.Parallel()
	const yaml = shortLived + "dlq: {stream: {duplicate_window: 100ms}}"
	w := e2e.NewWorld(t)
	d := w.Desk(dlq.Config{})
	w.ProvisionOrders(yaml)
	letOrdersExpire(w, 5)
	var replicas sync.WaitGroup
	for range 4 {
		m := w.Module(yaml)
		e2e.OrderCreated.Handle(m, e2e.AcceptOrder)
		replicas.Go(func() {
			assert.NoError(t, m.Start(t.Context()))
			assert.NoError(t, m.Stop(t.Context()))
		})
	}
	replicas.Wait()
	first := w.AwaitCases(d, 1)[0]
	assert.Equal(t, dlq.Case{
		ID: first.ID, Status: dlq.StatusOpen, Type: dlq.TypeExpired, Group: first.Group, FailedAt: first.FailedAt, Service: "orders", Stream: e2e.EventStream, Consumer: e2e.EventConsumer,
		Reason: "the stream's limit max_age 200ms deleted messages that the consumer never got", Sequence: 1, LastSequence: 5,
	}, detail(w, d, first.ID).Case)

	// This outlasts the duplicate window, and the server forgets what it can.
	letOrdersExpire(w, 3)
	w.RestartServer()
	w.ProvisionOrders(yaml)
	d = w.Desk(dlq.Config{})
	assert.Equal(t, []string{"1-5", "6-8"}, losses(w, d))
	assert.EqualValues(t, 2, w.Stream(e2e.DLQStream).State.Msgs)

	assert.Equal(t, dlq.Tally{Selected: 2, Refused: 2}, w.Act(d.Retry, dlq.Filter{}, forced))
	assert.Equal(t, dlq.Tally{Selected: 2, Done: 2}, w.Act(d.Resolve, dlq.Filter{}))
	assert.Equal(t, dlq.Tally{Selected: 2, Done: 2}, w.Act(d.Purge, dlq.Filter{}))
	m := w.ServeOrders(yaml, e2e.AcceptOrder)
	assert.Empty(t, losses(w, d), "a purged case does not come back")
	assert.EqualValues(t, 2, w.Stream(e2e.DLQStream).State.LastSeq)

	w.Publish(m, 9)
	e2e.Eventually(t, "the consumer is past the loss", func() bool { return w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Stream == 9 })
	require.NoError(t, d.Tidy(t.Context()))
	assert.Equal(t, []uint64{0, 0}, messagesIn(w, e2e.DLQStream, casesStream))
}

func TestALossThatGrowsWhileTheServiceRunsIsGatheredAndWaitsForRoomInTheDLQ(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(11)
	d := w.Desk(dlq.Config{})
	w.PlatformQueue(natsjs.LimitsPolicy, natsjs.ConsumerConfig{AckWait: time.Minute})
	editStream(w, e2e.EventStream, func(s *natsjs.StreamConfig) { s.MaxMsgs, s.Discard = 1, natsjs.DiscardOld })
	editStream(w, e2e.DLQStream, func(s *natsjs.StreamConfig) { s.MaxMsgs, s.Discard = 1, natsjs.DiscardNew })
	_, err := w.JS.PauseConsumer(t.Context(), e2e.EventStream, e2e.EventConsumer, time.Now().Add(time.Hour))
	require.NoError(t, err)
	m := w.ServeOrders("provisioning: {management: manual, recheck_interval: 20ms}\ndlq: true", e2e.AcceptOrder, e2e.Quietly)
	warning := func() string { return m.Health().Connections[0].Loops[0].Warning }

	w.EnqueueOrders(1, 2)
	w.AwaitCases(d, 1)
	for id := 3; id <= 6; id++ {
		w.EnqueueOrders(id)
	}
	e2e.Eventually(t, "health tells of the loss that finds no room", func() bool { return strings.Contains(warning(), "messages 2 to 5 expired") })
	editStream(w, e2e.DLQStream, func(s *natsjs.StreamConfig) { s.MaxMsgs = 100 })
	e2e.Eventually(t, "it is recorded", func() bool { return !strings.Contains(warning(), "expired") })
	assert.Equal(t, []string{"1-1", "2-5"}, losses(w, d))
}

func editStream(w *e2e.World, name string, edit func(*natsjs.StreamConfig)) {
	w.T.Helper()
	config := w.Stream(name).Config
	edit(&config)
	_, err := w.JS.UpdateStream(w.T.Context(), config)
	require.NoError(w.T, err)
}

func TestALossIsRecordedUnderManualWithTheExportedPermissions(t *testing.T) {
	t.Parallel()
	const yaml = e2e.BoundOrders + shortLived
	cfg, err := jetstream.ParseConfig([]byte(yaml + "name: orders\nservers: [127.0.0.1]"))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	e2e.OrderCreated.Handle(m, e2e.AcceptOrder)
	plan, err := m.Plan()
	require.NoError(t, err)
	permissions := natsconf.PermissionsFor(plan, plan.Connections[0], natsconf.Options{}).String()
	w := e2e.NewWorld(t, e2e.LoginLimitedTo(strings.TrimSuffix(strings.TrimPrefix(permissions, "permissions: {"), "}\n")))
	w.ApplyExport(plan.Connections[0])

	for _, n := range []int{2, 3} {
		letOrdersExpire(w, n)
		require.NoError(t, w.ServeOrders(yaml, e2e.AcceptOrder, e2e.AsLimitedUser).Stop(t.Context()))
	}
	assert.Equal(t, []string{"1-2", "3-5"}, losses(w, w.Desk(dlq.Config{})))
}

func TestWithTheDLQOffALossIsLogged(t *testing.T) {
	t.Parallel()
	const yaml = shortLived + "dlq: false"
	w := e2e.NewWorld(t)
	w.ProvisionOrders(yaml)
	letOrdersExpire(w, 2)
	var log bytes.Buffer
	m := w.ServeOrders(yaml, e2e.AcceptOrder, func(cfg *jetstream.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
	require.NoError(t, m.Stop(t.Context()))
	assert.Regexp(t, `ERROR msg="messages expired unhandled.* first_sequence=1 last_sequence=2`, log.String())
}

// lossSite is a bound stream with a service of its own, so that many share a server.
type lossSite struct {
	*e2e.World
	name     string
	consumer natsjs.ConsumerConfig
	js       natsjs.Stream
}

func (s *lossSite) send(subject string, n int) {
	for range n {
		s.PublishRaw(s.name+"."+subject, `{"id":1}`, nil)
	}
}

func (s *lossSite) createConsumer() {
	s.consumer.Durable, s.consumer.AckPolicy = "worker", natsjs.AckExplicitPolicy
	_, err := s.js.CreateConsumer(s.T.Context(), s.consumer)
	require.NoError(s.T, err)
}

func (s *lossSite) handle(consumer string, n int) {
	c, err := s.js.Consumer(s.T.Context(), consumer)
	require.NoError(s.T, err)
	for range n {
		msg, err := c.Next()
		require.NoError(s.T, err)
		require.NoError(s.T, msg.DoubleAck(s.T.Context()))
	}
}

// outliveMaxAge gives the stream a short max_age, and waits until that could have deleted
// what it has had. Set any earlier, the limit would race with the steps of the test.
func (s *lossSite) outliveMaxAge() {
	const age = 500 * time.Millisecond
	s.RetuneStream(s.name, func(c *natsjs.StreamConfig) { c.MaxAge, c.Duplicates = age, age })
	e2e.Eventually(s.T, "max_age has passed", func() bool {
		info := s.Stream(s.name)
		return info.State.Msgs == 0 && info.TimeStamp.Sub(info.State.LastTime) > info.Config.MaxAge
	})
}

// boot returns the losses that the site's service records.
func (s *lossSite) boot() (ranges []string) {
	m := s.Module(fmt.Sprintf("name: %s\nevents: {subject_prefix: %[1]s, stream: {name: %[1]s}, consumer: {durable_name: worker}, management: {stream: manual, consumer: manual}}", s.name), e2e.Quietly)
	jetstream.Event[e2e.Order]("a").Handle(m, func(context.Context, *jetstream.Message[e2e.Order]) error { return nil })
	s.Start(m)
	require.NoError(s.T, m.Stop(s.T.Context()))
	// Not through a desk: a cluster is slow to list streams while others are being made.
	letters, err := s.JS.Stream(s.T.Context(), s.name+"__microservice_dlq-stream")
	require.NoError(s.T, err)
	for sequence := range letters.CachedInfo().State.LastSeq {
		record, err := letters.GetMsg(s.T.Context(), sequence+1)
		require.NoError(s.T, err)
		ranges = append(ranges, record.Header.Get("x-original-sequence")+"-"+record.Header.Get("x-original-last-sequence"))
	}
	return ranges
}

func newLossSite(w *e2e.World, name string, config natsjs.StreamConfig) *lossSite {
	config.Name, config.Subjects, config.Replicas = name, []string{name + ".>"}, len(w.Nodes)
	stream, err := w.JS.CreateStream(w.T.Context(), config)
	require.NoError(w.T, err)
	return &lossSite{World: w, name: name, js: stream}
}

func TestARestartMakesNoLossOfALateStartOrAPurge(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	late, fresh, purged := newLossSite(w, "late", natsjs.StreamConfig{MaxMsgs: 2}),
		newLossSite(w, "fresh", natsjs.StreamConfig{MaxMsgs: 2}), newLossSite(w, "purged", natsjs.StreamConfig{MaxMsgs: 2})
	late.send("a", 5)
	late.createConsumer()
	fresh.send("a", 5)
	fresh.consumer.DeliverPolicy = natsjs.DeliverNewPolicy
	fresh.createConsumer()
	purged.createConsumer()
	purged.send("a", 2)
	require.NoError(t, purged.js.Purge(t.Context()))
	purged.send("a", 2)
	// A server in a process of its own is killed, and saves positions only ten times a second.
	e2e.HoldsFor(t, 500*time.Millisecond, "the purge has moved the consumer", func() bool { return w.Consumer("purged", "worker").Delivered.Stream == 2 })
	w.RestartServer()
	for _, site := range []*lossSite{late, fresh, purged} {
		assert.Empty(t, site.boot(), site.name)
	}
}

func TestOnlyALossThatALimitCausedIsReported(t *testing.T) {
	t.Parallel()
	type scenario struct {
		stream natsjs.StreamConfig
		play   func(*lossSite)
		want   []string
	}
	scenarios := map[string]scenario{
		"age": {natsjs.StreamConfig{}, func(s *lossSite) {
			s.createConsumer()
			s.send("a", 1)
			s.handle("worker", 1)
			s.send("a", 3)
			s.outliveMaxAge()
		}, []string{"2-4"}},
		"count": {natsjs.StreamConfig{MaxMsgs: 2, Retention: natsjs.WorkQueuePolicy}, func(s *lossSite) {
			s.createConsumer()
			s.send("a", 5)
		}, []string{"1-3"}},
		"interest": {natsjs.StreamConfig{Retention: natsjs.InterestPolicy}, func(s *lossSite) {
			s.send("a", 2) // which nobody has asked for
			s.createConsumer()
			s.send("a", 2)
			s.outliveMaxAge()
		}, []string{"3-4"}},
		"purge": {natsjs.StreamConfig{}, func(s *lossSite) {
			s.createConsumer()
			s.send("a", 3)
			require.NoError(s.T, s.js.Purge(s.T.Context()))
			s.outliveMaxAge()
		}, nil},
		"delete": {natsjs.StreamConfig{MaxAge: time.Hour, MaxMsgs: 100}, func(s *lossSite) {
			s.createConsumer()
			s.send("a", 3)
			require.NoError(s.T, s.js.DeleteMsg(s.T.Context(), 1))
		}, nil},
		"late": {natsjs.StreamConfig{MaxMsgs: 2}, func(s *lossSite) {
			s.send("a", 5)
			s.createConsumer()
		}, nil},
		"new": {natsjs.StreamConfig{}, func(s *lossSite) {
			s.send("a", 3)
			s.consumer.DeliverPolicy = natsjs.DeliverNewPolicy
			s.createConsumer()
			s.outliveMaxAge()
		}, nil},
		"rival": {natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy}, func(s *lossSite) {
			s.consumer.FilterSubject = s.name + ".a"
			s.createConsumer()
			_, err := s.js.CreateConsumer(s.T.Context(), natsjs.ConsumerConfig{Durable: "rival", FilterSubject: s.name + ".b"})
			require.NoError(s.T, err)
			s.send("b", 2)
			s.handle("rival", 2)
			s.outliveMaxAge()
		}, nil},
	}
	// Only the leader of a replicated consumer takes note of a purge.
	election := scenario{natsjs.StreamConfig{MaxMsgsPerSubject: 5}, func(s *lossSite) {
		s.createConsumer()
		s.send("a", 4)
		s.handle("worker", 1)
		require.NoError(s.T, s.js.Purge(s.T.Context()))
		s.send("a", 5)
		leader := s.Consumer(s.name, "worker").Cluster.Leader
		_, err := s.Conn().Request("$JS.API.CONSUMER.LEADER.STEPDOWN."+s.name+".worker", nil, e2e.Patience)
		require.NoError(s.T, err)
		e2e.Eventually(s.T, "another leads", func() bool {
			ctx, cancel := context.WithTimeout(s.T.Context(), 200*time.Millisecond)
			defer cancel()
			c, err := s.js.Consumer(ctx, "worker")
			return err == nil && !slices.Contains([]string{"", leader}, c.CachedInfo().Cluster.Leader)
		})
	}, nil}

	for replicas, start := range map[int]func(*testing.T, ...string) *e2e.World{1: e2e.NewWorld, 3: e2e.NewCluster} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			shared := start(t)
			run := func(name string, test scenario) {
				t.Run(name, func(t *testing.T) {
					// Before 2.15, a busy cluster can take seconds to elect a new stream's or consumer's
					// first leader, which is longer than the client waits.
					if shared.Minor() >= 15 {
						t.Parallel()
					}
					w := *shared
					w.T = t
					site := newLossSite(&w, name, test.stream)
					test.play(site)
					assert.Equal(t, test.want, site.boot())
				})
			}
			for name, test := range scenarios {
				run(name, test)
			}
			if replicas > 1 {
				run("election", election)
			}
		})
	}
}
