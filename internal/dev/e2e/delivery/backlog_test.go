package delivery_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

// BenchmarkBacklogHeap reports the most heap that a service uses, garbage
// included, while it drains a backlog from a server in another process.
//
//	go test ./internal/dev/e2e/delivery -run '^$' -bench BacklogHeap -benchtime 1x
func BenchmarkBacklogHeap(b *testing.B) {
	for _, backlog := range []int64{100_000, 1_000_000} {
		b.Run(fmt.Sprint(backlog), func(b *testing.B) {
			server := jetstreamtest.Connect(b, e2e.StartChild(b, "server", b.TempDir()).NextLine())
			cfg := server.Config("orders")
			cfg.Logger = slog.New(slog.DiscardHandler)
			m, err := jetstream.NewModule(cfg)
			require.NoError(b, err)
			var handled atomic.Int64
			e2e.OrderCreated.Handle(m, func(context.Context, *jetstream.Message[e2e.Order]) error {
				handled.Add(1)
				return nil
			})
			require.NoError(b, m.Start(b.Context()))
			require.NoError(b, m.Stop(b.Context()))

			var peak uint64
			for b.Loop() {
				b.StopTimer()
				fillBacklog(b, server, backlog)
				handled.Store(0)
				runtime.GC()
				b.StartTimer()
				require.NoError(b, m.Start(b.Context()))
				peak = max(peak, peakHeapUntil(func() bool { return handled.Load() >= backlog }))
				require.NoError(b, m.Stop(b.Context()))
			}
			b.ReportMetric(float64(peak)/(1<<20), "peak-heap-MiB")
		})
	}
}

func fillBacklog(b *testing.B, server *jetstreamtest.Server, n int64) {
	b.Helper()
	body := fmt.Appendf(nil, `{"id":1,"note":"%0110d"}`, 0)
	for i := range n {
		if (i+1)%1000 != 0 {
			require.NoError(b, server.Conn().Publish(e2e.CreatedSubject, body))
			continue
		}
		// Waiting for an ack now and then keeps the server from dropping any.
		ack, err := server.Conn().Request(e2e.CreatedSubject, body, e2e.Patience)
		require.NoError(b, err)
		require.NotContains(b, string(ack.Data), "error")
	}
}

func peakHeapUntil(done func() bool) (peak uint64) {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	poll := time.NewTicker(time.Millisecond)
	defer poll.Stop()
	for ; !done(); <-poll.C {
		metrics.Read(sample)
		peak = max(peak, sample[0].Value.Uint64())
	}
	return peak
}
