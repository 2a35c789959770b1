package metrics

import (
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetbind/jetbind/jetstream"
)

// runLabels are the labels of a handler's runs, but for their status.
type runLabels struct{ stream, pattern, kind, subscription string }

// runSeries holds the series that each successful run of a handler touches, since
// looking one up by its labels costs several times as much as counting in it.
type runSeries struct {
	labels   runLabels
	received prometheus.Counter
	// success makes its series at the first use, so that they are not exported before.
	success func() endSeries
}

// endSeries are the series of the runs that end with one status.
type endSeries struct {
	processed prometheus.Counter
	duration  prometheus.Observer
}

// seriesOf returns the series for a message. latest has those of the handler's previous
// message, which are the same unless other middleware changes what the labels are made of.
func (c *collector) seriesOf(msg *jetstream.Message[[]byte], latest *atomic.Pointer[runSeries]) *runSeries {
	labels := runLabels{msg.Stream, msg.Pattern, string(msg.Kind), named(msg.Subscription, msg.Kind)}
	series := latest.Load()
	if series == nil || series.labels != labels {
		series = c.newRunSeries(labels)
		latest.Store(series)
	}
	return series
}

func (c *collector) newRunSeries(l runLabels) *runSeries {
	return &runSeries{
		labels:   l,
		received: c.received.WithLabelValues(l.stream, l.pattern, l.kind, l.subscription),
		success:  sync.OnceValue(func() endSeries { return c.endSeries(l, "success") }),
	}
}

func (c *collector) endSeries(l runLabels, status string) endSeries {
	return endSeries{
		processed: c.processed.WithLabelValues(l.stream, l.pattern, l.kind, l.subscription, status),
		duration:  c.handling.WithLabelValues(l.stream, l.pattern, l.kind, l.subscription, status),
	}
}

// countEnd counts a run that has ended after so many seconds.
func (c *collector) countEnd(series *runSeries, status string, seconds float64) {
	var end endSeries
	if status == "success" {
		end = series.success()
	} else {
		end = c.endSeries(series.labels, status)
	}
	end.processed.Inc()
	end.duration.Observe(seconds)
}
