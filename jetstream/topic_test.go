package jetstream_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// topicService plans a service. Each of its subscriptions is a name and a subject.
func topicService(t *testing.T, yaml string, publishes []string, subscriptions ...[2]string) (plan.Plan, error) {
	t.Helper()
	cfg, err := jetstream.ParseConfig([]byte("servers: [127.0.0.1]\n" + yaml))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return plan.Plan{}, err
	}
	for _, subject := range publishes {
		m.Publishes(jetstream.Topic[int](subject))
	}
	for _, s := range subscriptions {
		jetstream.Topic[int](s[1]).Subscribe(m, s[0], func(context.Context, *jetstream.Message[int]) error { return nil })
	}
	return m.Plan()
}

func TestMistakesWithTopicsAreNamed(t *testing.T) {
	t.Parallel()
	charge := [2]string{"charge", "orders.placed"}
	for want, tc := range map[string]struct {
		yaml          string
		publishes     []string
		subscriptions [][2]string
	}{
		"subscriptions.chrage: the code subscribes to nothing under that name; it registers charge": {
			"subscriptions: {chrage: {concurrency: 2}}", nil, [][2]string{charge}},
		"the subscription already reads orders":       {"", nil, [][2]string{charge, {"charge", "erp.paid"}}},
		"registered twice":                            {"", nil, [][2]string{charge, charge}},
		"cannot be a wildcard":                        {"", nil, [][2]string{{"all", ">"}}},
		"the subscription's name is not valid":        {"", nil, [][2]string{{"a.b", "orders.>"}}},
		"a subscription of its own under that name":   {"", nil, [][2]string{{"event", "orders.>"}}},
		"at least two tokens":                         {"", []string{"orders"}, nil},
		"reserved for NATS":                           {"", []string{"$JS.API.INFO"}, nil},
		"for orders.placed, write orders":             {"topics: {orders.placed: {keep: 1h}}", nil, nil},
		"topics.orders.stream.retention: a workqueue": {"topics: {orders: {stream: {retention: workqueue}}}", nil, nil},
		"subscriptions.charge.consumer.max_deliver is 2": {
			"subscriptions: {charge: {retry: [1s, 2s, 3s], consumer: {max_deliver: 2}}}", nil, [][2]string{charge}},
	} {
		_, err := topicService(t, "name: shop\n"+tc.yaml, tc.publishes, tc.subscriptions...)
		assert.ErrorIs(t, err, jetstream.ErrInvalidConfig, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestOrderOfRegistrationDoesNotChangeThePlan(t *testing.T) {
	t.Parallel()
	a, b := [2]string{"audit", "orders.>"}, [2]string{"book", "erp.paid"}
	one, err := topicService(t, "name: shop", []string{"orders.placed", "stock.low"}, a, b)
	require.NoError(t, err)
	other, err := topicService(t, "name: shop", []string{"stock.low", "orders.placed"}, b, a)
	require.NoError(t, err)
	assert.Equal(t, one, other)
}

func TestChecksAcrossServicesFindWhatNobodyPublishes(t *testing.T) {
	t.Parallel()
	orders, err := topicService(t, "name: orders", []string{"orders.placed"})
	require.NoError(t, err)
	payments, err := topicService(t, "name: payments\ntopics: {erp: {stream: {name: ERP}}, orders: {keep: 1h}, order: {keep: 1h}}", nil,
		[2]string{"charge", "orders.placed"}, [2]string{"refund", "orders.canceled"}, [2]string{"book", "erp.paid"})
	require.NoError(t, err)

	var found []string
	for _, f := range binder.CheckTogether([]plan.Plan{orders, payments}, map[string]plan.Snapshot{"default": {}}).Findings {
		assert.Equal(t, binder.SeverityWarning, f.Severity)
		found = append(found, string(f.Code)+" "+f.Wanted)
	}
	assert.ElementsMatch(t, []string{"unpublished orders.canceled", "stream-awaited erp.paid", "config-unused ", "config-unused "}, found)
}
