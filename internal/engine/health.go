package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/vitals"
)

// Health is a service's condition at one moment. jetstream documents the fields of
// this type, and of those below, for users.
type Health struct {
	Live, Ready, Degraded bool
	State                 State
	Connections           []ConnectionHealth
	Tasks                 []TaskHealth
}

// ConnectionHealth is the condition of one connection.
type ConnectionHealth struct {
	Name, Server, Reason                 string
	Critical, Connected, Ready, Degraded bool
	Latency                              time.Duration
	BlockedDeadLetters                   int
	Subscriptions                        []SubscriptionHealth
	Warnings                             []Warning
	Findings                             []binder.Finding
}

// SubscriptionHealth is the condition of one subscription.
type SubscriptionHealth struct {
	Origin
	Condition Condition
	Reason    string
	Since     time.Time
	Lag       consume.Lag
	Warning   string
}

// Health reports what the service knows, without a network call.
func (e *Engine) Health() Health {
	r := e.active()
	if r == nil {
		return Health{State: Stopped}
	}
	h := Health{State: r.state.Load().(State)}
	h.Live, h.Ready = h.State != Stopped, h.State == Running
	h.Tasks = r.service.taskHealth()
	for _, task := range h.Tasks {
		h.Degraded = h.Degraded || task.Warning != ""
	}
	for _, c := range r.connections {
		one := c.health()
		h.Connections = append(h.Connections, one)
		h.Degraded = h.Degraded || one.Degraded || !one.Ready && !c.Critical
		if !c.Critical {
			continue
		}
		h.Ready = h.Ready && one.Ready
		_, closed := c.state()
		if closed && h.State == Running {
			h.Live = false
		}
	}
	return h
}

func (c *connection) state() (up, closed bool) {
	open := c.line.Load()
	if open == nil {
		return false, false
	}
	return open.api.State()
}

func (c *connection) health() ConnectionHealth {
	c.mu.Lock()
	h := ConnectionHealth{Name: c.Name, Critical: c.Critical, Server: c.server}
	fault, outage := c.bootFault, cmp.Or(c.outage, link.ErrDisconnected)
	c.mu.Unlock()
	h.Findings = c.infrastructure.lastFindings()
	h.Connected, _ = c.state()
	if h.Connected {
		h.Latency = time.Duration(c.latency.Load())
	} else {
		fault = cmp.Or(fault, outage)
	}

	var v verdict
	if fault != nil {
		v.unready = brief(fault)
	}
	w := c.work.Load()
	if w != nil {
		w.addHealth(&h, &v)
	}
	h.Ready, h.Degraded, h.Reason = v.unready == "", v.degraded != "", cmp.Or(v.unready, v.degraded)
	return h
}

// verdict has the first reason that was found for a connection not to be ready, and
// the first for it to be degraded.
type verdict struct{ unready, degraded string }

func (w *workload) addHealth(h *ConnectionHealth, v *verdict) {
	w.mu.Lock()
	if w.scheduleFault != nil {
		v.unready = cmp.Or(v.unready, brief(w.scheduleFault))
	}
	w.mu.Unlock()

	dlq, _ := w.plan.DLQ()
	h.Warnings = w.warnings.all()
	for _, s := range w.opened() {
		one := s.status.health()
		one.Lag = s.source.Lag()
		for _, b := range s.backfills {
			one.Lag.Pending += b.left.Load()
		}
		h.Warnings = append(h.Warnings, lagWarnings(one)...)
		one.Warning = warningText(h.Warnings, one.Origin, dlq.Name())
		if !h.Connected && one.Condition.isReady() { // The source is about to learn of it.
			one.Condition, one.Reason = Recovering, v.unready
		}
		h.Subscriptions = append(h.Subscriptions, one)

		reason := fmt.Sprintf("the %s loop is %s: %s", one.Subscription, one.Condition, one.Reason)
		if !one.Condition.isReady() {
			v.unready = cmp.Or(v.unready, reason)
		} else if !one.Condition.isHealthy() {
			v.degraded = cmp.Or(v.degraded, reason)
		}
	}
	var cause error
	h.BlockedDeadLetters, cause = w.deadLetters.Blocked()
	if cause != nil {
		v.degraded = cmp.Or(v.degraded, "the DLQ takes no dead letters: "+brief(cause))
	}
	if len(h.Warnings) > 0 {
		v.degraded = cmp.Or(v.degraded, h.Warnings[0].Text)
	}
}

// lagWarnings returns the warnings that follow from what the source itself has read.
func lagWarnings(h SubscriptionHealth) []Warning {
	var warnings []Warning
	if h.Lag.InHand > vitals.DefaultPatience && h.Condition != Paused {
		text := fmt.Sprintf("one message has held up the sequence for %v", h.Lag.InHand.Round(time.Second))
		warnings = append(warnings, Warning{h.Origin, vitals.Stalled, text})
	}
	if h.Lag.Oldest > 0 {
		text := fmt.Sprintf("a message has waited %v, and the stream deletes it unhandled at its max_age of %v",
			h.Lag.Oldest.Round(time.Second), h.Lag.MaxAge)
		warnings = append(warnings, Warning{h.Origin, vitals.MaxAge, text})
	}
	return warnings
}
