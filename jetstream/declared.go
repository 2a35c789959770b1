package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/schedule"
)

// declaration is a schedule in code, with its payload for each connection's codec.
type declaration struct {
	pattern  string
	spec     schedule.Spec
	payloads map[*connectionSettings]payload
}

type payload struct {
	data []byte
	err  error
}

func (m *Module) declare(pattern string, spec schedule.Spec, encodeData func(Codec) ([]byte, error)) {
	defer m.lockForSetup("Declare")()
	key := fmt.Sprintf("declared schedule %q", pattern)
	spec, err := spec.Normalize()
	if err != nil {
		m.mistakes.Add(key, "%v", err)
	} else if strings.HasPrefix(spec.When, "@at") {
		m.mistakes.Add(key, "a single tick would be declared anew after it fired; use Set")
	}
	if err := subject.ValidateLiteral(pattern); err != nil {
		m.mistakes.Add(key, "the subject is not valid: %v", err)
	}
	if slices.ContainsFunc(m.declarations, func(d declaration) bool { return d.pattern == pattern }) {
		m.mistakes.Add(key, "it is declared twice")
	}
	d := declaration{pattern: pattern, spec: spec, payloads: map[*connectionSettings]payload{}}
	for _, c := range m.connections {
		data, err := encodeData(c.Codec)
		d.payloads[c] = payload{data, err}
	}
	m.declarations = append(m.declarations, d)
}

func (m *Module) checkDeclarations(problems *configfile.Problems) {
	for _, d := range m.declarations {
		key, handled := fmt.Sprintf("declared schedule %q", d.pattern), false
		for _, h := range m.handlers {
			if h.kind != scheduleKind || !subject.Contains(h.pattern, d.pattern) {
				continue
			}
			handled = true
			if err := d.payloads[m.connection(h.connection)].err; err != nil {
				problems.Add(key, "encode its payload: %v", err)
			}
		}
		if !handled {
			problems.Add(key, "no Recurring handler takes its ticks")
		}
	}
}

// keepSchedules starts all the upkeep that a connection's schedules need.
func (c *connection) keepSchedules(boot context.Context, chores *chores) error {
	c.watchHolders(boot, chores)
	return c.keepDeclared(boot, chores)
}

// keepDeclared reconciles the declared schedules now, and then as a chore.
func (c *connection) keepDeclared(boot context.Context, chores *chores) error {
	m := c.run.module
	handlers := m.handlersOf(c.connectionSettings, scheduleKind)
	r := &scheduling.Reconciler{
		Store:   m.newTarget(m.service, c.name).schedules(boot, *c.api.Load()),
		Replica: nuid.Next(),
		Report: func(pattern, action string) {
			c.log.Info("schedule "+action, "pattern", pattern)
			m.hooks.schedule.call(c.log, ScheduleChange{Connection: c.name, Pattern: pattern, Action: ScheduleAction(action)})
		},
	}
	if len(handlers) == 0 && !c.ownsLeftoverSchedules(boot, r.Store) {
		return nil
	}
	declares := false
	for _, d := range m.declarations {
		if slices.ContainsFunc(handlers, func(h *handler) bool { return subject.Contains(h.pattern, d.pattern) }) {
			r.Declare(recurring(scheduling.Declared+d.pattern, d.pattern, d.spec, d.payloads[c.connectionSettings].data))
			c.warnOfClockChange(d.pattern, d.spec)
			declares = true
		}
	}
	reconcile := func(ctx context.Context) error {
		err := r.Reconcile(ctx)
		if ctx.Err() != nil || !declares {
			return ctx.Err() // with nothing declared, nothing depends on it
		}
		c.mu.Lock()
		first := c.scheduleFault == nil && err != nil
		c.scheduleFault = err
		c.mu.Unlock()
		if first {
			c.log.Error("the declared schedules are not in place; this will be retried", "error", err)
		}
		return err
	}
	// The binder only warns of a stream that cannot schedule, so the boot goes on.
	if err := reconcile(boot); errors.Is(err, ErrPermissionDenied) || boot.Err() != nil {
		return err
	}
	chores.every(scheduling.ReconcileInterval, func(ctx context.Context) { _ = reconcile(ctx) })
	chores.atStop(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, partingTime)
		defer cancel()
		_ = r.Withdraw(ctx) // it lapses anyway
	})
	return nil
}

// ownsLeftoverSchedules reports whether an earlier version declared schedules,
// which must end although this one has no use for their stream.
func (c *connection) ownsLeftoverSchedules(ctx context.Context, store scheduling.Store) bool {
	consumes := slices.ContainsFunc(c.plan.Streams, func(s provisioning.Stream) bool { return s.Consumer != nil })
	if !consumes || scheduleKind.plan(c.connectionSettings, c.run.plan.Service, nil).Management == Manual {
		return false
	}
	leftovers, _ := store.List(ctx, scheduling.Declared, false)
	return len(leftovers) > 0
}
