package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// boot lets no handler run until every one of the connections is proven.
func (r *run) boot(ctx context.Context, connections []*connection) error {
	err := dial(ctx, connections)
	if err != nil {
		return err
	}
	err = r.provision(ctx, connections)
	if err != nil {
		return err
	}
	err = each(connections, func(c *connection) error { return c.prepare(ctx) })
	if err != nil {
		return err
	}
	if r.life.Err() != nil {
		return fmt.Errorf("it was stopped during the boot: %w", context.Canceled)
	}
	for _, c := range connections {
		c.work.Load().begin()
	}
	return nil
}

// bootEventually keeps trying a connection that the service can do without.
func (r *run) bootEventually(c *connection) {
	delay := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	var logged time.Time
	for {
		err := r.boot(r.life, []*connection{c})
		c.noteBoot(err)
		if err == nil || r.life.Err() != nil {
			return
		}
		deadline, cancel := c.stopDeadline(r.life)
		_ = c.stopWork(deadline) // The boot's error says more than this one could.
		cancel()
		c.work.Store(nil) // Otherwise health would show its stopped subscriptions as consuming.
		if time.Since(logged) > reminderInterval {
			logged = time.Now()
			c.log.Warn("running degraded, without this connection", "error", brief(err))
		}
		if !delay.Wait(r.life) {
			return
		}
	}
}

func dial(ctx context.Context, connections []*connection) error {
	return each(connections, func(c *connection) error { return c.wrap(c.dial(ctx)) })
}

// provision checks first, so that a doomed boot touches nothing. It then applies
// what Auto owns, and checks what the server made of that.
func (r *run) provision(ctx context.Context, connections []*connection) error {
	report, err := r.check(ctx, connections)
	if err != nil || report.Err() != nil {
		return errors.Join(err, report.Err())
	}
	changed, applyErr := apply(ctx, connections)
	if changed || applyErr != nil {
		// If we lost a race for a subject, the report names the winner.
		report, err = r.check(ctx, connections)
	}
	switch {
	case report.Err() != nil:
		return report.Err()
	case applyErr != nil:
		return applyErr
	}
	for _, c := range connections {
		c.infrastructure.noteFindings(report)
	}
	return err
}

// apply stops at the first failure. It reports whether any snapshot is now out of date.
func apply(ctx context.Context, connections []*connection) (bool, error) {
	anyChanged := false
	for _, c := range connections {
		changed, err := c.infrastructure.apply(ctx, c.line.Load().api)
		if err != nil {
			return true, c.bootError(err)
		}
		anyChanged = anyChanged || changed
	}
	return anyChanged, nil
}

// check reads the infrastructure of the connections, and returns their findings.
func (r *run) check(ctx context.Context, connections []*connection) (binder.Report, error) {
	err := each(connections, func(c *connection) error {
		return c.wrap(c.infrastructure.inspect(ctx, c.line.Load().api))
	})
	if err != nil {
		return binder.Report{}, err
	}
	// The service's other connections take part so that two which reach the same
	// cluster are found out. Their other findings are not this boot's concern.
	snapshots := map[string]plan.Snapshot{}
	for _, c := range r.connections {
		snapshot := c.infrastructure.lastSnapshot()
		if snapshot.Streams != nil {
			snapshots[c.Name] = snapshot
		}
	}
	report := binder.Check(r.plan, snapshots)
	report.Findings = slices.DeleteFunc(report.Findings, func(f binder.Finding) bool {
		isOurs := slices.ContainsFunc(connections, func(c *connection) bool { return c.Name == f.Connection })
		return !isOurs && f.Code != binder.CodeSameCluster
	})
	return report, nil
}
