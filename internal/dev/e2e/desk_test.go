package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

const captureStream = "STREAM_TRACE_DLQ"

var capturing = dlq.Config{Capture: dlq.StreamConfig{Management: provisioning.Auto}}

func (w *world) desk(cfg dlq.Config) *dlq.Desk {
	w.t.Helper()
	d, err := dlq.Open(w.t.Context(), w.Conn(), cfg)
	require.NoError(w.t, err)
	w.t.Cleanup(d.Close)
	return d
}

func (w *world) cases(d *dlq.Desk, f dlq.Filter) []dlq.Case {
	w.t.Helper()
	listing, err := d.List(w.t.Context(), f, dlq.Page{})
	require.NoError(w.t, err)
	return listing.Cases
}

// awaitCases returns the cases, newest first, once there are exactly n.
func (w *world) awaitCases(d *dlq.Desk, n int) (cases []dlq.Case) {
	w.t.Helper()
	eventually(w.t, fmt.Sprint("there are ", n, " cases"), func() bool {
		cases = w.cases(d, dlq.Filter{})
		return len(cases) == n
	})
	return cases
}

func (w *world) detail(d *dlq.Desk, id string) dlq.Detail {
	w.t.Helper()
	detail, err := d.Get(w.t.Context(), id)
	require.NoError(w.t, err)
	return detail
}

func (w *world) awaitLength(stream string, n uint64) {
	w.t.Helper()
	eventually(w.t, fmt.Sprint(stream, " holds ", n), func() bool { return w.stream(stream).State.Msgs == n })
}

// foreignClient makes a stream on "{name}.>", with a consumer "worker" that allows
// one delivery, and returns a function that has one message fail there.
func (w *world) foreignClient(config natsjs.StreamConfig) func(subject, body string, settle func(natsjs.Msg) error) {
	w.t.Helper()
	config.Subjects = []string{strings.ToLower(config.Name) + ".>"}
	stream, err := w.js.CreateStream(w.t.Context(), config)
	require.NoError(w.t, err)
	consumer, err := stream.CreateConsumer(w.t.Context(), natsjs.ConsumerConfig{Durable: "worker", MaxDeliver: 1})
	require.NoError(w.t, err)
	return func(subject, body string, settle func(natsjs.Msg) error) {
		w.t.Helper()
		before := w.stream(captureStream).State.Msgs
		w.publishRaw(subject, body, nats.Header{"tenant": {"acme"}, wire.MsgID: {"id-" + body}})
		msg, err := consumer.Next()
		require.NoError(w.t, err)
		require.NoError(w.t, settle(msg))
		eventually(w.t, "the advisory is captured", func() bool {
			_, _ = consumer.Next(natsjs.FetchMaxWait(20 * time.Millisecond)) // the server looks at attempts only for a pull
			return w.stream(captureStream).State.Msgs > before
		})
	}
}

func TestALetterAndItsAdvisoriesAreOneCase(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	d := w.desk(capturing)
	m := w.serveOrders("events: {consumer: {max_deliver: 2}}", func(_ context.Context, msg *jetstream.Message[order]) error {
		return []error{errors.New("db is down"), jetstream.DeadLetter(errors.New("no such customer")), jetstream.Drop("a test order")}[msg.Data.ID]
	})
	w.publish(m, 0, 1, 2)
	w.awaitLength(captureStream, 3)
	w.awaitCases(d, 3)

	open := w.cases(d, dlq.Filter{Statuses: []dlq.Status{dlq.StatusOpen}})
	require.Len(t, open, 2, "a message that was dropped on purpose is no open case")
	exhausted := w.cases(d, dlq.Filter{Type: dlq.TypeMaxDeliveries})
	require.Len(t, exhausted, 1)
	detail := w.detail(d, exhausted[0].ID)
	assert.Equal(t, dlq.Case{
		ID: detail.ID, Status: dlq.StatusOpen, Type: dlq.TypeMaxDeliveries, Reason: "db is down", Attempts: 2, FailedAt: detail.FailedAt,
		Subject: createdSubject, Service: "orders", Stream: eventStream, Consumer: eventConsumer, Sequence: 1,
	}, detail.Case)
	assert.JSONEq(t, `{"id":0}`, string(detail.Data))
	assert.NotEmpty(t, detail.Header.Get(wire.MsgID))
	require.Len(t, detail.Advisories, 1)
	assert.Contains(t, detail.Advisories[0], "io.nats.jetstream.advisory.v1.terminated")
	require.Len(t, detail.Timeline, 3)
	assert.Equal(t, "stored in "+eventStream, detail.Timeline[0].What)

	assert.Equal(t, w.cases(d, dlq.Filter{}), w.cases(w.desk(dlq.Config{}), dlq.Filter{}), "every desk sees the same")
}

func TestAnotherClientsFailuresAreSeenThroughTheCapture(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	blind, err := w.desk(dlq.Config{}).List(t.Context(), dlq.Filter{}, dlq.Page{})
	require.NoError(t, err)
	require.Len(t, blind.Warnings, 1)
	assert.Contains(t, blind.Warnings[0], "other clients' failures are not being seen")
	_, err = w.js.Stream(t.Context(), captureStream)
	require.ErrorIs(t, err, natsjs.ErrStreamNotFound, "it is created only on request")

	d := w.desk(capturing)
	config := w.stream(captureStream).Config
	assert.Equal(t, []any{natsjs.FileStorage, natsjs.LimitsPolicy, 1, time.Duration(0), natsjs.DiscardNew, false},
		[]any{config.Storage, config.Retention, config.Replicas, config.MaxAge, config.Discard, config.AllowDirect})
	fail := w.foreignClient(natsjs.StreamConfig{Name: "MAIL"})
	fail("mail.welcome", "first", natsjs.Msg.Nak)
	fail("mail.invoice", "second", func(m natsjs.Msg) error { return m.TermWithReason("no such mailbox") })
	cases := w.awaitCases(d, 2)
	assert.Equal(t, []any{dlq.TypeTerminated, "no such mailbox", "mail.invoice", "worker", dlq.StatusOpen},
		[]any{cases[0].Type, cases[0].Reason, cases[0].Subject, cases[0].Consumer, cases[0].Status})
	first := w.detail(d, cases[1].ID)
	assert.Equal(t, []any{dlq.TypeMaxDeliveries, "first", "acme"}, []any{first.Type, string(first.Data), first.Header.Get("tenant")})
	assert.Len(t, w.cases(d, dlq.Filter{Text: "SECOND"}), 1)

	mail, err := w.js.Stream(t.Context(), "MAIL")
	require.NoError(t, err)
	require.NoError(t, mail.Purge(t.Context(), natsjs.WithPurgeKeep(1)))
	gone := w.cases(d, dlq.Filter{Statuses: []dlq.Status{dlq.StatusUnavailable}})
	require.Len(t, gone, 1)
	assert.Equal(t, first.ID, gone[0].ID)
	assert.Equal(t, dlq.Tally{Selected: 1, Refused: 1}, w.act(d.Retry, dlq.Filter{IDs: []string{first.ID}}))
}

func TestAnExternalCaptureStreamIsBoundAndChecked(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	manual := dlq.Config{Capture: dlq.StreamConfig{Name: "ADVISORIES", Management: provisioning.Manual}}
	refusal := func(cfg dlq.Config) string {
		_, err := dlq.Open(t.Context(), w.Conn(), cfg)
		require.ErrorAs(t, err, new(*binder.Error))
		return err.Error()
	}
	assert.Contains(t, refusal(manual), "stream-missing")

	config := natsjs.StreamConfig{Name: "ADVISORIES", Subjects: []string{wire.MaxDeliveries + ">"}}
	_, err := w.js.CreateStream(t.Context(), config)
	require.NoError(t, err)
	assert.Contains(t, refusal(manual), wire.Terminated+">")
	assert.Contains(t, refusal(capturing), "ADVISORIES", "Auto leaves another's stream alone")

	config.Subjects = []string{"$JS.EVENT.ADVISORY.CONSUMER.>"}
	_, err = w.js.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	for _, cfg := range []dlq.Config{manual, capturing, {}} {
		listing, err := w.desk(cfg).List(t.Context(), dlq.Filter{}, dlq.Page{})
		require.NoError(t, err)
		assert.Empty(t, listing.Warnings)
	}

	_, err = w.js.CreateStream(t.Context(), natsjs.StreamConfig{Name: "AUDIT", Subjects: []string{"AUDIT.>"}, Retention: natsjs.InterestPolicy})
	require.NoError(t, err)
	assert.Contains(t, refusal(dlq.Config{Audit: dlq.StreamConfig{Name: "AUDIT", Management: provisioning.Manual}}), "dlq-unusable")
}

func TestNestLettersAreFoundAndOneWithoutASequenceStandsAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	d := w.desk(capturing)
	_, err := w.js.CreateStream(t.Context(), natsjs.StreamConfig{Name: dlqStream})
	require.NoError(t, err)
	header := func(id string) nats.Header {
		h := nats.Header{
			"x-dead-letter-reason": {"boom"}, "x-original-subject": {createdSubject}, "x-original-stream": {eventStream},
			"x-failed-at": {"2030-01-02T15:04:05.000Z"}, "x-delivery-count": {"3"},
		}
		if id != "" {
			h.Set(wire.MsgID, id)
		}
		return h
	}
	w.publishRaw(dlqStream, "version 2", header(""))
	w.publishRaw(dlqStream, "version 2", header(""))
	w.publishRaw(dlqStream, "version 3", header(eventStream+":7:1700000000000"))
	w.publishRaw(wire.MaxDeliveries+eventStream+"."+eventConsumer,
		fmt.Sprintf(`{"stream":%q,"consumer":%q,"stream_seq":7,"deliveries":3}`, eventStream, eventConsumer), nil)

	w.awaitCases(d, 3)
	merged := w.cases(d, dlq.Filter{Consumer: eventConsumer})
	require.Len(t, merged, 1)
	assert.Equal(t, []any{"boom", uint64(7), "orders"}, []any{merged[0].Reason, merged[0].Sequence, merged[0].Service})
}

func TestMalformedReportsAreShownAndStopNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	d := w.desk(capturing)
	m := w.serveOrders("", rejectOrder)
	w.publishRaw(dlqStream, "\x00\xff", nil)
	w.publishRaw(dlqStream, "x", nats.Header{"x-dead-letter-version": {"9"}})
	w.publishRaw(dlqStream, "x", nats.Header{"x-dead-letter-part": {"abcd 0 50"}})
	w.publishRaw(wire.MaxDeliveries+"A.b", "{not json", nil)
	w.publishRaw(wire.Terminated+"A.b", `{"stream":"a.>","consumer":"b","stream_seq":1}`, nil)
	w.publish(m, 1)
	w.awaitCases(d, 6)

	malformed := dlq.Filter{Type: dlq.TypeMalformed}
	for _, c := range w.cases(d, malformed) {
		assert.Contains(t, w.detail(d, c.ID).Reason, "malformed")
	}
	assert.Equal(t, dlq.Tally{Selected: 5, Refused: 5}, w.act(d.Retry, malformed))
	assert.Equal(t, dlq.Tally{Selected: 5, Done: 5}, w.act(d.Resolve, malformed))
	assert.Equal(t, dlq.Tally{Selected: 5, Done: 5}, w.act(d.Purge, malformed))
	w.awaitCases(d, 1)
	assert.EqualValues(t, 1, w.stream(dlqStream).State.Msgs)
}

func TestFiltersSelectAndOneOutageIsOneGroup(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	d := w.desk(dlq.Config{})
	m := w.module("events: {concurrency: 1}\ndlq: {stream: {name: FAILURES}}")
	jetstream.Event[[]byte]("order.*").Handle(m, func(_ context.Context, msg *jetstream.Message[[]byte]) error {
		if strings.HasSuffix(msg.Subject, "paid") {
			return jetstream.DeadLetter(errors.New("Card Declined"))
		}
		return jetstream.DeadLetter(fmt.Errorf("dial tcp 10.0.0.%d:5432: refused", msg.Sequence))
	})
	w.Start(m)
	for i := range 300 { // enough for the desk to read in bulk
		w.publishRaw(createdSubject, fmt.Sprintf(`{"id":%d,"customer":{"name":"Zoë"},"items":[{"price":%d}]}`, i, i), nil)
	}
	w.publishRaw(eventPrefix+"order.paid", `{"id":"7"}`, nil)
	newest := w.awaitCases(d, 301)[0]

	for want, filters := range map[int][]dlq.Filter{
		301: {{Stream: eventStream}, {Consumer: "orders"}, {Subject: "*.ev.>"}, {Type: dlq.TypeTerminated}, {Path: "$.id"}, {Until: time.Now().Add(time.Hour)}},
		300: {{Reason: "REFUSED"}, {Reason: "dial tcp #: refused"}, {Text: "ZOË"}, {Path: "$..name", Value: "Zoë"}},
		9:   {{Path: "$.items[?@.price > 290]"}},
		2:   {{Path: "$.id", Value: "7"}},
		1:   {{Subject: "*.ev.order.paid"}, {IDs: []string{" " + strings.ToUpper(newest.ID)}}, {Reason: "declined", Text: `"7"`}},
		0:   {{Stream: "other"}, {Statuses: []dlq.Status{dlq.StatusRetried}}, {Since: time.Now().Add(time.Hour)}, {Text: "absent"}, {IDs: []string{}}},
	} {
		for _, f := range filters {
			assert.Len(t, w.cases(d, f), want, "%+v", f)
			assert.Len(t, w.cases(w.desk(dlq.Config{}), f), want, "on a cold desk, %+v", f)
		}
	}
	for fault, f := range map[string]dlq.Filter{
		"status": {Statuses: []dlq.Status{"opne"}}, "type": {Type: "x"}, "subject": {Subject: "a..b"}, "path": {Path: "customer"},
		"value": {Value: "7"}, "id": {IDs: []string{"7"}}, "since": {Since: time.Now(), Until: time.Now().Add(-time.Hour)},
	} {
		_, err := d.List(t.Context(), f, dlq.Page{})
		require.ErrorIs(t, err, dlq.ErrInvalidFilter)
		assert.ErrorContains(t, err, fault+":")
	}

	page, err := d.List(t.Context(), dlq.Filter{}, dlq.Page{Offset: 299, Limit: 50})
	require.NoError(t, err)
	assert.Equal(t, []any{301, 2, uint64(1)}, []any{page.Total, len(page.Cases), page.Cases[1].Sequence})
	summary, err := d.Summarize(t.Context(), dlq.Filter{})
	require.NoError(t, err)
	assert.Equal(t, map[dlq.Status]int{dlq.StatusOpen: 301}, summary.Statuses)
	require.Len(t, summary.Groups, 2)
	assert.Equal(t, []any{"dial tcp #: refused", 300}, []any{summary.Groups[0].Reason, summary.Groups[0].Count})
}

func TestTheSameSequenceOfARecreatedStreamIsAnotherCase(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	d := w.desk(capturing)
	m := w.serveOrders("", rejectOrder)
	w.publish(m, 1)
	w.awaitLength(captureStream, 1)
	w.act(d.Resolve, dlq.Filter{})
	require.NoError(t, m.Stop(t.Context()))
	require.NoError(t, w.js.DeleteStream(t.Context(), eventStream))

	w.publish(w.serveOrders("", rejectOrder), 2)
	cases := w.awaitCases(d, 2)
	assert.Equal(t, cases[0].Sequence, cases[1].Sequence)
	assert.Equal(t, []dlq.Status{dlq.StatusOpen, dlq.StatusDiscarded}, []dlq.Status{cases[0].Status, cases[1].Status})

	require.NoError(t, w.js.DeleteStream(t.Context(), dlqStream))
	w.awaitCases(d, 0)
}

func TestEveryRecordedNestLetterIsACaseThatCanBeRetried(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.provisionOrders("")
	var reasons []string
	for _, c := range nestCases(t, func(c *nestCase) bool { return c.file == "dlq" }) {
		for _, m := range c.Wire {
			if msg := m.msg(); m.Subject == dlqStream && msg.Header.Get("x-original-stream") == eventStream {
				w.publishRaw(msg.Subject, string(msg.Data), msg.Header)
				reasons = append(reasons, msg.Header.Get("x-dead-letter-reason"))
			}
		}
	}
	require.NotEmpty(t, reasons)
	d := w.desk(dlq.Config{})
	for _, c := range w.awaitCases(d, len(reasons)) {
		assert.Contains(t, reasons, c.Reason)
	}
	assert.Equal(t, len(reasons), w.act(d.Retry, dlq.Filter{}).Done)
	w.awaitQueueLength(uint64(len(reasons)))
}

func TestADLQCanShareItsStreamWithAdvisoriesAndOtherMessages(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	_, err := w.js.CreateStream(t.Context(), natsjs.StreamConfig{Name: "SHARED", Subjects: []string{"SHARED", "ledger.>", "$JS.EVENT.ADVISORY.CONSUMER.>"}})
	require.NoError(t, err)
	w.publishRaw("ledger.entry", "keep me", nil)
	m := w.serveOrders("dlq: {stream: {name: SHARED}, management: manual}", rejectOrder)
	w.publish(m, 1)
	d := w.desk(dlq.Config{})
	assert.Equal(t, "order 1 is refused", w.awaitCases(d, 1)[0].Reason)
	w.act(d.Resolve, dlq.Filter{})
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.act(d.Purge, dlq.Filter{}))
	assert.EqualValues(t, 1, w.stream("SHARED").State.FirstSeq)
}
