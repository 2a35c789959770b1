// Package metrics exports what a Module does to Prometheus, under the names that
// nestjs-jetstream uses. alerts.yml, beside this file, has rules for them.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jetbind/jetbind/jetstream"
)

const unmatched = "<unmatched>"

// Install measures m. A mistake in cfg gives an error that matches
// [jetstream.ErrInvalidConfig]. Like [jetstream.Module.Use], it panics once m has been started.
func Install(m *jetstream.Module, cfg Config) error {
	err := cfg.validate()
	if err != nil {
		return err
	}
	c := newCollector(m, cfg)
	registerer := cfg.registerer()
	// The counter of errors is registered in the usual way, so that a second Install is refused.
	err = registerer.Register(c.faults.vector)
	if err == nil {
		err = registerer.Register(sparse{c.collect})
	}
	if err != nil {
		return fmt.Errorf("register the metrics: %w", err)
	}
	m.Use(jetstream.Middleware{Handle: c.handle, Send: c.send})
	m.Observe(jetstream.Hooks{
		OnResult: c.onResult, OnLoop: c.onLoop, OnState: c.onState, OnConnection: c.onConnection,
		OnError:      func(string, error) { c.faults.server.Inc() },
		OnCodecError: func(string, error) { c.faults.codec.Inc() },
	})
	return nil
}

// isCall reports whether a kind's messages are answered, and so measured as calls.
// It is the only place where the metrics depend on a kind other than as a label.
func isCall(kind jetstream.Kind) bool { return kind == jetstream.KindCommand }

func (c *collector) handle(next jetstream.HandlerFunc) jetstream.HandlerFunc {
	var latest atomic.Pointer[runSeries]
	return func(ctx context.Context, msg *jetstream.Message[[]byte]) error {
		series := c.seriesOf(msg, &latest)
		series.received.Inc()
		began := time.Now()
		status := "error" // This stands if next panics.
		var err error
		defer func() {
			if status == "error" && !errors.Is(err, jetstream.ErrCodec) {
				c.faults.handler.Inc()
			}
			c.countEnd(series, status, time.Since(began).Seconds())
		}()
		err = next(ctx, msg)
		status = handlerStatus(err)
		if isCall(msg.Kind) && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			c.timeouts.WithLabelValues(series.labels.pattern, "server").Inc()
		}
		return err
	}
}

func handlerStatus(err error) string {
	verdict := jetstream.VerdictOf(err)
	switch {
	case err == nil:
		return "success"
	case verdict == jetstream.Retried:
		return "retried"
	case verdict != "":
		return "terminated"
	}
	return "error"
}

func (c *collector) send(next jetstream.SendFunc) jetstream.SendFunc {
	return func(ctx context.Context, out *jetstream.Outgoing) (jetstream.Receipt, error) {
		subject := c.subjects.of(out)
		began := time.Now()
		receipt, err := next(ctx, out)
		took := time.Since(began).Seconds()
		if isCall(out.Kind) {
			c.countCall(subject, took, err)
		} else {
			c.countPublish(subject, string(out.Kind), took, err)
		}
		return receipt, err
	}
}

func (c *collector) countPublish(subject, kind string, seconds float64, err error) {
	status := "success"
	if err != nil {
		status = "error"
		c.faults.publish.Inc()
	}
	c.published.WithLabelValues(subject, kind, status).Inc()
	c.publishing.WithLabelValues(subject, kind, status).Observe(seconds)
}

func (c *collector) countCall(subject string, seconds float64, err error) {
	status := "error"
	_, wasAnswered := errors.AsType[*jetstream.CommandError](err)
	switch {
	case err == nil:
		status = "success"
	case errors.Is(err, context.DeadlineExceeded):
		status = "timeout"
		c.timeouts.WithLabelValues(subject, "client").Inc()
	case errors.Is(err, context.Canceled):
		status = "cancelled"
	case !wasAnswered:
		c.faults.publish.Inc()
	}
	c.calling.WithLabelValues(subject, status).Observe(seconds)
}

func (c *collector) onResult(r jetstream.Result) {
	if r.Pattern == "" {
		r.Pattern = unmatched
		if r.Outcome == jetstream.Skipped || errors.Is(r.Err, jetstream.ErrNoHandler) {
			c.unhandled.WithLabelValues(unmatched).Inc()
		}
	}
	if r.Outcome == jetstream.DeadLettered {
		c.deadLetters.WithLabelValues(r.Stream, r.Pattern, named(r.Subscription, r.Kind)).Inc()
	}
}

// onState starts the dead letter counters at 0, or increase() would miss the first.
func (c *collector) onState(state jetstream.State) {
	if state != jetstream.Starting {
		return
	}
	c.faulted.Clear()
	plan, _ := c.module.Plan() // Start has just made it
	for _, connection := range plan.Connections {
		for _, s := range connection.Subscriptions {
			if s.Stream == "" {
				continue
			}
			c.deadLetters.WithLabelValues(s.Stream, unmatched, named(s.Name, s.Kind))
			for _, route := range s.Routes {
				c.deadLetters.WithLabelValues(s.Stream, route.Pattern, named(s.Name, s.Kind))
			}
		}
	}
}

// onLoop counts each fault of a loop once, and each recovery from one.
func (c *collector) onLoop(l jetstream.LoopHealth) {
	key := [3]string{l.Connection, l.Subscription, l.Consumer}
	switch l.State {
	case jetstream.LoopRecovering, jetstream.LoopWaiting:
		_, known := c.faulted.LoadOrStore(key, true)
		if !known {
			c.faults.consume.Inc()
		}
	default:
		_, known := c.faulted.LoadAndDelete(key)
		if known {
			c.recovered.WithLabelValues(string(l.Kind), named(l.Subscription, l.Kind)).Inc()
		}
	}
}

func (c *collector) onConnection(h jetstream.ConnectionHealth) {
	if !h.Connected {
		c.faults.connection.Inc()
	}
}
