package plantest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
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
func Orders(t testing.TB) provisioning.Plan {
	t.Helper()
	cfg, err := jetstream.ParseConfig([]byte(OrdersConfig))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	for _, event := range []jetstream.Event[int]{"created", "paid"} {
		event.Handle(m, func(context.Context, *jetstream.Message[int]) error { return nil })
	}
	plan, err := m.Plan()
	require.NoError(t, err)
	return plan
}

// CheckOrders returns the findings for [Orders], by their code.
func CheckOrders(t testing.TB, snapshot provisioning.Snapshot) map[binder.Code]binder.Finding {
	t.Helper()
	plan := Orders(t)
	findings := map[binder.Code]binder.Finding{}
	for _, f := range check(plan, plan.Connections[0], snapshot) {
		findings[f.Code] = f
	}
	return findings
}
