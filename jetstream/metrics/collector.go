package metrics

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetbind/jetbind/jetstream"
)

// pollTimeout keeps a slow server from failing the whole scrape.
const pollTimeout = 2 * time.Second

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"connection"}, labels...), nil)
}

var (
	pending     = gauge("consumer_num_pending", "Messages that wait for their first delivery.", "stream", "consumer", "kind", "subscription")
	inFlight    = gauge("consumer_num_ack_pending", "Messages that are delivered and not settled.", "stream", "consumer", "kind", "subscription")
	redelivered = gauge("consumer_num_redelivered", "Unsettled messages that were delivered more than once.", "stream", "consumer", "kind", "subscription")
	pulls       = gauge("consumer_num_waiting", "Requests for messages that wait at the server.", "stream", "consumer", "kind", "subscription")
	nearMaxAge  = gauge("consumer_near_max_age", "1 while an unhandled message nears its stream's max_age.", "stream", "consumer", "kind", "subscription")
	loopState   = gauge("loop_state", "1 for the state that the loop is in.", "kind", "subscription", "state")
	held        = gauge("partition_held", "1 while this replica works on the partition of a subscription that keeps order.", "kind", "subscription", "partition")
	messages    = gauge("stream_messages", "Messages in the stream.", "stream")
	bytes       = gauge("stream_bytes", "Bytes in the stream.", "stream")
	up          = gauge("connection_up", "1 while the connection is up.", "server")
	blocked     = gauge("dead_letters_blocked", "Messages that wait for the DLQ to take them.")
	findings    = gauge("findings", "Findings of the latest check of the infrastructure.", "code", "severity")
	warning     = gauge("warning", "1 for each warning that health shows.", "kind", "stream", "subscription", "cause")

	loopStates = []jetstream.LoopState{
		jetstream.LoopConsuming, jetstream.LoopStandingBy, jetstream.LoopRecovering, jetstream.LoopWaiting,
		jetstream.LoopPaused, jetstream.LoopProbing, jetstream.LoopAwaiting, jetstream.LoopCatchingUp,
	}
)

// collector counts events as they happen, and reads the gauges at each scrape.
type collector struct {
	module   *jetstream.Module
	subjects subjects
	faults   faults
	faulted  sync.Map // the loops that have yet to recover

	received, processed, unhandled, deadLetters *prometheus.CounterVec
	published, timeouts, recovered, pollErrors  *prometheus.CounterVec
	handling, publishing, calling               *prometheus.HistogramVec
	vectors                                     []prometheus.Collector
}

func newCollector(m *jetstream.Module, cfg Config) *collector {
	c := &collector{module: m, faults: newFaults()}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		v := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		c.vectors = append(c.vectors, v)
		return v
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		v := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: cfg.buckets(buckets)}, labels)
		c.vectors = append(c.vectors, v)
		return v
	}
	c.received = counter("messages_received_total", "Deliveries that reached a handler.", "stream", "subject", "kind", "subscription")
	c.processed = counter("messages_processed_total", "Handler runs that have ended.", "stream", "subject", "kind", "subscription", "status")
	c.handling = histogram("handler_duration_seconds", "How long handlers ran.", cfg.HandlerBuckets, "stream", "subject", "kind", "subscription", "status")
	c.unhandled = counter("messages_unhandled_total", "Deliveries that no handler matches.", "subject")
	c.deadLetters = counter("messages_dead_letter_total", "Messages that failed for good.", "stream", "subject", "subscription")
	c.published = counter("publish_total", "Publishes that have ended.", "subject", "kind", "status")
	c.publishing = histogram("publish_duration_seconds", "How long publishes took, with their retries.", cfg.PublishBuckets, "subject", "kind", "status")
	c.calling = histogram("rpc_duration_seconds", "How long calls took.", cfg.CallBuckets, "subject", "status")
	c.timeouts = counter("rpc_timeout_total", "Commands whose deadline passed.", "subject", "side")
	c.recovered = counter("consumer_recovered_total", "Faults from which a loop has recovered.", "kind", "subscription")
	c.pollErrors = counter("metrics_poll_errors_total", "Scrapes at which a stream did not answer.", "target")
	return c
}

func (c *collector) collect(out chan<- prometheus.Metric) {
	health := c.module.Health()
	for _, h := range health.Connections {
		gauges{out, h.Name}.health(h)
	}
	for _, h := range health.Tasks {
		collectTask(out, h)
	}
	ctx, cancel := context.WithTimeout(context.Background(), pollTimeout)
	defer cancel()
	usage, err := c.module.Usage(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNotRunning) {
		c.pollErrors.WithLabelValues("stream.info").Inc()
	}
	for _, u := range usage {
		g := gauges{out, u.Connection}
		g.set(messages, float64(u.Messages), u.Stream)
		g.set(bytes, float64(u.Bytes), u.Stream)
	}
	for _, v := range c.vectors {
		v.Collect(out)
	}
}

// gauges are those of one connection or one task, whose name is their first label.
type gauges struct {
	out  chan<- prometheus.Metric
	name string
}

func (g gauges) set(d *prometheus.Desc, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(d, prometheus.GaugeValue, value, append([]string{g.name}, labels...)...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(d, err)
	}
	g.out <- metric
}

func (g gauges) health(h jetstream.ConnectionHealth) {
	g.set(up, one(h.Connected), h.Server)
	g.set(blocked, float64(h.BlockedDeadLetters))
	counts := map[[2]string]float64{}
	for _, f := range h.Findings {
		counts[[2]string{string(f.Code), string(f.Severity)}]++
	}
	for labels, count := range counts {
		g.set(findings, count, labels[:]...)
	}
	warnings := map[[4]string]bool{} // Several partitions may have the same one.
	for _, w := range h.Warnings {
		warnings[[4]string{string(w.Kind), w.Stream, named(w.Subscription, w.Kind), w.Cause}] = true
	}
	for labels := range warnings {
		g.set(warning, 1, labels[:]...)
	}
	g.states(h.Loops)
	for _, l := range h.Loops {
		if l.Stream != "" {
			labels := []string{l.Stream, l.Consumer, string(l.Kind), named(l.Subscription, l.Kind)}
			g.set(pending, float64(l.Lag), labels...)
			g.set(inFlight, float64(l.InFlight), labels...)
			g.set(redelivered, float64(l.Redelivered), labels...)
			g.set(pulls, float64(l.Pulls), labels...)
			aging := slices.ContainsFunc(h.Warnings, func(w jetstream.Warning) bool {
				return w.Subscription == l.Subscription && w.Cause == jetstream.CauseMaxAge
			})
			g.set(nearMaxAge, one(aging), labels...)
		}
	}
}

// states gives a subscription each state that the loop of any of its partitions is in.
func (g gauges) states(loops []jetstream.LoopHealth) {
	states := map[[3]string]bool{}
	for _, l := range loops {
		kind, subscription := string(l.Kind), named(l.Subscription, l.Kind)
		for _, state := range loopStates {
			labels := [3]string{kind, subscription, string(state)}
			states[labels] = states[labels] || l.State == state
		}
		if l.Partition > 0 {
			works := l.State == jetstream.LoopConsuming || l.State == jetstream.LoopProbing
			g.set(held, one(works), kind, subscription, strconv.Itoa(l.Partition))
		}
	}
	for labels, isIn := range states {
		g.set(loopState, one(isIn), labels[:]...)
	}
}

func one(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
