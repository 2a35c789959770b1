package dlq_test

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	casesStream = "JETBIND_DLQ_CASES"
	auditStream = "JETBIND_DLQ_AUDIT"
)

// createStreams returns once a desk can find the streams. A cluster's leader may list
// one only after another node has confirmed it.
func createStreams(w *e2e.World, configs ...natsjs.StreamConfig) {
	w.T.Helper()
	for _, config := range configs {
		_, err := w.JS.CreateStream(w.T.Context(), config)
		require.NoError(w.T, err)
		e2e.Eventually(w.T, "the stream is listed", func() bool {
			var names []string
			for name := range w.JS.StreamNames(w.T.Context()).Name() {
				names = append(names, name)
			}
			return slices.Contains(names, config.Name)
		})
	}
}

func storedAt(w *e2e.World, stream string, sequence uint64) time.Time {
	w.T.Helper()
	s, err := w.JS.Stream(w.T.Context(), stream)
	require.NoError(w.T, err)
	m, err := s.GetMsg(w.T.Context(), sequence)
	require.NoError(w.T, err)
	return m.Time
}

// failOnLog has a consumer of the orders service fail on all that the stream LOG holds.
func failOnLog(w *e2e.World, consumer string) {
	w.T.Helper()
	m := w.Module(fmt.Sprintf(
		"events: {subject_prefix: log, stream: {name: LOG}, consumer: {durable_name: %s}, management: {stream: manual}}", consumer))
	e2e.OrderCreated.Handle(m, func(context.Context, *jetstream.Message[e2e.Order]) error {
		return jetstream.DeadLetter(errors.New("refused by " + consumer))
	})
	w.Start(m)
	e2e.Eventually(w.T, consumer+" has settled the message", func() bool { return w.Consumer("LOG", consumer).AckFloor.Stream > 0 })
	require.NoError(w.T, m.Stop(w.T.Context()))
}

func casesByConsumer(w *e2e.World, d *dlq.Desk) map[string]dlq.Case {
	w.T.Helper()
	cases := map[string]dlq.Case{}
	for _, c := range w.Cases(d, dlq.Filter{}) {
		require.NotContains(w.T, cases, c.Consumer)
		cases[c.Consumer] = c
	}
	return cases
}

func TestTwoConsumersOfOneServiceThatFailOnOneMessageAreTwoCases(t *testing.T) {
	t.Parallel()
	consumers := []string{e2e.EventConsumer, e2e.EventConsumer + "-2", "mailer"}
	w := e2e.NewWorld(t)
	createStreams(w, natsjs.StreamConfig{Name: "LOG", Subjects: []string{"log.>"}}, natsjs.StreamConfig{Name: "REPLAY", Subjects: []string{"replay.>"}})
	_, err := w.JS.CreateConsumer(t.Context(), "REPLAY", natsjs.ConsumerConfig{Durable: "again"})
	require.NoError(t, err)
	cfg := capturing
	cfg.Replay = map[string]string{}
	for _, consumer := range consumers {
		cfg.Replay["LOG/"+consumer] = "replay." + consumer
	}
	d := w.Desk(cfg)
	w.PublishRaw("log.order.created", `{"id":1}`, nil)
	for _, consumer := range consumers {
		failOnLog(w, consumer)
	}
	awaitLength(w, captureStream, 3)
	assert.EqualValues(t, 3, w.Stream(e2e.DLQStream).State.Msgs)
	cases := casesByConsumer(w, d)
	require.Len(t, cases, 3)

	for i, consumer := range consumers {
		named := dlq.Filter{IDs: []string{cases[consumer].ID}}
		assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Retry, named))
		assert.EqualValues(t, i+1, w.Stream("REPLAY").State.Msgs, "no retry is taken for another's duplicate")
		detail := detail(w, d, cases[consumer].ID)
		assert.Equal(t, "refused by "+consumer, detail.Reason)
		assert.Len(t, detail.Timeline, 4, "the message, its letter, its advisory and its own retry")
		w.Act(d.Purge, named)
		assert.Len(t, w.Cases(d, openCases), len(consumers)-i-1)
	}
}

// The first release left the consumer out of a letter's ID, and out of a case's.
func TestAnOldCaseKeepsItsStatusAndTakesOnlyItsOwnConsumersNewLetter(t *testing.T) {
	t.Parallel()
	const other = e2e.EventConsumer + "-2"
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	createStreams(w,
		natsjs.StreamConfig{Name: "LOG", Subjects: []string{"log.>"}},
		natsjs.StreamConfig{Name: casesStream, Subjects: []string{casesStream + ".>"}},
		natsjs.StreamConfig{Name: auditStream, Subjects: []string{auditStream + ".>"}})
	w.PublishRaw("log.order.created", `{"id":1}`, nil)
	stored := storedAt(w, "LOG", 1)
	w.PublishRaw(e2e.DLQStream, `{"id":1}`, nats.Header{
		wire.MsgID:              {fmt.Sprint("LOG:orders:1:", stored.UnixNano())},
		"x-dead-letter-version": {"1"}, "x-dead-letter-reason": {"boom"}, "x-dead-letter-service": {"orders"},
		"x-original-subject": {"log.order.created"}, "x-original-stream": {"LOG"}, "x-original-consumer": {e2e.EventConsumer},
		"x-original-sequence": {"1"}, "x-original-stored-at": {stored.Format(time.RFC3339Nano)},
	})
	// The old replica died before it settled the message, so a new one fails on it again.
	failOnLog(w, e2e.EventConsumer)
	// Then an old desk closes the case.
	sum := sha256.Sum256([]byte("LOG orders__microservice 1"))
	key := base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").EncodeToString(sum[:10])
	oldID := key + "-" + strconv.FormatInt(stored.UnixMilli(), 36)
	w.PublishRaw(casesStream+"."+oldID, fmt.Sprintf(`{"version":1,"status":"discarded","covers":%q,"token":"t"}`, storedAt(w, e2e.DLQStream, 1).Format(time.RFC3339Nano)), nil)
	w.PublishRaw(auditStream+"."+key, `{"version":1,"actor":"on-call","action":"resolve","case":"`+oldID+`","result":"done"}`, nil)

	failOnLog(w, other)
	d := w.Desk(dlq.Config{})
	cases := casesByConsumer(w, d)
	require.Len(t, cases, 2)
	assert.Equal(t, []dlq.Status{dlq.StatusDiscarded, dlq.StatusOpen}, []dlq.Status{cases[e2e.EventConsumer].Status, cases[other].Status})
	old := detail(w, d, oldID)
	assert.Equal(t, cases[e2e.EventConsumer], old.Case)
	var actors []string
	for _, moment := range append(old.Timeline, detail(w, d, cases[other].ID).Timeline...) {
		actors = append(actors, moment.Actor)
	}
	assert.Equal(t, []string{"", "", "", "on-call", "", ""}, actors)

	assert.Equal(t, dlq.Tally{Selected: 2, Done: 1, Skipped: 1}, w.Act(d.Purge, dlq.Filter{}))
	assert.Equal(t, []dlq.Case{cases[other]}, w.Cases(d, dlq.Filter{}))
	assert.EqualValues(t, 1, w.Stream(e2e.DLQStream).State.Msgs, "both letters of the purged case are gone")
}
