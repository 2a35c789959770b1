package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/schedule"
)

// Recurring is the contract of the ticks of a schedule. The server makes each
// tick, and one replica of the service handles it. It needs nats-server 2.14.
type Recurring[T any] string

// Handle is as [Event.Handle], except that a tick which has not been tried yet
// gives way to a newer one of its schedule. See [schedule.Spec.TickTTL].
func (r Recurring[T]) Handle(m *Module, fn func(context.Context, *Message[T]) error, opts ...HandleOption) {
	m.register(scheduleKind, string(r), typed(fn), opts)
}

// Declare makes the contract tick on spec, with data, on each connection where it
// is handled. A restart does not reset the schedule's timer. A changed or removed
// declaration takes effect once no running replica has the old one.
//
// As with Handle, mistakes are returned by Start, after which Declare panics.
func (r Recurring[T]) Declare(m *Module, spec schedule.Spec, data T) {
	m.declare(string(r), spec, func(codec Codec) ([]byte, error) { return encode(codec, data) })
}

// Set makes the target tick on spec, with data, until that is cancelled. The id
// is any text of up to 256 bytes, and is unique among all the target's schedules:
// setting it again replaces the schedule or, if nothing differs, does nothing.
func (r Recurring[T]) Set(ctx context.Context, to Target, id string, spec schedule.Spec, data T) error {
	if err := r.set(ctx, to, id, spec, data); err != nil {
		return fmt.Errorf("set schedule %q: %w", id, err)
	}
	return nil
}

func (r Recurring[T]) set(ctx context.Context, to Target, id string, spec schedule.Spec, data T) error {
	out, err := prepare(to, scheduleKind, string(r), data, nil)
	if err != nil {
		return err
	}
	if spec, err = spec.Normalize(); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidMessage, err)
	}
	out.connection.warnOfClockChange(string(r), spec)
	out.set = func(ctx context.Context, out *Outgoing) error {
		return r.onSchedule(ctx, to, id, func(ctx context.Context, store scheduling.Store, name string) error {
			ticks := recurring(name, string(r), spec, out.Data)
			ticks.Header = out.Header
			return store.Set(ctx, ticks)
		})
	}
	_, err = out.connection.run.send(ctx, out)
	return err
}

// Cancel ends the schedule that was set with id. It succeeds if there is none.
func (r Recurring[T]) Cancel(ctx context.Context, to Target, id string) error {
	err := r.onSchedule(ctx, to, id, func(ctx context.Context, store scheduling.Store, name string) error {
		return store.Cancel(ctx, name)
	})
	if err != nil {
		return fmt.Errorf("cancel schedule %q: %w", id, err)
	}
	return nil
}

// List returns the target's schedules whose ticks the contract matches, so that
// Recurring[any](">") lists them all. Declared ones come first, the rest by ID.
func (r Recurring[T]) List(ctx context.Context, of Target) ([]schedule.Entry, error) {
	api, err := of.api()
	if err != nil {
		return nil, fmt.Errorf("list schedules: %w", err)
	}
	if err := subject.ValidatePattern(string(r)); err != nil {
		return nil, fmt.Errorf("list schedules: %w: %w", ErrInvalidSubject, err)
	}
	store := of.schedules(ctx, api)
	var entries []schedule.Entry
	for _, group := range []string{scheduling.Declared, scheduling.Dynamic} {
		holders, err := store.List(ctx, group, false)
		if err != nil {
			return nil, fmt.Errorf("list the schedules in %s: %w", store.Stream, of.explainAbsence(err))
		}
		for _, h := range holders {
			entry := schedule.Entry{Pattern: h.Pattern, Spec: schedule.Spec{When: h.When, Zone: h.Zone, TickTTL: h.TickTTL}, Data: h.Data, SetAt: h.SetAt}
			if token, dynamic := strings.CutPrefix(h.Name, scheduling.Dynamic); dynamic {
				entry.ID = wire.Unescape(token)
			}
			if subject.Contains(string(r), h.Pattern) {
				entries = append(entries, entry)
			}
		}
	}
	slices.SortFunc(entries, func(a, b schedule.Entry) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Pattern, b.Pattern))
	})
	return entries, nil
}

func (r Recurring[T]) onSchedule(ctx context.Context, to Target, id string, act func(context.Context, scheduling.Store, string) error) error {
	api, token, err := to.address(string(r), id)
	if err != nil {
		return err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	if err := api.AwaitConnection(ctx); err != nil {
		return err
	}
	if version := api.Version(ctx); version.Below(14) {
		return fmt.Errorf("%w: recurring schedules need nats-server 2.14, and this is %v", ErrCannotSchedule, version)
	}
	if subject.ValidateLiteral(id) == nil && !strings.ContainsAny(id, "=*>") {
		token = id // as nestjs-jetstream writes it, so that each can end the other's
	}
	return to.explainAbsence(act(ctx, to.schedules(ctx, api), scheduling.Dynamic+token))
}

func (t Target) explainAbsence(err error) error {
	if link.IsNotFound(err) {
		return fmt.Errorf("%w: has %s started, with a Recurring handler? %w", ErrNoStream, t.service, err)
	}
	return err
}

// schedules is where the target keeps its recurring schedules.
func (t Target) schedules(ctx context.Context, api link.API) scheduling.Store {
	store := scheduling.Store{API: api, Stream: t.streamName(scheduleKind), Prefix: t.holderPrefix(scheduleKind), TickPrefix: t.prefixes[scheduleKind]}
	if t.service != t.module.service { // it may have named its stream
		if names, _ := api.StreamsFor(ctx, store.Prefix+">"); len(names) == 1 {
			store.Stream = names[0]
		}
	}
	return store
}

func recurring(name, pattern string, spec schedule.Spec, data []byte) scheduling.Recurring {
	return scheduling.Recurring{Name: name, Pattern: pattern, When: spec.When, Zone: spec.Zone, TickTTL: spec.TickTTL, Data: data}
}
