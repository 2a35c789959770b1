package plantest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// OrdersConfig is a bind-only service, on the consumer ORDERS/worker and without a DLQ.
const OrdersConfig = `name: orders
servers: [127.0.0.1]
provisioning: {management: manual}
events:
  subject_prefix: ext
  stream: {name: ORDERS}
  consumer: {durable_name: worker}
`

// Orders is the plan of [OrdersConfig] with handlers for ext.created and ext.paid.
func Orders(t testing.TB) plan.Plan {
	t.Helper()
	cfg, err := jetstream.ParseConfig([]byte(OrdersConfig))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	for _, event := range []jetstream.Event[int]{"created", "paid"} {
		event.Handle(m, func(context.Context, *jetstream.Message[int]) error { return nil })
	}
	p, err := m.Plan()
	require.NoError(t, err)
	return p
}

// CheckOrders returns the findings for [Orders], by their code.
func CheckOrders(t testing.TB, snapshot plan.Snapshot) map[binder.Code]binder.Finding {
	t.Helper()
	p := Orders(t)
	findings := map[binder.Code]binder.Finding{}
	for _, f := range check(p, p.Connections[0], snapshot) {
		findings[f.Code] = f
	}
	return findings
}
