package metrics

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetbind/jetbind/jetstream"
)

const defaultPrefix = "jetstream_"

var (
	defaultBuckets = []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}
	// validPrefix allows only names that PromQL can use without quotes.
	validPrefix = regexp.MustCompile(`^[a-zA-Z_:][a-zA-Z0-9_:]*$`)
)

// Config says where the metrics go, and what they look like. The zero value works.
type Config struct {
	// Registerer defaults to the global one. To add labels to every metric, as several
	// Modules in one registry need, use [prometheus.WrapRegistererWith].
	Registerer prometheus.Registerer
	// Prefix starts every name, and is "jetstream_" by default. Nothing is put after it,
	// so end it with "_". If you set it, replace the default in alerts.yml too.
	Prefix string
	// Buckets are the upper bounds, in seconds, of every histogram that has none of
	// its own. They must rise. The default goes from 1 ms to 60 s.
	Buckets []float64
	// HandlerBuckets replaces Buckets for handler_duration_seconds.
	HandlerBuckets []float64
	// PublishBuckets replaces Buckets for publish_duration_seconds.
	PublishBuckets []float64
	// CallBuckets replaces Buckets for rpc_duration_seconds.
	CallBuckets []float64
}

// validate names every field at fault.
func (cfg Config) validate() error {
	err := errors.Join(
		checkPrefix(cfg.Prefix),
		checkBuckets("Buckets", cfg.Buckets),
		checkBuckets("HandlerBuckets", cfg.HandlerBuckets),
		checkBuckets("PublishBuckets", cfg.PublishBuckets),
		checkBuckets("CallBuckets", cfg.CallBuckets),
	)
	if err != nil {
		return fmt.Errorf("%w: %w", jetstream.ErrInvalidConfig, err)
	}
	return nil
}

func checkPrefix(prefix string) error {
	if prefix == "" || validPrefix.MatchString(prefix) {
		return nil
	}
	return fmt.Errorf(`the metrics' Prefix is %q; use letters, digits, "_" and ":", and start with no digit`, prefix)
}

// checkBuckets finds at Install what Prometheus would panic for at the first message.
func checkBuckets(field string, buckets []float64) error {
	for i, bound := range buckets {
		isDuration := bound >= 0 // NaN is not.
		if !isDuration {
			return fmt.Errorf("the metrics' %s has %v; give durations in seconds, 0 or more", field, bound)
		}
		if i > 0 && bound <= buckets[i-1] {
			return fmt.Errorf("the metrics' %s has %v after %v; each must be above the one before", field, bound, buckets[i-1])
		}
	}
	return nil
}

// registerer returns the one that puts the prefix before every name.
func (cfg Config) registerer() prometheus.Registerer {
	inner := cfg.Registerer
	if inner == nil {
		inner = prometheus.DefaultRegisterer
	}
	return prometheus.WrapRegistererWithPrefix(cmp.Or(cfg.Prefix, defaultPrefix), inner)
}

// buckets returns those of one histogram. It copies the caller's, since Prometheus
// reads them again for each new series.
func (cfg Config) buckets(own []float64) []float64 {
	switch {
	case len(own) > 0:
		return slices.Clone(own)
	case len(cfg.Buckets) > 0:
		return slices.Clone(cfg.Buckets)
	}
	return defaultBuckets
}
