package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

const (
	schedulingEvents = "events: {stream: {allow_msg_schedules: true}}\n"
	boundScheduling  = "events: {subject_prefix: ext, stream: {name: ORDERS, allow_msg_schedules: true}, consumer: {durable_name: worker}, management: manual}\n" + platformDLQ
)

// schedulable is what an event and a broadcast have in common.
type schedulable interface {
	Handle(*jetstream.Module, func(context.Context, *jetstream.Message[order]) error, ...jetstream.HandleOption)
	Publish(context.Context, jetstream.Target, order, ...jetstream.SendOption) (jetstream.Receipt, error)
	Cancel(context.Context, jetstream.Target, string) error
}

func (w *world) sendLater(m *jetstream.Module, contract schedulable, id int, opts ...jetstream.SendOption) jetstream.Receipt {
	w.t.Helper()
	receipt, err := contract.Publish(w.t.Context(), m.Target("orders"), order{id}, opts...)
	require.NoError(w.t, err)
	return receipt
}

// holdersIn returns the stored schedules that match the pattern, oldest first.
func (w *world) holdersIn(stream, pattern string) (holders []*natsjs.RawStreamMsg) {
	w.t.Helper()
	s, err := w.js.Stream(w.t.Context(), stream)
	require.NoError(w.t, err)
	for next := uint64(1); ; {
		msg, err := s.GetMsg(w.t.Context(), next, natsjs.WithGetMsgSubject(pattern))
		if errors.Is(err, natsjs.ErrMsgNotFound) {
			return holders
		}
		require.NoError(w.t, err)
		if next = msg.Sequence + 1; msg.Header.Get("Nats-Schedule") != "" {
			holders = append(holders, msg)
		}
	}
}

// platformSchedules makes what a service with the boundScheduling config needs.
func (w *world) platformSchedules(edit func(*natsjs.StreamConfig)) {
	w.t.Helper()
	config := natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"ext.>"}, Retention: natsjs.WorkQueuePolicy, AllowMsgSchedules: true, AllowRollup: true}
	edit(&config)
	w.platformStream(config)
	w.platformStream(natsjs.StreamConfig{Name: "DLQ"})
	w.platformConsumer(natsjs.ConsumerConfig{FilterSubject: "ext.order.*"})
}

// proveOneShots schedules, replaces and cancels, with holders under the prefix.
func (w *world) proveOneShots(m *jetstream.Module, contract schedulable, prefix string) {
	t := w.t
	var got recorder[order]
	contract.Handle(m, got.handle)
	w.Start(m)
	const oddKey = "cart 7.*.>\r\né"
	far := jetstream.After(time.Hour)
	stream := w.sendLater(m, contract, 1, far, jetstream.WithKey("moved")).Stream
	w.sendLater(m, contract, 2, far, jetstream.WithKey(oddKey))
	w.sendLater(m, contract, 3, far, jetstream.WithKey("cart 7"))
	eventually(t, "three are held", func() bool { return len(w.holdersIn(stream, prefix+"order.created.*")) == 3 })
	for _, key := range []string{oddKey, oddKey, "never set"} {
		require.NoError(t, contract.Cancel(t.Context(), m.Target("orders"), key))
	}

	due := time.Now().Add(600 * time.Millisecond)
	w.sendLater(m, contract, 4, jetstream.At(due), jetstream.WithKey("moved"), jetstream.WithID("four"), jetstream.WithHeader("x-tenant", "acme"))
	assert.True(t, w.sendLater(m, contract, 5, jetstream.At(due), jetstream.WithID("four")).Duplicate)
	msg := got.await(t, 1)[0]
	assert.False(t, msg.StoredAt.Before(due), "it came early")
	assert.Equal(t, "four", msg.ID())
	assert.Equal(t, "acme", msg.Header.Get("x-tenant"))
	assert.Empty(t, msg.Header.Get("Nats-TTL"))

	eventually(t, "one is held", func() bool { return len(w.holdersIn(stream, prefix+">")) == 1 })
	assert.JSONEq(t, `{"id":3}`, string(w.holdersIn(stream, prefix+">")[0].Data))
	w.WaitDrained(m)
	assert.Equal(t, []order{{4}}, got.data())
	assert.Empty(t, w.DeadLetters(m))
}

func TestOneShotIsHeldReplacedAndCancelled(t *testing.T) {
	t.Parallel()
	const announced jetstream.Broadcast[order] = "order.created"
	for name, c := range map[string]struct {
		contract      schedulable
		yaml, holders string
	}{
		"event":              {orderCreated, schedulingEvents, "orders__microservice._sch."},
		"prefixed event":     {orderCreated, "events: {subject_prefix: ext, stream: {allow_msg_schedules: true}}", "ext._sch."},
		"broadcast":          {announced, "broadcast: {stream: {allow_msg_schedules: true}}", "broadcast._sch."},
		"prefixed broadcast": {announced, "broadcast: {subject_prefix: all, stream: {allow_msg_schedules: true}}", "all._sch."},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.needs(12)
			m := w.module(c.yaml)
			w.proveOneShots(m, c.contract, c.holders)
			assert.Empty(t, m.Health().Connections[0].Findings)
		})
	}
}

func TestBoundOneShotsNeedNoPurge(t *testing.T) {
	t.Parallel()
	kinds := map[string]schedulable{"events": orderCreated, "broadcast": jetstream.Broadcast[order]("order.created")}
	for key, contract := range kinds {
		for _, ttl := range []bool{true, false} {
			t.Run(fmt.Sprint(key, " allow_msg_ttl ", ttl), func(t *testing.T) {
				t.Parallel()
				w := newGrantingWorld(t, "_orders.>", slices.Concat(bindGrants, []string{"DLQ", "ext._sch.>"})...)
				w.needs(12)
				w.platformSchedules(func(s *natsjs.StreamConfig) {
					if s.AllowMsgTTL = ttl; key == "broadcast" {
						s.Retention = natsjs.LimitsPolicy
					}
				})
				w.proveOneShots(w.module(strings.Replace(boundScheduling, "events", key, 1)+asService), contract, "ext._sch.")
			})
		}
	}
}

func TestOneShotsOnACluster(t *testing.T) {
	t.Parallel()
	w := newCluster(t)
	w.needs(12)
	// Without TTLs each write is refused once, and then sent again under its ID.
	w.platformSchedules(func(s *natsjs.StreamConfig) { s.Replicas = 3 })
	w.proveOneShots(w.module(boundScheduling), orderCreated, "ext._sch.")
}

func TestOneShotInThePastIsDeliveredAtOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(12)
	m, got := w.serviceFor(schedulingEvents, orderCreated)
	w.Start(m)
	years := []int{-5, 1, 1500, 1970, 2020} // in nanoseconds, 1500 wraps to 2084
	for _, year := range years {
		w.sendLater(m, orderCreated, year, jetstream.At(time.Date(year, time.June, 1, 0, 0, 0, 0, time.UTC)))
	}
	assert.Len(t, got.await(t, len(years)), len(years))
}

func TestOneShotOutlivesMaxAge(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(12)
	m, got := w.serviceFor("events: {stream: {allow_msg_schedules: true, max_age: 1s}}", orderCreated)
	w.Start(m)
	w.sendLater(m, orderCreated, 1, jetstream.After(2*time.Second), jetstream.WithTTL(time.Minute))
	assert.Equal(t, "1m", got.await(t, 1)[0].Header.Get("Nats-TTL"))
}

func TestOneShotOutlivesARestartOrIsWarnedOf(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		maxAge, markers time.Duration
		kept            bool
	}{
		"no max_age":     {kept: true},
		"delete markers": {maxAge: time.Second, markers: time.Second, kept: true},
		"max_age":        {maxAge: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.needs(12)
			w.platformSchedules(func(s *natsjs.StreamConfig) {
				s.AllowMsgTTL, s.MaxAge, s.SubjectDeleteMarkerTTL = true, c.maxAge, c.markers
			})
			var log bytes.Buffer
			m := w.module(boundScheduling, func(cfg *jetstream.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
			w.Start(m)
			w.sendLater(m, orderCreated, 1, jetstream.After(time.Hour))
			w.sendLater(m, orderCreated, 2, jetstream.After(time.Hour))
			old := time.Now().Add(c.maxAge)
			require.NoError(t, m.Stop(t.Context()))
			eventually(t, "they are older than max_age", func() bool { return time.Now().After(old) })

			reconnects := w.Conn().Stats().Reconnects
			w.nodes[0].Stop()
			require.NoError(t, w.nodes[0].Start())
			require.NoError(t, w.nodes[0].AwaitCurrent())
			eventually(t, "the test has reconnected", func() bool { return w.Conn().Stats().Reconnects > reconnects && w.Conn().IsConnected() })
			held, warnings := len(w.holdersIn("ORDERS", "ext._sch.>")), strings.Count(log.String(), "a server restart would delete")
			if c.kept {
				assert.Equal(t, []int{2, 0}, []int{held, warnings})
			} else {
				assert.Equal(t, []int{0, 1}, []int{held, warnings})
			}
		})
	}
}

func TestOneShotThatAStreamWouldLoseIsRefused(t *testing.T) {
	t.Parallel()
	const sender = "{name: gateway, targets: {orders: {events: {subject_prefix: ext}}}}"
	for reason, edit := range map[string]func(*natsjs.StreamConfig){
		"max_age of ORDERS, 1h":     func(s *natsjs.StreamConfig) { s.MaxAge = time.Hour },
		"interest retention":        func(s *natsjs.StreamConfig) { s.Retention = natsjs.InterestPolicy },
		"lacks allow_msg_schedules": func(s *natsjs.StreamConfig) { s.AllowMsgSchedules = false },
		"to carry ext._sch.":        func(s *natsjs.StreamConfig) { s.Subjects = []string{"ext.order.>"} },
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.needs(12)
			w.platformStream(natsjs.StreamConfig{Name: eventStream, AllowMsgSchedules: true, AllowRollup: true}) // from before the prefix
			w.platformSchedules(edit)
			m := w.module(sender)
			w.Start(m)
			_, err := orderCreated.Publish(t.Context(), m.Target("orders"), order{1}, jetstream.After(2*time.Hour))
			require.ErrorIs(t, err, jetstream.ErrCannotSchedule)
			assert.ErrorContains(t, err, reason)
			assert.Zero(t, w.stream("ORDERS").State.LastSeq)

			require.NoError(t, w.js.DeleteStream(t.Context(), "ORDERS"))
			w.platformSchedules(func(s *natsjs.StreamConfig) { s.MaxAge = 3 * time.Hour })
			assert.Equal(t, "ORDERS", w.sendLater(m, orderCreated, 1, jetstream.After(2*time.Hour)).Stream)
		})
	}
}

func TestSchedulingOnAnInterestStreamIsRefusedAtBoot(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(12)
	const yaml = "events: {stream: {allow_msg_schedules: true, retention: interest}}"
	assert.ErrorContains(t, w.bootOnce(yaml, orderCreated), "holders-dropped")
	assert.Zero(t, w.streamCount())
}

func TestTurningSchedulesOnKeepsTheBacklog(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(12)
	require.NoError(t, w.bootOnce("", orderCreated))
	sender := w.module("name: gateway")
	w.Start(sender)
	w.publish(sender, 1, 2)
	_, err := orderCreated.Publish(t.Context(), sender.Target("orders"), order{3}, jetstream.After(0))
	require.ErrorIs(t, err, jetstream.ErrCannotSchedule)
	require.ErrorIs(t, orderCreated.Cancel(t.Context(), sender.Target("orders"), "key"), jetstream.ErrCannotSchedule)

	m, got := w.serviceFor(schedulingEvents, orderCreated)
	w.Start(m)
	assert.Empty(t, m.Health().Connections[0].Findings)
	w.sendLater(sender, orderCreated, 3, jetstream.After(0))
	got.await(t, 3)
	assert.ElementsMatch(t, []order{{1}, {2}, {3}}, got.data())
	config := w.stream(eventStream).Config
	assert.Equal(t, []int64{-1, -1}, []int64{config.MaxBytes, config.MaxMsgs}, "a limit would now evict")
	assert.NoError(t, w.bootOnce("", orderCreated), "the older version must still boot")
}

func TestFailedOneShotIsADeadLetter(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.needs(12)
	m := w.module(schedulingEvents)
	orderCreated.Handle(m, func(context.Context, *jetstream.Message[order]) error { return jetstream.DeadLetter(nil) })
	w.Start(m)
	w.sendLater(m, orderCreated, 1, jetstream.After(0), jetstream.WithTTL(time.Hour))
	eventually(t, "it is a dead letter", func() bool { return len(w.DeadLetters(m)) == 1 })
	eventually(t, "the queue is empty", func() bool { return w.stream(eventStream).State.Msgs == 0 })
}

// A rollup on a subject that a consumer filters makes 2.12 skip a queued message.
// Those of schedules are outside the filters, and the library sends no other.
func TestRollupsSkipNoQueuedMessage(t *testing.T) {
	t.Parallel()
	for _, retention := range []string{"workqueue", "limits"} {
		t.Run(retention, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.needs(12)
			m, got := w.serviceFor("events: {subject_prefix: ext, consumer: {max_ack_pending: 1}, stream: {allow_msg_schedules: true, retention: "+retention+"}}",
				orderCreated, "order.state")
			held, release := make(chan struct{}, 1), make(chan struct{})
			jetstream.Event[order]("order.held").Handle(m, func(context.Context, *jetstream.Message[order]) error {
				held <- struct{}{}
				<-release
				return nil
			})
			w.Start(m)
			w.publishRaw("ext.order.held", "{}", nil)
			receive(t, held)
			w.publish(m, 1)
			filtered := nats.Header{}
			if w.minor() >= 14 {
				filtered.Set("Nats-Rollup", "sub")
				w.publishRaw("ext.order.state", `{"id":0}`, nil)
			}
			w.publishRaw("ext.order.state", `{"id":2}`, filtered)
			for _, key := range []string{"cancelled", "replaced"} {
				w.sendLater(m, orderCreated, 0, jetstream.After(time.Hour), jetstream.WithKey(key))
			}
			require.NoError(t, orderCreated.Cancel(t.Context(), m.Target("orders"), "cancelled"))
			w.sendLater(m, orderCreated, 3, jetstream.After(0), jetstream.WithKey("replaced"))
			eventually(t, "it has fired", func() bool { return len(w.holdersIn(eventStream, "ext._sch.>")) == 0 })
			close(release)
			got.await(t, 3)
			assert.Equal(t, []order{{1}, {2}, {3}}, got.data())
			_, err := orderCreated.Publish(t.Context(), m.Target("orders"), order{}, jetstream.WithHeader("Nats-Rollup", "sub"))
			assert.ErrorIs(t, err, jetstream.ErrInvalidMessage)
		})
	}
}

func TestMistakenOneShotsAreRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m := w.module("")
	w.Start(m)
	ctx, self, soon := t.Context(), m.Target("orders"), jetstream.After(time.Second)
	for reason, opts := range map[string][]jetstream.SendOption{
		"needs At or After": {jetstream.WithKey("key")},
		"0001-01-01":        {jetstream.At(time.Time{})},
		"2300-01-01":        {jetstream.At(time.Date(2300, time.January, 1, 0, 0, 0, 0, time.UTC))},
		"must have 1":       {soon, jetstream.WithKey("")},
		"to 256 bytes":      {soon, jetstream.WithKey(strings.Repeat("k", 257))},
	} {
		_, err := orderCreated.Publish(ctx, self, order{}, opts...)
		require.ErrorIs(t, err, jetstream.ErrInvalidMessage)
		assert.ErrorContains(t, err, reason)
	}
	_, err := jetstream.Ordered[order]("order.changed").Publish(ctx, self, order{}, soon)
	assert.ErrorContains(t, err, "only events and broadcasts")
	assert.ErrorIs(t, jetstream.Event[order]("order.*").Cancel(ctx, self, "key"), jetstream.ErrInvalidSubject)
	assert.ErrorContains(t, w.bootOnce("events: {subject_prefix: ext, stream: {allow_msg_schedules: true}}", "*.created.>"), "holders-consumed")
}

func TestOldServerRefusesOneShots(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	if w.minor() >= 12 {
		t.Skip("needs a nats-server before 2.12")
	}
	err := w.bootOnce(schedulingEvents, orderCreated)
	assert.ErrorContains(t, err, "server-too-old")
	assert.ErrorContains(t, err, "2.12")
	assert.Zero(t, w.streamCount())

	// This stream would confirm a holder, and never deliver it.
	m, _ := w.serviceFor(extPrefix, orderCreated)
	w.Start(m)
	_, err = orderCreated.Publish(t.Context(), m.Target("orders"), order{1}, jetstream.After(0))
	require.ErrorIs(t, err, jetstream.ErrCannotSchedule)
	assert.ErrorContains(t, err, "2.12")
	assert.Zero(t, w.stream(eventStream).State.LastSeq)
}
