package jetstream

import (
	"context"
	"fmt"

	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/send"
	"github.com/jetbind/jetbind/schedule"
)

// Recurring is the contract of the ticks of a schedule. The server makes each
// tick, and one replica of the service handles it. It needs nats-server 2.14.
type Recurring[T any] string

// Handle is as [Event.Handle], except that a tick which has not been tried yet
// gives way to a newer one of its schedule. See [schedule.Spec.TickTTL].
func (r Recurring[T]) Handle(m *Module, fn func(context.Context, *Message[T]) error, opts ...HandleOption) {
	m.register(KindSchedule, string(r), typed(fn), opts)
}

// Declare makes the contract tick on spec, with data, on each connection where it
// is handled. A restart does not reset the schedule's timer. A changed or removed
// declaration takes effect once no running replica has the old one.
//
// As with Handle, mistakes are returned by Start, after which Declare panics.
func (r Recurring[T]) Declare(m *Module, spec schedule.Spec, data T) {
	encode := func(codec payload.Codec) ([]byte, error) { return payload.Encode(codec, data) }
	m.engine.Setup("Declare", func() { m.planner.Declare(string(r), spec, encode) })
}

// Set makes the target tick on spec, with data, until that is cancelled. The id
// is any text of up to 256 bytes, and is unique among all the target's schedules:
// setting it again replaces the schedule or, if nothing differs, does nothing.
func (r Recurring[T]) Set(ctx context.Context, to Target, id string, spec schedule.Spec, data T) error {
	err := send.SetSchedule(ctx, to.route(), KindSchedule, string(r), id, spec, data)
	if err != nil {
		return fmt.Errorf("set schedule %q: %w", id, err)
	}
	return nil
}

// Cancel ends the schedule that was set with id. It succeeds if there is none.
func (r Recurring[T]) Cancel(ctx context.Context, to Target, id string) error {
	err := send.Cancel(ctx, to.route(), KindSchedule, string(r), id)
	if err != nil {
		return fmt.Errorf("cancel schedule %q: %w", id, err)
	}
	return nil
}

// List returns the target's schedules whose ticks the contract matches, so that
// Recurring[any](">") lists them all. Declared ones come first, the rest by ID.
func (r Recurring[T]) List(ctx context.Context, of Target) ([]schedule.Entry, error) {
	return send.ListSchedules(ctx, of.route(), KindSchedule, string(r))
}
