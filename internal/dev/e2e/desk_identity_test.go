package e2e

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	casesStream = "JETBIND_DLQ_CASES"
	auditStream = "JETBIND_DLQ_AUDIT"
)

func (w *world) createStreams(configs ...natsjs.StreamConfig) {
	w.t.Helper()
	for _, config := range configs {
		_, err := w.js.CreateStream(w.t.Context(), config)
		require.NoError(w.t, err)
	}
}

func (w *world) storedAt(stream string, sequence uint64) time.Time {
	w.t.Helper()
	s, err := w.js.Stream(w.t.Context(), stream)
	require.NoError(w.t, err)
	m, err := s.GetMsg(w.t.Context(), sequence)
	require.NoError(w.t, err)
	return m.Time
}

// failOnLog has a consumer of the orders service fail on all that the stream LOG holds.
func (w *world) failOnLog(consumer string) {
	w.t.Helper()
	m := w.module(fmt.Sprintf(
		"events: {subject_prefix: log, stream: {name: LOG}, consumer: {durable_name: %s}, management: {stream: manual}}", consumer))
	orderCreated.Handle(m, func(context.Context, *jetstream.Message[order]) error {
		return jetstream.DeadLetter(errors.New("refused by " + consumer))
	})
	w.Start(m)
	eventually(w.t, consumer+" has settled the message", func() bool { return w.consumer("LOG", consumer).AckFloor.Stream > 0 })
	require.NoError(w.t, m.Stop(w.t.Context()))
}

func (w *world) casesByConsumer(d *dlq.Desk) map[string]dlq.Case {
	w.t.Helper()
	cases := map[string]dlq.Case{}
	for _, c := range w.cases(d, dlq.Filter{}) {
		require.NotContains(w.t, cases, c.Consumer)
		cases[c.Consumer] = c
	}
	return cases
}

func TestTwoConsumersOfOneServiceThatFailOnOneMessageAreTwoCases(t *testing.T) {
	t.Parallel()
	consumers := []string{eventConsumer, eventConsumer + "-2", "mailer"}
	w := newWorld(t)
	w.createStreams(natsjs.StreamConfig{Name: "LOG", Subjects: []string{"log.>"}}, natsjs.StreamConfig{Name: "REPLAY", Subjects: []string{"replay.>"}})
	cfg := capturing
	cfg.Replay = map[string]string{}
	for _, consumer := range consumers {
		cfg.Replay["LOG/"+consumer] = "replay." + consumer
	}
	d := w.desk(cfg)
	w.publishRaw("log.order.created", `{"id":1}`, nil)
	for _, consumer := range consumers {
		w.failOnLog(consumer)
	}
	w.awaitLength(captureStream, 3)
	assert.EqualValues(t, 3, w.stream(dlqStream).State.Msgs)
	cases := w.casesByConsumer(d)
	require.Len(t, cases, 3)

	for i, consumer := range consumers {
		named := dlq.Filter{IDs: []string{cases[consumer].ID}}
		assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.act(d.Retry, named))
		assert.EqualValues(t, i+1, w.stream("REPLAY").State.Msgs, "no retry is taken for another's duplicate")
		detail := w.detail(d, cases[consumer].ID)
		assert.Equal(t, "refused by "+consumer, detail.Reason)
		assert.Len(t, detail.Timeline, 4, "the message, its letter, its advisory and its own retry")
		w.act(d.Purge, named)
		assert.Len(t, w.cases(d, openCases), len(consumers)-i-1)
	}
}

// The first release left the consumer out of a letter's ID, and out of a case's.
func TestAnOldCaseKeepsItsStatusAndTakesOnlyItsOwnConsumersNewLetter(t *testing.T) {
	t.Parallel()
	const other = eventConsumer + "-2"
	w := newWorld(t)
	w.provisionOrders("")
	w.createStreams(
		natsjs.StreamConfig{Name: "LOG", Subjects: []string{"log.>"}},
		natsjs.StreamConfig{Name: casesStream, Subjects: []string{casesStream + ".>"}},
		natsjs.StreamConfig{Name: auditStream, Subjects: []string{auditStream + ".>"}})
	w.publishRaw("log.order.created", `{"id":1}`, nil)
	stored := w.storedAt("LOG", 1)
	w.publishRaw(dlqStream, `{"id":1}`, nats.Header{
		wire.MsgID:              {fmt.Sprint("LOG:orders:1:", stored.UnixNano())},
		"x-dead-letter-version": {"1"}, "x-dead-letter-reason": {"boom"}, "x-dead-letter-service": {"orders"},
		"x-original-subject": {"log.order.created"}, "x-original-stream": {"LOG"}, "x-original-consumer": {eventConsumer},
		"x-original-sequence": {"1"}, "x-original-stored-at": {stored.Format(time.RFC3339Nano)},
	})
	sum := sha256.Sum256([]byte("LOG orders__microservice 1"))
	key := base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").EncodeToString(sum[:10])
	oldID := key + "-" + strconv.FormatInt(stored.UnixMilli(), 36)
	w.publishRaw(casesStream+"."+oldID, fmt.Sprintf(`{"version":1,"status":"discarded","covers":%q,"token":"t"}`, w.storedAt(dlqStream, 1).Format(time.RFC3339Nano)), nil)
	w.publishRaw(auditStream+"."+key, `{"version":1,"actor":"on-call","action":"resolve","case":"`+oldID+`","result":"done"}`, nil)

	// The old replica died before it settled the message, so a new one fails on it again.
	w.failOnLog(eventConsumer)
	w.failOnLog(other)
	d := w.desk(dlq.Config{})
	cases := w.casesByConsumer(d)
	require.Len(t, cases, 2)
	assert.Equal(t, []dlq.Status{dlq.StatusDiscarded, dlq.StatusOpen}, []dlq.Status{cases[eventConsumer].Status, cases[other].Status})
	old := w.detail(d, oldID)
	assert.Equal(t, cases[eventConsumer], old.Case)
	var actors []string
	for _, moment := range append(old.Timeline, w.detail(d, cases[other].ID).Timeline...) {
		actors = append(actors, moment.Actor)
	}
	assert.Equal(t, []string{"", "", "on-call", "", "", ""}, actors)

	assert.Equal(t, dlq.Tally{Selected: 2, Done: 1, Skipped: 1}, w.act(d.Purge, dlq.Filter{}))
	assert.Equal(t, []dlq.Case{cases[other]}, w.cases(d, dlq.Filter{}))
	assert.EqualValues(t, 1, w.stream(dlqStream).State.Msgs, "both letters of the purged case are gone")
}
