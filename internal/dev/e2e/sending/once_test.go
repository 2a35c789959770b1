package sending_test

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

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	schedulingEvents = "events: {stream: {allow_msg_schedules: true}}\n"
	boundScheduling  = "events: {subject_prefix: ext, stream: {name: ORDERS, allow_msg_schedules: true}, consumer: {durable_name: worker}, management: manual}\n" + e2e.PlatformDLQ
)

// schedulable is what an event and a broadcast have in common.
type schedulable interface {
	Handle(*jetstream.Module, func(context.Context, *jetstream.Message[e2e.Order]) error, ...jetstream.HandleOption)
	Publish(context.Context, jetstream.Target, e2e.Order, ...jetstream.SendOption) (jetstream.Receipt, error)
	Cancel(context.Context, jetstream.Target, string) error
}

func sendLater(w *e2e.World, m *jetstream.Module, contract schedulable, id int, opts ...jetstream.SendOption) jetstream.Receipt {
	w.T.Helper()
	receipt, err := contract.Publish(w.T.Context(), m.Target("orders"), e2e.Order{ID: id}, opts...)
	require.NoError(w.T, err)
	return receipt
}

// holdersIn returns the stored schedules that match the pattern, oldest first.
func holdersIn(w *e2e.World, stream, pattern string) (holders []*natsjs.RawStreamMsg) {
	w.T.Helper()
	s, err := w.JS.Stream(w.T.Context(), stream)
	require.NoError(w.T, err)
	for next := uint64(1); ; {
		msg, err := s.GetMsg(w.T.Context(), next, natsjs.WithGetMsgSubject(pattern))
		if errors.Is(err, natsjs.ErrMsgNotFound) {
			return holders
		}
		require.NoError(w.T, err)
		next = msg.Sequence + 1
		if msg.Header.Get("Nats-Schedule") != "" {
			holders = append(holders, msg)
		}
	}
}

// platformSchedules makes what a service with the boundScheduling config needs.
func platformSchedules(w *e2e.World, edit func(*natsjs.StreamConfig)) {
	w.T.Helper()
	config := natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"ext.>"}, Retention: natsjs.WorkQueuePolicy, AllowMsgSchedules: true, AllowRollup: true}
	edit(&config)
	w.PlatformStream(config)
	w.PlatformStream(natsjs.StreamConfig{Name: "DLQ"})
	w.PlatformConsumer(natsjs.ConsumerConfig{FilterSubject: "ext.order.*"})
}

// proveOneShots schedules, replaces and cancels, with holders under the prefix.
func proveOneShots(w *e2e.World, m *jetstream.Module, contract schedulable, prefix string) {
	t := w.T
	var got e2e.Recorder[e2e.Order]
	contract.Handle(m, got.Handle)
	w.Start(m)
	const oddKey = "cart 7.*.>\r\né"
	far := jetstream.After(time.Hour)
	stream := sendLater(w, m, contract, 1, far, jetstream.WithKey("moved")).Stream
	sendLater(w, m, contract, 2, far, jetstream.WithKey(oddKey))
	sendLater(w, m, contract, 3, far, jetstream.WithKey("cart 7"))
	e2e.Eventually(t, "three are held", func() bool { return len(holdersIn(w, stream, prefix+"order.created.*")) == 3 })
	for _, key := range []string{oddKey, oddKey, "never set"} {
		require.NoError(t, contract.Cancel(t.Context(), m.Target("orders"), key))
	}

	due := time.Now().Add(600 * time.Millisecond)
	sendLater(w, m, contract, 4, jetstream.At(due), jetstream.WithKey("moved"), jetstream.WithID("four"), jetstream.WithHeader("x-tenant", "acme"))
	assert.True(t, sendLater(w, m, contract, 5, jetstream.At(due), jetstream.WithID("four")).Duplicate)
	msg := got.Await(t, 1)[0]
	assert.False(t, msg.StoredAt.Before(due), "it came early")
	assert.Equal(t, "four", msg.ID())
	assert.Equal(t, "acme", msg.Header.Get("x-tenant"))
	assert.Empty(t, msg.Header.Get("Nats-TTL"))

	e2e.Eventually(t, "one is held", func() bool { return len(holdersIn(w, stream, prefix+">")) == 1 })
	assert.JSONEq(t, `{"id":3}`, string(holdersIn(w, stream, prefix+">")[0].Data))
	w.WaitDrained(m)
	assert.Equal(t, []e2e.Order{{ID: 4}}, got.Data())
	assert.Empty(t, w.DeadLetters(m))
}

func TestOneShotIsHeldReplacedAndCancelled(t *testing.T) {
	t.Parallel()
	const announced jetstream.Broadcast[e2e.Order] = "order.created"
	for name, c := range map[string]struct {
		contract      schedulable
		yaml, holders string
	}{
		"event":              {e2e.OrderCreated, schedulingEvents, "orders__microservice._sch."},
		"prefixed event":     {e2e.OrderCreated, "events: {subject_prefix: ext, stream: {allow_msg_schedules: true}}", "ext._sch."},
		"broadcast":          {announced, "broadcast: {stream: {allow_msg_schedules: true}}", "broadcast._sch."},
		"prefixed broadcast": {announced, "broadcast: {subject_prefix: all, stream: {allow_msg_schedules: true}}", "all._sch."},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.Needs(12)
			m := w.Module(c.yaml)
			proveOneShots(w, m, c.contract, c.holders)
			assert.Empty(t, m.Health().Connections[0].Findings)
		})
	}
}

func TestBoundOneShotsNeedNoPurge(t *testing.T) {
	t.Parallel()
	kinds := map[string]schedulable{"events": e2e.OrderCreated, "broadcast": jetstream.Broadcast[e2e.Order]("order.created")}
	for key, contract := range kinds {
		for _, ttl := range []bool{true, false} {
			t.Run(fmt.Sprint(key, " allow_msg_ttl ", ttl), func(t *testing.T) {
				t.Parallel()
				w := e2e.NewGrantingWorld(t, "_orders.>", slices.Concat(e2e.BindGrants, []string{"DLQ", "ext._sch.>"})...)
				w.Needs(12)
				platformSchedules(w, func(s *natsjs.StreamConfig) {
					s.AllowMsgTTL = ttl
					if key == "broadcast" {
						s.Retention = natsjs.LimitsPolicy
					}
				})
				proveOneShots(w, w.Module(strings.Replace(boundScheduling, "events", key, 1)+e2e.AsService), contract, "ext._sch.")
			})
		}
	}
}

func TestOneShotsOnACluster(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	w.Needs(12)
	// Without TTLs each write is refused once, and then sent again under its ID.
	platformSchedules(w, func(s *natsjs.StreamConfig) { s.Replicas = 3 })
	proveOneShots(w, w.Module(boundScheduling), e2e.OrderCreated, "ext._sch.")
}

func TestOneShotInThePastIsDeliveredAtOnce(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	m, got := w.ServiceFor(schedulingEvents, e2e.OrderCreated)
	w.Start(m)
	years := []int{-5, 1, 1500, 1970, 2020} // in nanoseconds, 1500 wraps to 2084
	for _, year := range years {
		sendLater(w, m, e2e.OrderCreated, year, jetstream.At(time.Date(year, time.June, 1, 0, 0, 0, 0, time.UTC)))
	}
	assert.Len(t, got.Await(t, len(years)), len(years))
}

func TestOneShotOutlivesMaxAge(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	m, got := w.ServiceFor("events: {stream: {allow_msg_schedules: true, max_age: 1s}}", e2e.OrderCreated)
	w.Start(m)
	sendLater(w, m, e2e.OrderCreated, 1, jetstream.After(2*time.Second), jetstream.WithTTL(time.Minute))
	assert.Equal(t, "1m", got.Await(t, 1)[0].Header.Get("Nats-TTL"))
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
			w := e2e.NewWorld(t)
			w.Needs(12)
			platformSchedules(w, func(s *natsjs.StreamConfig) {
				s.AllowMsgTTL, s.MaxAge, s.SubjectDeleteMarkerTTL = true, c.maxAge, c.markers
			})
			var log bytes.Buffer
			m := w.Module(boundScheduling, func(cfg *jetstream.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
			w.Start(m)
			sendLater(w, m, e2e.OrderCreated, 1, jetstream.After(time.Hour))
			sendLater(w, m, e2e.OrderCreated, 2, jetstream.After(time.Hour))
			old := time.Now().Add(c.maxAge)
			require.NoError(t, m.Stop(t.Context()))
			e2e.Eventually(t, "they are older than max_age", func() bool { return time.Now().After(old) })

			w.RestartServer()
			held, warnings := len(holdersIn(w, "ORDERS", "ext._sch.>")), strings.Count(log.String(), "a server restart would delete")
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
			w := e2e.NewWorld(t)
			w.Needs(12)
			w.PlatformStream(natsjs.StreamConfig{Name: e2e.EventStream, AllowMsgSchedules: true, AllowRollup: true}) // from before the prefix
			platformSchedules(w, edit)
			m := w.Module(sender)
			w.Start(m)
			_, err := e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{ID: 1}, jetstream.After(2*time.Hour))
			require.ErrorIs(t, err, jetstream.ErrCannotSchedule)
			assert.ErrorContains(t, err, reason)
			assert.Zero(t, w.Stream("ORDERS").State.LastSeq)

			require.NoError(t, w.JS.DeleteStream(t.Context(), "ORDERS"))
			platformSchedules(w, func(s *natsjs.StreamConfig) { s.MaxAge = 3 * time.Hour })
			assert.Equal(t, "ORDERS", sendLater(w, m, e2e.OrderCreated, 1, jetstream.After(2*time.Hour)).Stream)
		})
	}
}

func TestSchedulingOnAnInterestStreamIsRefusedAtBoot(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	const yaml = "events: {stream: {allow_msg_schedules: true, retention: interest}}"
	assert.ErrorContains(t, w.BootOnce(yaml, e2e.OrderCreated), "holders-dropped")
	assert.Zero(t, w.StreamCount())
}

func TestTurningSchedulesOnKeepsTheBacklog(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	require.NoError(t, w.BootOnce("", e2e.OrderCreated))
	sender := w.Module("name: gateway")
	w.Start(sender)
	w.Publish(sender, 1, 2)
	_, err := e2e.OrderCreated.Publish(t.Context(), sender.Target("orders"), e2e.Order{ID: 3}, jetstream.After(0))
	require.ErrorIs(t, err, jetstream.ErrCannotSchedule)
	require.ErrorIs(t, e2e.OrderCreated.Cancel(t.Context(), sender.Target("orders"), "key"), jetstream.ErrCannotSchedule)

	m, got := w.ServiceFor(schedulingEvents, e2e.OrderCreated)
	w.Start(m)
	assert.Empty(t, m.Health().Connections[0].Findings)
	sendLater(w, sender, e2e.OrderCreated, 3, jetstream.After(0))
	got.Await(t, 3)
	assert.ElementsMatch(t, []e2e.Order{{ID: 1}, {ID: 2}, {ID: 3}}, got.Data())
	config := w.Stream(e2e.EventStream).Config
	assert.Equal(t, []int64{-1, -1}, []int64{config.MaxBytes, config.MaxMsgs}, "a limit would now evict")
	assert.NoError(t, w.BootOnce("", e2e.OrderCreated), "the older version must still boot")
}

func TestFailedOneShotIsADeadLetter(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	m := w.Module(schedulingEvents)
	e2e.OrderCreated.Handle(m, func(context.Context, *jetstream.Message[e2e.Order]) error { return jetstream.DeadLetter(nil) })
	w.Start(m)
	sendLater(w, m, e2e.OrderCreated, 1, jetstream.After(0), jetstream.WithTTL(time.Hour))
	e2e.Eventually(t, "it is a dead letter", func() bool { return len(w.DeadLetters(m)) == 1 })
	e2e.Eventually(t, "the queue is empty", func() bool { return w.Stream(e2e.EventStream).State.Msgs == 0 })
}

// A rollup on a subject that a consumer filters makes 2.12 skip a queued message.
// Those of schedules are outside the filters, and the library sends no other.
func TestRollupsSkipNoQueuedMessage(t *testing.T) {
	t.Parallel()
	for _, retention := range []string{"workqueue", "limits"} {
		t.Run(retention, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.Needs(12)
			m, got := w.ServiceFor("events: {subject_prefix: ext, consumer: {max_ack_pending: 1}, stream: {allow_msg_schedules: true, retention: "+retention+"}}",
				e2e.OrderCreated, "order.state")
			held, release := make(chan struct{}, 1), make(chan struct{})
			jetstream.Event[e2e.Order]("order.held").Handle(m, func(context.Context, *jetstream.Message[e2e.Order]) error {
				held <- struct{}{}
				<-release
				return nil
			})
			w.Start(m)
			w.PublishRaw("ext.order.held", "{}", nil)
			e2e.Receive(t, held)
			w.Publish(m, 1)
			filtered := nats.Header{}
			if w.Minor() >= 14 {
				filtered.Set("Nats-Rollup", "sub")
				w.PublishRaw("ext.order.state", `{"id":0}`, nil)
			}
			w.PublishRaw("ext.order.state", `{"id":2}`, filtered)
			for _, key := range []string{"cancelled", "replaced"} {
				sendLater(w, m, e2e.OrderCreated, 0, jetstream.After(time.Hour), jetstream.WithKey(key))
			}
			require.NoError(t, e2e.OrderCreated.Cancel(t.Context(), m.Target("orders"), "cancelled"))
			sendLater(w, m, e2e.OrderCreated, 3, jetstream.After(0), jetstream.WithKey("replaced"))
			e2e.Eventually(t, "it has fired", func() bool { return len(holdersIn(w, e2e.EventStream, "ext._sch.>")) == 0 })
			close(release)
			got.Await(t, 3)
			assert.Equal(t, []e2e.Order{{ID: 1}, {ID: 2}, {ID: 3}}, got.Data())
			_, err := e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{}, jetstream.WithHeader("Nats-Rollup", "sub"))
			assert.ErrorIs(t, err, jetstream.ErrInvalidMessage)
		})
	}
}

func TestMistakenOneShotsAreRefused(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("")
	w.Start(m)
	ctx, self, soon := t.Context(), m.Target("orders"), jetstream.After(time.Second)
	for reason, opts := range map[string][]jetstream.SendOption{
		"needs At or After": {jetstream.WithKey("key")},
		"0001-01-01":        {jetstream.At(time.Time{})},
		"2300-01-01":        {jetstream.At(time.Date(2300, time.January, 1, 0, 0, 0, 0, time.UTC))},
		"must have 1":       {soon, jetstream.WithKey("")},
		"to 256 bytes":      {soon, jetstream.WithKey(strings.Repeat("k", 257))},
	} {
		_, err := e2e.OrderCreated.Publish(ctx, self, e2e.Order{}, opts...)
		require.ErrorIs(t, err, jetstream.ErrInvalidMessage)
		assert.ErrorContains(t, err, reason)
	}
	_, err := jetstream.Ordered[e2e.Order]("order.changed").Publish(ctx, self, e2e.Order{}, soon)
	assert.ErrorContains(t, err, "only topics, events and broadcasts")
	assert.ErrorIs(t, jetstream.Event[e2e.Order]("order.*").Cancel(ctx, self, "key"), jetstream.ErrInvalidSubject)
	assert.ErrorContains(t, w.BootOnce("events: {subject_prefix: ext, stream: {allow_msg_schedules: true}}", "*.created.>"), "holders-consumed")
}

func TestOldServerRefusesOneShots(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	if w.Minor() >= 12 {
		t.Skip("needs a nats-server before 2.12")
	}
	err := w.BootOnce(schedulingEvents, e2e.OrderCreated)
	assert.ErrorContains(t, err, "server-too-old")
	assert.ErrorContains(t, err, "2.12")
	assert.Zero(t, w.StreamCount())

	// This stream would confirm a holder, and never deliver it.
	m, _ := w.ServiceFor(e2e.ExtPrefix, e2e.OrderCreated)
	w.Start(m)
	_, err = e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{ID: 1}, jetstream.After(0))
	require.ErrorIs(t, err, jetstream.ErrCannotSchedule)
	assert.ErrorContains(t, err, "2.12")
	assert.Zero(t, w.Stream(e2e.EventStream).State.LastSeq)
}
