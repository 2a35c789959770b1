package delivery_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

// kindUnderTest sends and records numbers under the pattern "n".
type kindUnderTest struct {
	// config is the kind's block, with room for more keys.
	config    string
	retention natsjs.RetentionPolicy
	durable   bool
	handle    func(*jetstream.Module, *e2e.Recorder[int])
	send      func(context.Context, jetstream.Target, int) error
}

func publishNumber(publish func(context.Context, jetstream.Target, int, ...jetstream.SendOption) (jetstream.Receipt, error)) func(context.Context, jetstream.Target, int) error {
	return func(ctx context.Context, to jetstream.Target, n int) error {
		_, err := publish(ctx, to, n)
		return err
	}
}

var kindsUnderTest = map[string]kindUnderTest{
	"event": {
		config: "events: {consumer: {durable_name: worker}, %s}", retention: natsjs.WorkQueuePolicy, durable: true,
		handle: func(m *jetstream.Module, r *e2e.Recorder[int]) { jetstream.Event[int]("n").Handle(m, r.Handle) },
		send:   publishNumber(jetstream.Event[int]("n").Publish),
	},
	"broadcast": {
		config: "broadcast: {consumer: {durable_name: worker}, %s}", durable: true,
		handle: func(m *jetstream.Module, r *e2e.Recorder[int]) { jetstream.Broadcast[int]("n").Handle(m, r.Handle) },
		send:   publishNumber(jetstream.Broadcast[int]("n").Publish),
	},
	"ordered": {
		config: "ordered: {%s}",
		handle: func(m *jetstream.Module, r *e2e.Recorder[int]) { jetstream.Ordered[int]("n").Handle(m, r.Handle) },
		send:   publishNumber(jetstream.Ordered[int]("n").Publish),
	},
	"command": {
		config: "rpc: {mode: jetstream, consumer: {durable_name: worker}, %s}", retention: natsjs.WorkQueuePolicy, durable: true,
		handle: func(m *jetstream.Module, r *e2e.Recorder[int]) {
			jetstream.Command[int, int]("n").Handle(m, func(ctx context.Context, msg *jetstream.Message[int]) (int, error) {
				return 0, r.Handle(ctx, msg)
			})
		},
		send: func(ctx context.Context, to jetstream.Target, n int) error {
			_, err := jetstream.Command[int, int]("n").Call(ctx, to, n)
			return err
		},
	},
}

func (k kindUnderTest) provide(w *e2e.World) {
	w.T.Helper()
	w.PlatformStream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"ext.>"}, Retention: k.retention})
	if k.durable {
		w.PlatformConsumer(natsjs.ConsumerConfig{FilterSubject: "ext.n"})
	}
}

func TestEveryKindHealsUnderCustomNames(t *testing.T) {
	t.Parallel()
	for name, k := range kindsUnderTest {
		for _, management := range []string{"auto", "manual"} {
			t.Run(name+" "+management, func(t *testing.T) {
				t.Parallel()
				w := e2e.NewWorld(t)
				m := w.Module(fmt.Sprintf(k.config, "subject_prefix: ext, stream: {name: ORDERS}, management: "+management))
				var got e2e.Recorder[int]
				k.handle(m, &got)
				if management == "manual" {
					require.ErrorContains(t, m.Start(t.Context()), "stream-missing")
					k.provide(w)
				}
				w.Start(m)
				require.NoError(t, k.send(t.Context(), m.Target("orders"), 1))
				first := got.Await(t, 1)[0]
				assert.Equal(t, []string{"ORDERS", "ext.n"}, []string{first.Stream, first.Subject})
				w.WaitDrained(m)

				require.NoError(t, w.JS.DeleteStream(t.Context(), "ORDERS"))
				if management == "manual" {
					e2e.Eventually(t, "the loop waits", func() bool { return m.Health().Connections[0].Loops[0].State == jetstream.LoopWaiting })
					assert.False(t, m.Health().Ready)
					k.provide(w) // which fails if the service has made its own
				}
				e2e.Eventually(t, "the stream is back and consumed", func() bool {
					s, err := w.JS.Stream(t.Context(), "ORDERS")
					return err == nil && s.CachedInfo().State.Consumers > 0 && m.Health().Ready
				})
				require.NoError(t, k.send(t.Context(), m.Target("orders"), 2))
				got.Await(t, 2)
				assert.Equal(t, []int{1, 2}, got.Data())
			})
		}
	}
}

// clientGoroutines counts those that are neither a server's nor a test's.
func clientGoroutines() int {
	stacks := make([]byte, 16<<20)
	all := strings.Split(string(stacks[:runtime.Stack(stacks, true)]), "\n\n")
	return len(slices.DeleteFunc(all, func(stack string) bool {
		return strings.Contains(stack, "nats-server") || strings.Contains(stack, "testing.tRunner")
	}))
}

// It counts the process's goroutines, and so is not parallel.
func TestRestartsWithEveryKindLeaveNothingBehind(t *testing.T) {
	for _, mode := range []string{"core", "jetstream"} {
		t.Run(mode, func(t *testing.T) {
			w := e2e.NewWorld(t)
			onOwnConn := func(cfg *jetstream.Config) { cfg.Servers, cfg.Conn = nil, w.Conn() }
			m := w.Module(e2e.RPCModeYAML(mode)+"\nordered: {consumer: {deliver_policy: new}}", onOwnConn)
			refused := w.Module(e2e.RPCModeYAML(mode)+"\nbroadcast: {management: manual, stream: {name: ABSENT}}", onOwnConn)
			var got, never e2e.Recorder[int]
			for _, k := range kindsUnderTest {
				k.handle(m, &got)
				k.handle(refused, &never)
			}
			goroutines, subscriptions := clientGoroutines(), w.Conn().NumSubscriptions()
			for round := range 25 {
				require.NoError(t, m.Start(t.Context()))
				for _, k := range kindsUnderTest {
					require.NoError(t, k.send(t.Context(), m.Target("orders"), round))
				}
				got.Await(t, (round+1)*len(kindsUnderTest))
				require.NoError(t, m.Stop(t.Context()))
				require.ErrorContains(t, refused.Start(t.Context()), "stream-missing")
			}
			e2e.Eventually(t, "goroutines and subscriptions are back at the baseline", func() bool {
				return clientGoroutines() <= goroutines && w.Conn().NumSubscriptions() == subscriptions
			})
			assert.Len(t, got.All(), 25*len(kindsUnderTest))
			assert.Empty(t, never.All())
			assert.True(t, w.Conn().IsConnected())
		})
	}
}
