package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	platformNames = "events: {subject_prefix: ext, stream: {name: ORDERS}, consumer: {durable_name: worker}, management: {stream: %s, consumer: %s}}\n"
	platformDLQ   = "dlq: {management: manual, stream: {name: DLQ}}\n"
)

var bindOnly = fmt.Sprintf(platformNames, "manual", "manual") + platformDLQ

func (w *world) platformStream(config natsjs.StreamConfig) {
	w.t.Helper()
	_, err := w.js.CreateStream(w.t.Context(), config)
	require.NoError(w.t, err)
}

func (w *world) platformConsumer(config natsjs.ConsumerConfig) {
	w.t.Helper()
	config.Durable, config.MaxDeliver = "worker", 3
	_, err := w.js.CreateOrUpdateConsumer(w.t.Context(), "ORDERS", config)
	require.NoError(w.t, err)
}

// platformFits makes what a service with the bindOnly config needs.
func (w *world) platformFits() {
	w.t.Helper()
	w.platformStream(natsjs.StreamConfig{Name: "DLQ"})
	w.platformStream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"ext.>"}, Retention: natsjs.WorkQueuePolicy})
	w.platformConsumer(natsjs.ConsumerConfig{FilterSubject: "ext.order.*"})
}

// proveDelivery runs a service until it has handled one event and dead-lettered another.
func (w *world) proveDelivery(yaml, prefix string) *jetstream.Module {
	w.t.Helper()
	m := w.module(yaml)
	var handled recorder[order]
	orderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[order]) error {
		if msg.Data.ID == 2 {
			return jetstream.DeadLetter(errors.New("out of stock"))
		}
		return handled.handle(ctx, msg)
	})
	w.Start(m)
	w.publish(m, 1, 2)
	handled.await(w.t, 1)
	w.WaitDrained(m)
	assert.Equal(w.t, []order{{1}}, handled.data())
	letters := w.DeadLetters(m)
	require.Len(w.t, letters, 1)
	assert.Equal(w.t, prefix+"order.created", letters[0].Subject)
	return m
}

func findingCodes(findings []binder.Finding) (codes []string) {
	for _, f := range findings {
		codes = append(codes, string(f.Code))
	}
	return codes
}

func TestEachOwnershipMixWritesOnlyWhatItOwns(t *testing.T) {
	t.Parallel()
	for mix, want := range map[[2]string]string{
		{"auto", "auto"}:     "STREAM.UPDATE.ORDERS CONSUMER.CREATE.ORDERS.worker.ext.order.*",
		{"auto", "manual"}:   "STREAM.UPDATE.ORDERS",
		{"manual", "auto"}:   "CONSUMER.CREATE.ORDERS.worker.ext.order.*",
		{"manual", "manual"}: "",
	} {
		t.Run(fmt.Sprint(mix), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.platformFits()
			writes := w.watchWrites()
			yaml := strings.NewReplacer("ORDERS", "ORDERS, max_msg_size: 64KiB", "worker", "worker, ack_wait: 7s").
				Replace(fmt.Sprintf(platformNames, mix[0], mix[1]))
			m := w.proveDelivery(yaml+platformDLQ, "ext.")
			assert.Equal(t, want, strings.Join(writes(), " "))
			assert.Equal(t, strings.Repeat("config-drift", strings.Count(mix[0]+mix[1], "manual")),
				strings.Join(findingCodes(m.Health().Connections[0].Findings), ""))
		})
	}
}

func TestRefusedBootTellsEveryFaultAndRunsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.platformStream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"ext.order.*"}})
	w.platformConsumer(natsjs.ConsumerConfig{FilterSubject: "ext.order.*", HeadersOnly: true})
	w.publishRaw("ext.order.created", "{}", nil)
	writes := w.watchWrites()

	err := w.bootOnce(bindOnly, orderCreated, "user.*")
	refusal, ok := errors.AsType[*binder.Error](err)
	require.True(t, ok, err)
	assert.ElementsMatch(t, []string{
		"subjects-uncovered", "headers-only", "filter-uncovered", "stream-missing", "retention", "exhausted-unseen",
	}, findingCodes(refusal.Report.Findings))
	assert.ErrorIs(t, err, binder.ErrMissing)
	assert.ErrorIs(t, err, binder.ErrUncovered)
	assert.Empty(t, writes())
	assert.Zero(t, w.consumer("ORDERS", "worker").Delivered.Consumer)
}

func TestCheckStartsAndWritesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.platformFits()
	w.publishRaw("ext.order.created", "{}", nil)
	writes := w.watchWrites()
	for _, yaml := range []string{"", bindOnly} {
		m, _ := w.serviceFor(yaml, orderCreated)
		report, err := m.Check(t.Context())
		require.NoError(t, err)
		assert.Empty(t, report.Findings)
		assert.False(t, m.Health().Ready)
	}
	assert.Empty(t, writes())
	assert.Zero(t, w.consumer("ORDERS", "worker").Delivered.Consumer)
}

func TestBoundStreamIsFollowedToItsOrigin(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.platformStream(natsjs.StreamConfig{Name: "DLQ"})
	w.platformStream(natsjs.StreamConfig{Name: "ORIGIN", Subjects: []string{"in.order.*"}})
	w.platformStream(natsjs.StreamConfig{Name: "ORDERS", Mirror: &natsjs.StreamSource{
		Name: "ORIGIN", SubjectTransforms: []natsjs.SubjectTransformConfig{{Source: "in.>", Destination: "ext.>"}},
	}})
	w.platformConsumer(natsjs.ConsumerConfig{})
	assert.ErrorIs(t, w.bootOnce(bindOnly, "user.created"), binder.ErrUncovered)

	m, handled := w.serviceFor(bindOnly, orderCreated)
	w.Start(m)
	w.publishRaw("in.order.created", `{"id":1}`, nil)
	assert.Equal(t, order{1}, handled.await(t, 1)[0].Data)
}

func TestTwoConnectionsToOneServerAreRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	yaml := fmt.Sprintf("connections: {default: {servers: [%q]}, other: {servers: [%q]}}", w.URL(), strings.Replace(w.URL(), "127.0.0.1", "localhost", 1))
	assert.ErrorContains(t, w.bootOnce(yaml, orderCreated), "same-cluster")
	assert.Zero(t, w.streamCount())
}
