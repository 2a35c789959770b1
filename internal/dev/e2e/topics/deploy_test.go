package topics_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func awaitWell(t *testing.T, m *jetstream.Module) {
	t.Helper()
	e2e.Eventually(t, "the service is well", func() bool {
		h := m.Health()
		return h.Ready && !h.Degraded && len(h.Connections[0].Findings) == 0
	})
}

func TestServicesThatSubscribeToEachOtherDeployInAnyOrder(t *testing.T) {
	t.Parallel()
	const charged jetstream.Topic[int] = "payments.charged"
	w := e2e.NewWorld(t)
	var orderNews, paymentNews e2e.Recorder[int]
	payments := w.Module("{name: payments, provisioning: {strict: true}}")
	payments.Publishes(charged)
	placed.Subscribe(payments, "charge", orderNews.Handle)
	w.Start(payments)
	publish(t, payments, charged, 1)

	h := payments.Health()
	assert.True(t, h.Ready && h.Degraded)
	assert.Equal(t, jetstream.LoopAwaiting, loopOf(t, payments, "charge").State)
	assert.Contains(t, h.Connections[0].Reason, "it waits for a stream, orders,")
	_, err := w.JS.Stream(t.Context(), "orders")
	assert.ErrorIs(t, err, natsjs.ErrStreamNotFound)

	orders := w.Module("")
	orders.Publishes(placed)
	charged.Subscribe(orders, "confirm", paymentNews.Handle)
	w.Start(orders)
	publish(t, orders, placed, 2)
	assert.Equal(t, 1, paymentNews.Await(t, 1)[0].Data)
	assert.Equal(t, 2, orderNews.Await(t, 1)[0].Data)
	awaitWell(t, payments)
}

func TestSubscriberWaitsForADeletedStreamAndDoesNotRecreateIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	erp := natsjs.StreamConfig{Name: "erp", Subjects: []string{"erp.>"}}
	w.PlatformStream(erp)
	m, got := startSubscriber(w, "", invoiced)
	require.NoError(t, w.JS.DeleteStream(t.Context(), "erp"))
	assert.True(t, e2e.AwaitLoopState(t, m, jetstream.LoopAwaiting).Ready)

	w.PlatformStream(erp)
	w.PublishRaw(string(invoiced), "1", nil)
	got.Await(t, 1)
}

func TestPublisherRecreatesItsStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	orders := startPublisher(w, "")
	_, got := startSubscriber(w, "name: payments", placed)
	require.NoError(t, w.JS.DeleteStream(t.Context(), "orders"))
	e2e.Eventually(t, "a publish succeeds", func() bool {
		_, err := placed.Publish(t.Context(), orders.Self(), 1)
		return err == nil
	})
	got.Await(t, 1)
}

func TestSubscriberIsToldWhichStreamHasItsSubjectAndLeavesItAsItIs(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.PlatformStream(natsjs.StreamConfig{Name: "ERP", Subjects: []string{"erp.invoice.*"}, MaxAge: time.Hour})
	w.PublishRaw(string(invoiced), "1", nil)
	before := w.Stream("ERP").Config

	unaware := w.Module("")
	invoiced.Subscribe(unaware, "charge", new(e2e.Recorder[int]).Handle)
	const line = "topics: {erp: {stream: {name: ERP}}}"
	assert.ErrorContains(t, unaware.Start(t.Context()), line)
	assert.Equal(t, 1, w.StreamCount(), "a refused boot writes nothing")

	rival := w.Module("")
	rival.Publishes(invoiced)
	assert.ErrorContains(t, rival.Start(t.Context()), "topics: {erp: {management: manual, stream: {name: ERP}}}")

	m, got := startSubscriber(w, line, invoiced)
	got.Await(t, 1)
	assert.Equal(t, before, w.Stream("ERP").Config)
	findings := m.Health().Connections[0].Findings
	require.Len(t, findings, 1)
	assert.Equal(t, binder.CodeExpiresUnhandled, findings[0].Code)
}

func TestSubscriberDoesNotWaitForAManualStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("topics: {erp: {management: manual}}")
	invoiced.Subscribe(m, "charge", new(e2e.Recorder[int]).Handle)
	assert.ErrorIs(t, m.Start(t.Context()), binder.ErrMissing)
}

func TestTwoServicesWithOneNameForTheirConsumersDoNotShareIt(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	startPublisher(w, "")
	startSubscriber(w, "name: shop_eu", placed)
	m := w.Module("name: shop")
	placed.Subscribe(m, "eu_charge", new(e2e.Recorder[int]).Handle)
	assert.ErrorContains(t, m.Start(t.Context()), "it belongs to service shop_eu")
}

func TestTopicsWorkOnTheExportedInfrastructureAndPermissions(t *testing.T) {
	t.Parallel()
	for _, mode := range []plan.ManagementMode{plan.Auto, plan.Manual} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			var got e2e.Recorder[int]
			register := func(m *jetstream.Module) *jetstream.Module {
				m.Publishes(placed)
				placed.Subscribe(m, "charge", got.Handle)
				invoiced.Subscribe(m, "book", got.Handle)
				return m
			}
			yaml := fmt.Sprintf("{provisioning: {management: %s}, topics: {erp: {stream: {name: ERP}}}, dlq: true}", mode)
			cfg, err := jetstream.ParseConfig([]byte(yaml))
			require.NoError(t, err)
			cfg.Name, cfg.Servers = "orders", []string{"127.0.0.1"}
			offline, err := jetstream.NewModule(cfg)
			require.NoError(t, err)
			needs, err := register(offline).Plan()
			require.NoError(t, err)
			granted := natsconf.PermissionsFor(needs, needs.Connections[0], natsconf.Options{})
			for _, subject := range granted.Publish {
				assert.NotRegexp(t, `STREAM\.(CREATE|UPDATE|PURGE|DELETE|MSG\.DELETE)\.ERP|^erp`, subject)
			}

			w := e2e.NewWorld(t, "no_auth_user: admin",
				"authorization {users: [{user: admin, password: a}, {user: service, password: s,\n"+granted.String()+"}]}")
			w.PlatformStream(natsjs.StreamConfig{Name: "ERP", Subjects: []string{"erp.>"}})
			if mode == plan.Manual {
				w.ApplyExport(needs.Connections[0])
			}
			nc, err := nats.Connect(w.URL(), nats.UserInfo("service", "s"))
			require.NoError(t, err)
			defer nc.Close()
			m := register(w.Module(yaml, func(cfg *jetstream.Config) { cfg.Servers, cfg.Conn = nil, nc }))
			w.Start(m)
			publish(t, m, placed, 1)
			w.PublishRaw(string(invoiced), "2", nil)
			got.Await(t, 2)
			assert.Empty(t, m.Health().Connections[0].Findings)
			require.NoError(t, errors.Join(m.Stop(t.Context()), nc.Flush(), nc.LastError()))
		})
	}
}
