package dlq_test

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
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

const captureStream = "STREAM_TRACE_DLQ"

var capturing = dlq.Config{Capture: dlq.StreamConfig{Management: provisioning.Auto}}

func detail(w *e2e.World, d *dlq.Desk, id string) dlq.Detail {
	w.T.Helper()
	detail, err := d.Get(w.T.Context(), id)
	require.NoError(w.T, err)
	return detail
}

func awaitLength(w *e2e.World, stream string, n uint64) {
	w.T.Helper()
	e2e.Eventually(w.T, fmt.Sprint(stream, " holds ", n), func() bool { return w.Stream(stream).State.Msgs == n })
}

// foreignClient makes a stream on "{name}.>", with a consumer "worker" that allows
// one delivery, and returns a function that has one message fail there.
func foreignClient(w *e2e.World, config natsjs.StreamConfig) func(subject, body string, settle func(natsjs.Msg) error) {
	w.T.Helper()
	config.Subjects = []string{strings.ToLower(config.Name) + ".>"}
	stream, err := w.JS.CreateStream(w.T.Context(), config)
	require.NoError(w.T, err)
	consumer, err := stream.CreateConsumer(w.T.Context(), natsjs.ConsumerConfig{Durable: "worker", MaxDeliver: 1})
	require.NoError(w.T, err)
	return func(subject, body string, settle func(natsjs.Msg) error) {
		w.T.Helper()
		before := w.Stream(captureStream).State.Msgs
		w.PublishRaw(subject, body, nats.Header{"tenant": {"acme"}, wire.MsgID: {"id-" + body}})
		msg, err := consumer.Next()
		require.NoError(w.T, err)
		require.NoError(w.T, settle(msg))
		e2e.Eventually(w.T, "the advisory is captured", func() bool {
			_, _ = consumer.Next(natsjs.FetchMaxWait(20 * time.Millisecond)) // the server looks at attempts only for a pull
			return w.Stream(captureStream).State.Msgs > before
		})
	}
}

func TestALetterAndItsAdvisoriesAreOneCase(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	m := w.ServeOrders("events: {consumer: {max_deliver: 2}}", func(_ context.Context, msg *jetstream.Message[e2e.Order]) error {
		return []error{errors.New("db is down"), jetstream.DeadLetter(errors.New("no such customer")), jetstream.Drop("a test order")}[msg.Data.ID]
	})
	w.Publish(m, 0, 1, 2)
	awaitLength(w, captureStream, 3)
	w.AwaitCases(d, 3)

	open := w.Cases(d, dlq.Filter{Statuses: []dlq.Status{dlq.StatusOpen}})
	require.Len(t, open, 2, "a message that was dropped on purpose is no open case")
	exhausted := w.Cases(d, dlq.Filter{Type: dlq.TypeMaxDeliveries})
	require.Len(t, exhausted, 1)
	detail := detail(w, d, exhausted[0].ID)
	assert.Equal(t, dlq.Case{
		ID: detail.ID, Status: dlq.StatusOpen, Type: dlq.TypeMaxDeliveries, Reason: "db is down", Group: detail.Group, Attempts: 2, FailedAt: detail.FailedAt,
		Subject: e2e.CreatedSubject, Service: "orders", Stream: e2e.EventStream, Consumer: e2e.EventConsumer, Sequence: 1,
	}, detail.Case)
	assert.JSONEq(t, `{"id":0}`, string(detail.Data))
	assert.NotEmpty(t, detail.Header.Get(wire.MsgID))
	require.Len(t, detail.Advisories, 1)
	assert.Contains(t, detail.Advisories[0], "io.nats.jetstream.advisory.v1.terminated")
	require.Len(t, detail.Timeline, 3)
	assert.Equal(t, "stored in "+e2e.EventStream, detail.Timeline[0].What)

	assert.Equal(t, w.Cases(d, dlq.Filter{}), w.Cases(w.Desk(dlq.Config{}), dlq.Filter{}), "every desk sees the same")
}

func TestAnotherClientsFailuresAreSeenThroughTheCapture(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	blind, err := w.Desk(dlq.Config{}).List(t.Context(), dlq.Filter{}, dlq.Page{})
	require.NoError(t, err)
	require.Len(t, blind.Warnings, 1)
	assert.Contains(t, blind.Warnings[0], "other clients' failures are not being seen")
	_, err = w.JS.Stream(t.Context(), captureStream)
	require.ErrorIs(t, err, natsjs.ErrStreamNotFound, "it is created only on request")

	d := w.Desk(capturing)
	config := w.Stream(captureStream).Config
	assert.Equal(t, []any{natsjs.FileStorage, natsjs.LimitsPolicy, 1, time.Duration(0), natsjs.DiscardNew, false},
		[]any{config.Storage, config.Retention, config.Replicas, config.MaxAge, config.Discard, config.AllowDirect})
	fail := foreignClient(w, natsjs.StreamConfig{Name: "MAIL"})
	fail("mail.welcome", "first", natsjs.Msg.Nak)
	fail("mail.invoice", "second", func(m natsjs.Msg) error { return m.TermWithReason("no such mailbox") })
	cases := w.AwaitCases(d, 2)
	assert.Equal(t, []any{dlq.TypeTerminated, "no such mailbox", "mail.invoice", "worker", dlq.StatusOpen},
		[]any{cases[0].Type, cases[0].Reason, cases[0].Subject, cases[0].Consumer, cases[0].Status})
	first := detail(w, d, cases[1].ID)
	assert.Equal(t, []any{dlq.TypeMaxDeliveries, "first", "acme"}, []any{first.Type, string(first.Data), first.Header.Get("tenant")})
	assert.Len(t, w.Cases(d, dlq.Filter{Text: "SECOND"}), 1)

	mail, err := w.JS.Stream(t.Context(), "MAIL")
	require.NoError(t, err)
	require.NoError(t, mail.Purge(t.Context(), natsjs.WithPurgeKeep(1)))
	gone := w.Cases(d, dlq.Filter{Statuses: []dlq.Status{dlq.StatusUnavailable}})
	require.Len(t, gone, 1)
	assert.Equal(t, first.ID, gone[0].ID)
	assert.Equal(t, dlq.Tally{Selected: 1, Refused: 1}, w.Act(d.Retry, dlq.Filter{IDs: []string{first.ID}}))
}

func TestAnExternalCaptureStreamIsBoundAndChecked(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	manual := dlq.Config{Capture: dlq.StreamConfig{Name: "ADVISORIES", Management: provisioning.Manual}}
	refusal := func(cfg dlq.Config) string {
		_, err := dlq.Open(t.Context(), w.Conn(), cfg)
		require.ErrorAs(t, err, new(*binder.Error))
		return err.Error()
	}
	assert.Contains(t, refusal(manual), "stream-missing")

	config := natsjs.StreamConfig{Name: "ADVISORIES", Subjects: []string{wire.MaxDeliveries + ">"}}
	_, err := w.JS.CreateStream(t.Context(), config)
	require.NoError(t, err)
	assert.Contains(t, refusal(manual), wire.Terminated+">")
	assert.Contains(t, refusal(capturing), "ADVISORIES", "Auto leaves another's stream alone")

	config.Subjects = []string{"$JS.EVENT.ADVISORY.CONSUMER.>"}
	_, err = w.JS.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	for _, cfg := range []dlq.Config{manual, capturing, {}} {
		listing, err := w.Desk(cfg).List(t.Context(), dlq.Filter{}, dlq.Page{})
		require.NoError(t, err)
		assert.Empty(t, listing.Warnings)
	}

	_, err = w.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: "AUDIT", Subjects: []string{"AUDIT.>"}, Retention: natsjs.InterestPolicy})
	require.NoError(t, err)
	assert.Contains(t, refusal(dlq.Config{Audit: dlq.StreamConfig{Name: "AUDIT", Management: provisioning.Manual}}), "dlq-unusable")
}

func TestNestLettersAreFoundAndOneWithoutASequenceStandsAlone(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	_, err := w.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: e2e.DLQStream})
	require.NoError(t, err)
	header := func(id string) nats.Header {
		h := nats.Header{
			"x-dead-letter-reason": {"boom"}, "x-original-subject": {e2e.CreatedSubject}, "x-original-stream": {e2e.EventStream},
			"x-failed-at": {"2030-01-02T15:04:05.000Z"}, "x-delivery-count": {"3"},
		}
		if id != "" {
			h.Set(wire.MsgID, id)
		}
		return h
	}
	w.PublishRaw(e2e.DLQStream, "version 2", header(""))
	w.PublishRaw(e2e.DLQStream, "version 2", header(""))
	w.PublishRaw(e2e.DLQStream, "version 3", header(e2e.EventStream+":7:1700000000000"))
	w.PublishRaw(wire.MaxDeliveries+e2e.EventStream+"."+e2e.EventConsumer,
		fmt.Sprintf(`{"stream":%q,"consumer":%q,"stream_seq":7,"deliveries":3}`, e2e.EventStream, e2e.EventConsumer), nil)

	w.AwaitCases(d, 3)
	merged := w.Cases(d, dlq.Filter{Consumer: e2e.EventConsumer})
	require.Len(t, merged, 1)
	assert.Equal(t, []any{"boom", uint64(7), "orders"}, []any{merged[0].Reason, merged[0].Sequence, merged[0].Service})
}

func TestMalformedReportsAreShownAndStopNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	m := w.ServeOrders("", e2e.RejectOrder)
	w.PublishRaw(e2e.DLQStream, "\x00\xff", nil)
	w.PublishRaw(e2e.DLQStream, "x", nats.Header{"x-dead-letter-version": {"9"}})
	w.PublishRaw(e2e.DLQStream, "x", nats.Header{"x-dead-letter-part": {"abcd 0 50"}})
	w.PublishRaw(wire.MaxDeliveries+"A.b", "{not json", nil)
	w.PublishRaw(wire.Terminated+"A.b", `{"stream":"a.>","consumer":"b","stream_seq":1}`, nil)
	w.Publish(m, 1)
	w.AwaitCases(d, 6)

	malformed := dlq.Filter{Type: dlq.TypeMalformed}
	for _, c := range w.Cases(d, malformed) {
		assert.Contains(t, detail(w, d, c.ID).Reason, "malformed")
	}
	assert.Equal(t, dlq.Tally{Selected: 5, Refused: 5}, w.Act(d.Retry, malformed))
	assert.Equal(t, dlq.Tally{Selected: 5, Done: 5}, w.Act(d.Resolve, malformed))
	assert.Equal(t, dlq.Tally{Selected: 5, Done: 5}, w.Act(d.Purge, malformed))
	w.AwaitCases(d, 1)
	assert.EqualValues(t, 1, w.Stream(e2e.DLQStream).State.Msgs)
}

func TestFiltersSelectAndOneOutageIsOneGroup(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(dlq.Config{})
	m := w.Module("events: {concurrency: 1}\ndlq: {stream: {name: FAILURES}}")
	jetstream.Event[[]byte]("order.*").Handle(m, func(_ context.Context, msg *jetstream.Message[[]byte]) error {
		if strings.HasSuffix(msg.Subject, "paid") {
			return jetstream.DeadLetter(errors.New("Card Declined"))
		}
		return jetstream.DeadLetter(fmt.Errorf("order %d: dial tcp 10.0.0.1:5432: refused", msg.Sequence))
	})
	w.Start(m)
	for i := range 300 { // enough for the desk to read in bulk
		w.PublishRaw(e2e.CreatedSubject, fmt.Sprintf(`{"id":%d,"customer":{"name":"Zoë"},"items":[{"price":%d}]}`, i, i), nil)
	}
	w.PublishRaw(e2e.EventPrefix+"order.paid", `{"id":"7"}`, nil)
	newest := w.AwaitCases(d, 301)[0]

	for want, filters := range map[int][]dlq.Filter{
		301: {{Stream: e2e.EventStream}, {Consumer: "orders"}, {Subject: "*.ev.>"}, {Type: dlq.TypeTerminated}, {Path: "$.id"}, {Until: time.Now().Add(time.Hour)}},
		300: {{Reason: "REFUSED"}, {Reason: "10.0.0.1"}, {Text: "ZOË"}, {Path: "$..name", Value: "Zoë"}},
		9:   {{Path: "$.items[?@.price > 290]"}},
		2:   {{Path: "$.id", Value: "7"}},
		1:   {{Subject: "*.ev.order.paid"}, {IDs: []string{" " + strings.ToUpper(newest.ID)}}, {Reason: "declined", Text: `"7"`}},
		0:   {{Stream: "other"}, {Statuses: []dlq.Status{dlq.StatusRetried}}, {Since: time.Now().Add(time.Hour)}, {Text: "absent"}, {IDs: []string{}}},
	} {
		for _, f := range filters {
			assert.Len(t, w.Cases(d, f), want, "%+v", f)
			assert.Len(t, w.Cases(w.Desk(dlq.Config{}), f), want, "on a cold desk, %+v", f)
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

	page, err := d.List(t.Context(), dlq.Filter{}, dlq.Page{Limit: 299})
	require.NoError(t, err)
	page, err = d.List(t.Context(), dlq.Filter{}, dlq.Page{After: page.Older, Limit: 50})
	require.NoError(t, err)
	assert.Equal(t, []any{301, 2, uint64(1)}, []any{page.Total, len(page.Cases), page.Cases[1].Sequence})
	summary, err := d.Summarize(t.Context(), dlq.Filter{})
	require.NoError(t, err)
	assert.Equal(t, map[dlq.Status]int{dlq.StatusOpen: 301}, summary.Statuses)
	require.Len(t, summary.Groups, 2)
	assert.Equal(t, []any{"order 1: dial tcp 10.0.0.1:5432: refused", 300}, []any{summary.Groups[0].Reason, summary.Groups[0].Count})
}

func TestTheSameSequenceOfARecreatedStreamIsAnotherCase(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	m := w.ServeOrders("", e2e.RejectOrder)
	w.Publish(m, 1)
	awaitLength(w, captureStream, 1)
	w.Act(d.Resolve, dlq.Filter{})
	require.NoError(t, m.Stop(t.Context()))
	require.NoError(t, w.JS.DeleteStream(t.Context(), e2e.EventStream))

	w.Publish(w.ServeOrders("", e2e.RejectOrder), 2)
	cases := w.AwaitCases(d, 2)
	assert.Equal(t, cases[0].Sequence, cases[1].Sequence)
	assert.Equal(t, []dlq.Status{dlq.StatusOpen, dlq.StatusDiscarded}, []dlq.Status{cases[0].Status, cases[1].Status})

	require.NoError(t, w.JS.DeleteStream(t.Context(), e2e.DLQStream))
	w.AwaitCases(d, 0)
}

func TestADLQCanShareItsStreamWithAdvisoriesAndOtherMessages(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	_, err := w.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: "SHARED", Subjects: []string{"SHARED", "ledger.>", "$JS.EVENT.ADVISORY.CONSUMER.>"}})
	require.NoError(t, err)
	w.PublishRaw("ledger.entry", "keep me", nil)
	m := w.ServeOrders("dlq: {stream: {name: SHARED}, management: manual}", e2e.RejectOrder)
	w.Publish(m, 1)
	d := w.Desk(dlq.Config{})
	assert.Equal(t, "order 1 is refused", w.AwaitCases(d, 1)[0].Reason)
	w.Act(d.Resolve, dlq.Filter{})
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Purge, dlq.Filter{}))
	assert.EqualValues(t, 1, w.Stream("SHARED").State.FirstSeq)
}
