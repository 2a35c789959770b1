package delivery_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/schedule"
)

func TestEveryKindWorksInOneService(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"core", "jetstream"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			w.Needs(14)
			m := w.Module("{rpc: {mode: " + mode + "}, events: {stream: {allow_msg_schedules: true}}}")
			const (
				double  jetstream.Command[int, int] = "double"
				notice  jetstream.Broadcast[string] = "notice"
				changed jetstream.Ordered[string]   = "changed"
				report  jetstream.Recurring[string] = "report"
				remind  jetstream.Event[string]     = "remind"
			)
			var got e2e.Recorder[string]
			double.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) (int, error) { return 2 * msg.Data, nil })
			notice.Handle(m, got.Handle, jetstream.WithMeta(map[string]string{"scope": "all"}))
			changed.Handle(m, got.Handle)
			remind.Handle(m, got.Handle)
			report.Handle(m, got.Handle)
			report.Declare(m, schedule.Spec{When: "@every 1s", TickTTL: time.Minute}, "tick")
			w.Start(m)
			assert.Empty(t, m.Health().Connections[0].Findings)

			ctx, self := t.Context(), m.Target("orders")
			result, err := double.Call(ctx, self, 21)
			require.NoError(t, err)
			assert.Equal(t, 42, result)
			_, err = notice.Publish(ctx, self, "broadcast")
			require.NoError(t, err)
			_, err = changed.Publish(ctx, self, "ordered")
			require.NoError(t, err)
			_, err = remind.Publish(ctx, self, "later", jetstream.After(100*time.Millisecond))
			require.NoError(t, err)

			e2e.Eventually(t, "each kind has arrived", func() bool {
				kinds := map[string]bool{}
				for _, data := range got.Data() {
					kinds[data] = true
				}
				return len(kinds) == 4
			})
			assert.EqualValues(t, 1, w.Stream("KV_handler_registry").State.Msgs)
			assert.True(t, m.Health().Ready)
		})
	}
}
