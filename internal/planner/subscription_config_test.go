package planner_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func planOfSubscriptions(t *testing.T, config string, names ...string) (plan.Plan, error) {
	t.Helper()
	cfg, err := jetstream.ParseConfig([]byte(config))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return plan.Plan{}, err
	}
	for _, name := range names {
		jetstream.Topic[int]("orders.placed").Subscribe(m, name, func(context.Context, *jetstream.Message[int]) error { return nil })
	}
	return m.Plan()
}

func TestSubscriptionsInheritTheDefaultEntryKeyByKey(t *testing.T) {
	t.Parallel()
	whole, err := planOfSubscriptions(t, `name: payments
subscriptions:
  default: {concurrency: 2, timeout: 5s, consumer: {max_deliver: 7}}
  charge: {concurrency: 8, timeout: 0s, consumer: {ack_wait: 1m}}
connections:
  main:
    servers: [a]
    subscriptions: {default: {concurrency: 3}}`, "audit", "charge")
	require.NoError(t, err)

	got := map[string][]any{}
	for _, s := range whole.Connections[0].SubscriptionsOn("orders") {
		got[s.Name] = []any{s.Policy.Concurrency, s.Routes[0].Timeout, s.Policy.Attempts, s.Consumer.Config.AckWait}
	}
	assert.Equal(t, map[string][]any{
		"audit":  {3, 5 * time.Second, 7, 10 * time.Second},
		"charge": {8, time.Duration(0), 7, time.Minute},
	}, got)
}

func TestTheDefaultEntryIsNoSubscription(t *testing.T) {
	t.Parallel()
	_, err := planOfSubscriptions(t, bareService+"subscriptions: {default: {concurrency: 2}}")
	require.NoError(t, err)
	_, err = planOfSubscriptions(t, bareService, "default")
	assert.ErrorContains(t, err, "stands for every subscription")
	_, err = planOfSubscriptions(t, bareService+"subscriptions: {default: {consumer: {durable_name: one}}}", "audit")
	assert.ErrorContains(t, err, "subscriptions.default.consumer.durable_name")
}
