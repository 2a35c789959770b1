package e2e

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
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/natsconf"
)

const shortLived = "events: {stream: {max_age: 200ms}}\n"

// losses returns the ranges of the expired cases, in order.
func (w *world) losses(d *dlq.Desk) (ranges []string) {
	w.t.Helper()
	cases := w.cases(d, dlq.Filter{Type: dlq.TypeExpired})
	slices.SortFunc(cases, func(a, b dlq.Case) int { return int(a.Sequence) - int(b.Sequence) })
	for _, c := range cases {
		ranges = append(ranges, fmt.Sprint(c.Sequence, "-", c.LastSequence))
	}
	return ranges
}

func (w *world) letOrdersExpire(n int) {
	w.t.Helper()
	w.enqueueOrders(idsUpTo(n)...)
	w.awaitQueueLength(0)
}

func TestExpiredMessagesAreOneCaseHoweverOftenTheyAreSeen(t *testing.T) {
	t.Parallel()
	const yaml = shortLived + "dlq: {stream: {duplicate_window: 100ms}}"
	w := newWorld(t)
	d := w.desk(dlq.Config{})
	w.provisionOrders(yaml)
	w.letOrdersExpire(5)
	var replicas sync.WaitGroup
	for range 4 {
		m := w.module(yaml)
		orderCreated.Handle(m, acceptOrder)
		replicas.Go(func() {
			assert.NoError(t, m.Start(t.Context()))
			assert.NoError(t, m.Stop(t.Context()))
		})
	}
	replicas.Wait()
	first := w.awaitCases(d, 1)[0]
	assert.Equal(t, dlq.Case{
		ID: first.ID, Status: dlq.StatusOpen, Type: dlq.TypeExpired, FailedAt: first.FailedAt, Service: "orders", Stream: eventStream, Consumer: eventConsumer,
		Reason: "the stream's limit max_age 200ms deleted messages that the consumer never got", Sequence: 1, LastSequence: 5,
	}, w.detail(d, first.ID).Case)

	// This outlasts the duplicate window, and the server forgets what it can.
	w.letOrdersExpire(3)
	w.restartSoleServer()
	w.provisionOrders(yaml)
	d = w.desk(dlq.Config{})
	assert.Equal(t, []string{"1-5", "6-8"}, w.losses(d))
	assert.EqualValues(t, 2, w.stream(dlqStream).State.Msgs)

	assert.Equal(t, dlq.Tally{Selected: 2, Refused: 2}, w.act(d.Retry, dlq.Filter{}, forced))
	assert.Equal(t, dlq.Tally{Selected: 2, Done: 2}, w.act(d.Resolve, dlq.Filter{}))
	assert.Equal(t, dlq.Tally{Selected: 2, Done: 2}, w.act(d.Purge, dlq.Filter{}))
	m := w.serveOrders(yaml, acceptOrder)
	assert.Empty(t, w.losses(d), "a purged case does not come back")
	assert.EqualValues(t, 2, w.stream(dlqStream).State.LastSeq)

	w.publish(m, 9)
	eventually(t, "the consumer is past the loss", func() bool { return w.consumer(eventStream, eventConsumer).Delivered.Stream == 9 })
	require.NoError(t, d.Tidy(t.Context()))
	assert.Equal(t, []uint64{0, 0}, w.messagesIn(dlqStream, casesStream))
}

func TestALossThatGrowsWhileTheServiceRunsIsGatheredAndWaitsForRoomInTheDLQ(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(11)
	d := w.desk(dlq.Config{})
	w.platformQueue(natsjs.LimitsPolicy, natsjs.ConsumerConfig{AckWait: time.Minute})
	w.editStream(eventStream, func(s *natsjs.StreamConfig) { s.MaxMsgs, s.Discard = 1, natsjs.DiscardOld })
	w.editStream(dlqStream, func(s *natsjs.StreamConfig) { s.MaxMsgs, s.Discard = 1, natsjs.DiscardNew })
	_, err := w.js.PauseConsumer(t.Context(), eventStream, eventConsumer, time.Now().Add(time.Hour))
	require.NoError(t, err)
	m := w.serveOrders("provisioning: {management: manual, recheck_interval: 20ms}\ndlq: true", acceptOrder, quietly)
	warning := func() string { return m.Health().Connections[0].Loops[0].Warning }

	w.enqueueOrders(1, 2)
	w.awaitCases(d, 1)
	for id := 3; id <= 6; id++ {
		w.enqueueOrders(id)
	}
	eventually(t, "health tells of the loss that finds no room", func() bool { return strings.Contains(warning(), "messages 2 to 5 expired") })
	w.editStream(dlqStream, func(s *natsjs.StreamConfig) { s.MaxMsgs = 100 })
	eventually(t, "it is recorded", func() bool { return !strings.Contains(warning(), "expired") })
	assert.Equal(t, []string{"1-1", "2-5"}, w.losses(d))
}

func (w *world) editStream(name string, edit func(*natsjs.StreamConfig)) {
	w.t.Helper()
	config := w.stream(name).Config
	edit(&config)
	_, err := w.js.UpdateStream(w.t.Context(), config)
	require.NoError(w.t, err)
}

func TestALossIsRecordedUnderManualWithTheExportedPermissions(t *testing.T) {
	t.Parallel()
	const yaml = boundOrders + shortLived
	cfg, err := jetstream.ParseConfig([]byte(yaml + "name: orders\nservers: [127.0.0.1]"))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	orderCreated.Handle(m, acceptOrder)
	plan, err := m.Plan()
	require.NoError(t, err)
	permissions := natsconf.PermissionsFor(plan, plan.Connections[0], natsconf.Options{}).String()
	w := newWorld(t, loginLimitedTo(strings.TrimSuffix(strings.TrimPrefix(permissions, "permissions: {"), "}\n")))
	w.applyExport(plan.Connections[0])

	for _, n := range []int{2, 3} {
		w.letOrdersExpire(n)
		require.NoError(t, w.serveOrders(yaml, acceptOrder, asLimitedUser).Stop(t.Context()))
	}
	assert.Equal(t, []string{"1-2", "3-5"}, w.losses(w.desk(dlq.Config{})))
}

func TestWithTheDLQOffALossIsLogged(t *testing.T) {
	t.Parallel()
	const yaml = shortLived + "dlq: false"
	w := newWorld(t)
	w.provisionOrders(yaml)
	w.letOrdersExpire(2)
	var log bytes.Buffer
	m := w.serveOrders(yaml, acceptOrder, func(cfg *jetstream.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
	require.NoError(t, m.Stop(t.Context()))
	assert.Regexp(t, `ERROR msg="messages expired unhandled.* first_sequence=1 last_sequence=2`, log.String())
}

// lossSite is a bound stream with a service of its own, so that many share a server.
type lossSite struct {
	*world
	name     string
	consumer natsjs.ConsumerConfig
	js       natsjs.Stream
}

func (s *lossSite) send(subject string, n int) {
	for range n {
		s.publishRaw(s.name+"."+subject, `{"id":1}`, nil)
	}
}

func (s *lossSite) createConsumer() {
	s.consumer.Durable, s.consumer.AckPolicy = "worker", natsjs.AckExplicitPolicy
	_, err := s.js.CreateConsumer(s.t.Context(), s.consumer)
	require.NoError(s.t, err)
}

func (s *lossSite) handle(consumer string, n int) {
	c, err := s.js.Consumer(s.t.Context(), consumer)
	require.NoError(s.t, err)
	for range n {
		msg, err := c.Next()
		require.NoError(s.t, err)
		require.NoError(s.t, msg.DoubleAck(s.t.Context()))
	}
}

// outliveMaxAge waits until a limit could have deleted what the stream has had.
func (s *lossSite) outliveMaxAge() {
	eventually(s.t, "max_age has passed", func() bool {
		info := s.stream(s.name)
		return info.State.Msgs == 0 && info.TimeStamp.Sub(info.State.LastTime) > info.Config.MaxAge
	})
}

// boot returns the losses that the site's service records.
func (s *lossSite) boot() (ranges []string) {
	m := s.module(fmt.Sprintf("name: %s\nevents: {subject_prefix: %[1]s, stream: {name: %[1]s}, consumer: {durable_name: worker}, management: {stream: manual, consumer: manual}}", s.name), quietly)
	jetstream.Event[order]("a").Handle(m, func(context.Context, *jetstream.Message[order]) error { return nil })
	s.Start(m)
	require.NoError(s.t, m.Stop(s.t.Context()))
	// Not through a desk: a cluster is slow to list streams while others are being made.
	letters, err := s.world.js.Stream(s.t.Context(), s.name+"__microservice_dlq-stream")
	require.NoError(s.t, err)
	for sequence := range letters.CachedInfo().State.LastSeq {
		record, err := letters.GetMsg(s.t.Context(), sequence+1)
		require.NoError(s.t, err)
		ranges = append(ranges, record.Header.Get("x-original-sequence")+"-"+record.Header.Get("x-original-last-sequence"))
	}
	return ranges
}

func (w *world) newLossSite(name string, config natsjs.StreamConfig) *lossSite {
	config.Name, config.Subjects, config.Replicas = name, []string{name + ".>"}, len(w.nodes)
	stream, err := w.js.CreateStream(w.t.Context(), config)
	require.NoError(w.t, err)
	return &lossSite{world: w, name: name, js: stream}
}

func (w *world) restartSoleServer() {
	w.nodes[0].Stop()
	require.NoError(w.t, w.nodes[0].Start())
	eventually(w.t, "the test's client is back", func() bool { return w.Conn().FlushTimeout(100*time.Millisecond) == nil })
}

func TestARestartMakesNoLossOfALateStartOrAPurge(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	late, fresh, purged := w.newLossSite("late", natsjs.StreamConfig{MaxMsgs: 2}),
		w.newLossSite("fresh", natsjs.StreamConfig{MaxMsgs: 2}), w.newLossSite("purged", natsjs.StreamConfig{MaxMsgs: 2})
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
	holdsFor(t, 500*time.Millisecond, "the purge has moved the consumer", func() bool { return w.consumer("purged", "worker").Delivered.Stream == 2 })
	w.restartSoleServer()
	for _, site := range []*lossSite{late, fresh, purged} {
		assert.Empty(t, site.boot(), site.name)
	}
}

func TestOnlyALossThatALimitCausedIsReported(t *testing.T) {
	t.Parallel()
	const age = 500 * time.Millisecond
	type scenario struct {
		stream natsjs.StreamConfig
		play   func(*lossSite)
		want   []string
	}
	scenarios := map[string]scenario{
		"age": {natsjs.StreamConfig{MaxAge: age}, func(s *lossSite) {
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
		"interest": {natsjs.StreamConfig{MaxAge: age, Retention: natsjs.InterestPolicy}, func(s *lossSite) {
			s.send("a", 2) // which nobody has asked for
			s.createConsumer()
			s.send("a", 2)
			s.outliveMaxAge()
		}, []string{"3-4"}},
		"purge": {natsjs.StreamConfig{MaxAge: age}, func(s *lossSite) {
			s.createConsumer()
			s.send("a", 3)
			require.NoError(s.t, s.js.Purge(s.t.Context()))
			s.outliveMaxAge()
		}, nil},
		"delete": {natsjs.StreamConfig{MaxAge: time.Hour, MaxMsgs: 100}, func(s *lossSite) {
			s.createConsumer()
			s.send("a", 3)
			require.NoError(s.t, s.js.DeleteMsg(s.t.Context(), 1))
		}, nil},
		"late": {natsjs.StreamConfig{MaxMsgs: 2}, func(s *lossSite) {
			s.send("a", 5)
			s.createConsumer()
		}, nil},
		"new": {natsjs.StreamConfig{MaxAge: age}, func(s *lossSite) {
			s.send("a", 3)
			s.consumer.DeliverPolicy = natsjs.DeliverNewPolicy
			s.createConsumer()
			s.outliveMaxAge()
		}, nil},
		"rival": {natsjs.StreamConfig{MaxAge: age, Retention: natsjs.WorkQueuePolicy}, func(s *lossSite) {
			s.consumer.FilterSubject = s.name + ".a"
			s.createConsumer()
			_, err := s.js.CreateConsumer(s.t.Context(), natsjs.ConsumerConfig{Durable: "rival", FilterSubject: s.name + ".b"})
			require.NoError(s.t, err)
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
		require.NoError(s.t, s.js.Purge(s.t.Context()))
		s.send("a", 5)
		leader := s.world.consumer(s.name, "worker").Cluster.Leader
		_, err := s.Conn().Request("$JS.API.CONSUMER.LEADER.STEPDOWN."+s.name+".worker", nil, patience)
		require.NoError(s.t, err)
		eventually(s.t, "another leads", func() bool {
			ctx, cancel := context.WithTimeout(s.t.Context(), 200*time.Millisecond)
			defer cancel()
			c, err := s.js.Consumer(ctx, "worker")
			return err == nil && !slices.Contains([]string{"", leader}, c.CachedInfo().Cluster.Leader)
		})
	}, nil}

	for replicas, start := range map[int]func(*testing.T, ...string) *world{1: newWorld, 3: newCluster} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			shared := start(t)
			run := func(name string, test scenario) {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					w := *shared
					w.t = t
					site := w.newLossSite(name, test.stream)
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
