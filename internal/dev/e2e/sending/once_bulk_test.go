package sending_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func TestBulkPipelinesDelayedMessages(t *testing.T) {
	t.Parallel()
	for _, ttl := range []bool{true, false} {
		t.Run(fmt.Sprint("allow_msg_ttl ", ttl), func(t *testing.T) {
			t.Parallel()
			w := e2e.NewGrantingWorld(t, "_orders.>", slices.Concat(e2e.BindGrants, []string{"DLQ", "ext._sch.>"})...)
			w.Needs(12)
			platformSchedules(w, func(s *natsjs.StreamConfig) { s.AllowMsgTTL = ttl })
			m, got := w.ServiceFor(boundScheduling+e2e.AsService, e2e.OrderCreated)
			const count, delay = 50, 700 * time.Millisecond

			// No outcome is let out before the last message has begun, so a Bulk
			// that waited for each would never end.
			lastBegun := make(chan struct{})
			m.Use(jetstream.Middleware{Send: func(next jetstream.SendFunc) jetstream.SendFunc {
				return func(ctx context.Context, out *jetstream.Outgoing) (jetstream.Receipt, error) {
					if out.Header.Get("x-last") != "" {
						close(lastBegun)
					}
					receipt, err := next(ctx, out)
					select {
					case <-lastBegun:
						return receipt, err
					case <-ctx.Done():
						return receipt, ctx.Err()
					}
				}
			}})
			w.Start(m)

			var b jetstream.Bulk
			var want []e2e.Order
			e2e.OrderCreated.Add(&b, e2e.Order{ID: -1}, jetstream.After(time.Hour), jetstream.WithKey("replaced"))
			for id := range count {
				e2e.OrderCreated.Add(&b, e2e.Order{ID: id}, jetstream.After(delay))
				want = append(want, e2e.Order{ID: id})
			}
			e2e.OrderCreated.Add(&b, e2e.Order{ID: count}, jetstream.After(delay), jetstream.WithKey("replaced"), jetstream.WithHeader("x-last", "yes"))
			ctx, cancel := context.WithTimeout(t.Context(), e2e.Patience)
			defer cancel()
			began := time.Now()
			outcomes, err := b.Publish(ctx, m.Target("orders"))
			require.NoError(t, err)

			for _, msg := range got.Await(t, count+1) {
				assert.False(t, msg.StoredAt.Before(began.Add(delay)), "it came early")
				assert.Equal(t, outcomes[msg.Data.ID+1].ID, msg.ID())
			}
			assert.ElementsMatch(t, append(want, e2e.Order{ID: count}), got.Data())
			assert.Empty(t, holdersIn(w, "ORDERS", "ext._sch.>"))
		})
	}
}

func TestBulkRefusesOnlyTheDelayedMessagesThatAStreamWouldLose(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	platformSchedules(w, func(s *natsjs.StreamConfig) { s.MaxAge = time.Hour })
	m := w.Module("{name: gateway, targets: {orders: {events: {subject_prefix: ext}}}}")
	w.Start(m)
	var b jetstream.Bulk
	e2e.OrderCreated.Add(&b, e2e.Order{ID: 1}, jetstream.After(2*time.Hour))
	e2e.OrderCreated.Add(&b, e2e.Order{ID: 2}, jetstream.After(time.Minute))
	e2e.OrderCreated.Add(&b, e2e.Order{ID: 3})
	outcomes, err := b.Publish(t.Context(), m.Target("orders"))
	require.ErrorIs(t, err, jetstream.ErrCannotSchedule)
	assert.ErrorContains(t, err, "1 of 3")
	assert.Equal(t, []uint64{0, 1, 2}, []uint64{outcomes[0].Sequence, outcomes[1].Sequence, outcomes[2].Sequence})
}
