package ownership_test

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
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

// proveDelivery runs a service until it has handled one event and dead-lettered another.
func proveDelivery(w *e2e.World, yaml, prefix string) *jetstream.Module {
	w.T.Helper()
	m := w.Module(yaml)
	var handled e2e.Recorder[e2e.Order]
	e2e.OrderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
		if msg.Data.ID == 2 {
			return jetstream.DeadLetter(errors.New("out of stock"))
		}
		return handled.Handle(ctx, msg)
	})
	w.Start(m)
	w.Publish(m, 1, 2)
	handled.Await(w.T, 1)
	w.WaitDrained(m)
	assert.Equal(w.T, []e2e.Order{{ID: 1}}, handled.Data())
	letters := w.DeadLetters(m)
	require.Len(w.T, letters, 1)
	assert.Equal(w.T, prefix+"order.created", letters[0].Subject)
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
			w := e2e.NewWorld(t)
			w.PlatformFits()
			writes := watchWrites(w)
			yaml := strings.NewReplacer("ORDERS", "ORDERS, max_msg_size: 64KiB", "worker", "worker, ack_wait: 7s").
				Replace(fmt.Sprintf(e2e.PlatformNames, mix[0], mix[1]))
			m := proveDelivery(w, yaml+e2e.PlatformDLQ, "ext.")
			assert.Equal(t, want, strings.Join(writes(), " "))
			assert.Equal(t, strings.Repeat("config-drift", strings.Count(mix[0]+mix[1], "manual")),
				strings.Join(findingCodes(m.Health().Connections[0].Findings), ""))
		})
	}
}

func TestRefusedBootTellsEveryFaultAndRunsNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.PlatformStream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"ext.order.*"}})
	w.PlatformConsumer(natsjs.ConsumerConfig{FilterSubject: "ext.order.*", HeadersOnly: true})
	w.PublishRaw("ext.order.created", "{}", nil)
	writes := watchWrites(w)

	err := w.BootOnce(e2e.BindOnly, e2e.OrderCreated, "user.*")
	refusal, ok := errors.AsType[*binder.Error](err)
	require.True(t, ok, err)
	assert.ElementsMatch(t, []string{
		"subjects-uncovered", "headers-only", "filter-uncovered", "stream-missing", "retention", "exhausted-unseen",
	}, findingCodes(refusal.Report.Findings))
	assert.ErrorIs(t, err, binder.ErrMissing)
	assert.ErrorIs(t, err, binder.ErrUncovered)
	assert.Empty(t, writes())
	assert.Zero(t, w.Consumer("ORDERS", "worker").Delivered.Consumer)
}

func TestCheckStartsAndWritesNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.PlatformFits()
	w.PublishRaw("ext.order.created", "{}", nil)
	writes := watchWrites(w)
	for _, yaml := range []string{"", e2e.BindOnly} {
		m, _ := w.ServiceFor(yaml, e2e.OrderCreated)
		report, err := m.Check(t.Context())
		require.NoError(t, err)
		assert.Empty(t, report.Findings)
		assert.False(t, m.Health().Ready)
	}
	assert.Empty(t, writes())
	assert.Zero(t, w.Consumer("ORDERS", "worker").Delivered.Consumer)
}

func TestBoundStreamIsFollowedToItsOrigin(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.PlatformStream(natsjs.StreamConfig{Name: "DLQ"})
	w.PlatformStream(natsjs.StreamConfig{Name: "ORIGIN", Subjects: []string{"in.order.*"}})
	w.PlatformStream(natsjs.StreamConfig{Name: "ORDERS", Mirror: &natsjs.StreamSource{
		Name: "ORIGIN", SubjectTransforms: []natsjs.SubjectTransformConfig{{Source: "in.>", Destination: "ext.>"}},
	}})
	w.PlatformConsumer(natsjs.ConsumerConfig{})
	assert.ErrorIs(t, w.BootOnce(e2e.BindOnly, "user.created"), binder.ErrUncovered)

	m, handled := w.ServiceFor(e2e.BindOnly, e2e.OrderCreated)
	w.Start(m)
	w.PublishRaw("in.order.created", `{"id":1}`, nil)
	assert.Equal(t, e2e.Order{ID: 1}, handled.Await(t, 1)[0].Data)
}

func TestTwoConnectionsToOneServerAreRefused(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	yaml := fmt.Sprintf("connections: {default: {servers: [%q]}, other: {servers: [%q]}}", w.URL(), strings.Replace(w.URL(), "127.0.0.1", "localhost", 1))
	assert.ErrorContains(t, w.BootOnce(yaml, e2e.OrderCreated), "same-cluster")
	assert.Zero(t, w.StreamCount())
}
