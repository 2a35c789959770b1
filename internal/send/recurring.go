package send

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/schedule"
)

// SetSchedule stores the recurring schedule with an ID, whose ticks carry data.
func SetSchedule[T any](ctx context.Context, to Target, kind plan.Kind, pattern, id string, spec schedule.Spec, data T) error {
	e, err := prepare[T, Option](to, kind, pattern, data, nil)
	if err != nil {
		return err
	}
	spec, err = spec.Normalize()
	if err != nil {
		return invalid(err)
	}
	e.spec = &spec
	err = e.setKey(id)
	if err != nil {
		return invalid(err)
	}
	_, err = to.send(ctx, e)
	return err
}

// ListSchedules returns the target's recurring schedules whose ticks match pattern,
// sorted by ID. Those that are declared in code have none, and so come first.
func ListSchedules(ctx context.Context, of Target, kind plan.Kind, pattern string) ([]schedule.Entry, error) {
	conn, err := of.conn()
	if err != nil {
		return nil, fmt.Errorf("list schedules: %w", err)
	}
	err = subject.ValidatePattern(pattern)
	if err != nil {
		return nil, fmt.Errorf("list schedules: %w: %w", ErrInvalidSubject, err)
	}
	store := conn.schedules(ctx, of.Planned, of.Planned.Destination(kind, ""))
	var entries []schedule.Entry
	for _, group := range []string{scheduling.Declared, scheduling.Dynamic} {
		stored, err := store.List(ctx, group, false)
		if err != nil {
			return nil, fmt.Errorf("list the schedules in %s: %w", store.Stream, explainMissingStream(err, of.Planned))
		}
		for _, r := range stored {
			if subject.Contains(pattern, r.Pattern) {
				entries = append(entries, entryOf(r))
			}
		}
	}
	slices.SortFunc(entries, func(a, b schedule.Entry) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Pattern, b.Pattern))
	})
	return entries, nil
}

func entryOf(r scheduling.Recurring) schedule.Entry {
	spec := schedule.Spec{When: r.When, Zone: r.Zone, TickTTL: r.TickTTL}
	entry := schedule.Entry{Pattern: r.Pattern, Spec: spec, Data: r.Data, SetAt: r.SetAt}
	token, hasID := strings.CutPrefix(r.Name, scheduling.Dynamic)
	if hasID {
		entry.ID = wire.Unescape(token)
	}
	return entry
}

// changeSchedule sets or cancels a recurring schedule.
func (c *Conn) changeSchedule(ctx context.Context, e *Envelope) error {
	ctx, cancel := link.WithDefaultTimeout(ctx)
	defer cancel()
	err := c.api.AwaitConnection(ctx)
	if err != nil {
		return err
	}
	version := c.api.Version(ctx)
	if version.Below(14) {
		return fmt.Errorf("%w: recurring schedules need nats-server 2.14, and this is %v", scheduling.ErrRefused, version)
	}
	store := c.schedules(ctx, e.To.Planned, e.Destination)
	name := scheduleName(e.key)
	if e.cancels {
		err = store.Cancel(ctx, name)
	} else {
		scheduling.WarnOfClockChange(c.log, e.Pattern, e.spec.When, e.spec.Zone)
		err = store.Set(ctx, scheduling.Recurring{
			Name: name, Pattern: e.Pattern, Header: e.Msg.Header, Data: e.Msg.Data,
			When: e.spec.When, Zone: e.spec.Zone, TickTTL: e.spec.TickTTL,
		})
	}
	return explainMissingStream(err, e.To.Planned)
}

// scheduleName escapes an ID only where it must. nestjs-jetstream does not escape,
// and each library should be able to cancel the other's schedules.
func scheduleName(id string) string {
	if subject.ValidateLiteral(id) != nil || strings.ContainsAny(id, "=*>") {
		id = wire.Escape(id, "")
	}
	return scheduling.Dynamic + id
}

// schedules returns where a target keeps its recurring schedules.
func (c *Conn) schedules(ctx context.Context, target *planner.Target, d *planner.Destination) scheduling.Store {
	store := scheduling.Store{API: c.api, Stream: d.Stream, Prefix: d.HolderPrefix, TickPrefix: d.Prefix}
	if target.Own {
		return store
	}
	// Another service may have given its stream a name of its own. If we may not
	// ask, the default name is the best guess.
	names, _ := c.api.StreamsFor(ctx, store.Prefix+">")
	if len(names) == 1 {
		store.Stream = names[0]
	}
	return store
}

func explainMissingStream(err error, target *planner.Target) error {
	if link.IsNotFound(err) {
		return fmt.Errorf("%w: has %s started, with a Recurring handler? %w", link.ErrNoStream, target.Service, err)
	}
	return err
}
