package metrics_test

import (
	"math"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/metrics"
)

func TestThePrefixAndTheBucketsAreTheConfigs(t *testing.T) {
	t.Parallel()
	cfg := metrics.Config{Prefix: "shop_", Buckets: []float64{1, 2}, HandlerBuckets: []float64{3}, CallBuckets: []float64{4, 5}}
	s := unstartedService(t, cfg)
	cfg.Buckets[1] = 0 // Install has made a copy.
	s.Server.Start(s.Module)
	s.publish("order.1", "fine")
	_, err := quote.Call(t.Context(), s.Self(), "")
	require.NoError(t, err)
	s.WaitDrained(s.Module)

	families, err := s.registry.Gather()
	require.NoError(t, err)
	bounds := map[string][]float64{}
	for _, family := range families {
		name := family.GetName()
		assert.True(t, strings.HasPrefix(name, "shop_") && !strings.Contains(name, "jetstream"), name)
		for _, bucket := range family.GetMetric()[0].GetHistogram().GetBucket() {
			bounds[name] = append(bounds[name], bucket.GetUpperBound())
		}
	}
	assert.Equal(t, map[string][]float64{
		"shop_handler_duration_seconds": {3}, "shop_publish_duration_seconds": {1, 2}, "shop_rpc_duration_seconds": {4, 5},
	}, bounds)
}

func TestAMistakeInTheConfigIsNamedAndInstallsNothing(t *testing.T) {
	t.Parallel()
	for want, cfg := range map[string]metrics.Config{
		`Prefix is "my-shop_"`:         {Prefix: "my-shop_"},
		`Prefix is "1shop_"`:           {Prefix: "1shop_"},
		"' Buckets has 1 after 2":      {Buckets: []float64{2, 1}},
		"HandlerBuckets has 1 after 1": {HandlerBuckets: []float64{1, 1}},
		"PublishBuckets has NaN":       {PublishBuckets: []float64{math.NaN()}},
		"CallBuckets has -1":           {Prefix: " ", CallBuckets: []float64{-1, 1}},
	} {
		m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"nats://127.0.0.1:4222"}})
		require.NoError(t, err)
		cfg.Registerer = prometheus.NewRegistry()
		err = metrics.Install(m, cfg)
		require.ErrorIs(t, err, jetstream.ErrInvalidConfig, want)
		require.ErrorContains(t, err, want)
		assert.NoError(t, metrics.Install(m, metrics.Config{Registerer: cfg.Registerer}), want)
	}
}
