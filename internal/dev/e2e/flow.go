package e2e

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// OrderFlow publishes orders 1, 2, 3 and so on in the background.
type OrderFlow struct {
	t        *testing.T
	sent     atomic.Int64
	stopping atomic.Bool
	Done     chan error
}

// StartOrderFlow publishes until [OrderFlow.Finish] is called.
func (w *World) StartOrderFlow() *OrderFlow {
	w.T.Helper()
	m := w.Module("name: shop")
	w.Start(m)
	f := &OrderFlow{t: w.T, Done: make(chan error, 1)}
	go func() {
		pace := time.NewTicker(2 * time.Millisecond)
		defer pace.Stop()
		var err error
		for ; err == nil && !f.stopping.Load(); <-pace.C {
			ctx, cancel := context.WithTimeout(w.T.Context(), Patience)
			_, err = OrderCreated.Publish(ctx, m.Target("orders"), Order{int(f.sent.Load()) + 1})
			if err == nil {
				f.sent.Add(1)
			}
			cancel()
		}
		f.Done <- err
	}()
	return f
}

// Advance returns once n more orders are stored.
func (f *OrderFlow) Advance(n int64) {
	f.t.Helper()
	goal := f.sent.Load() + n
	Eventually(f.t, "more orders are published", func() bool {
		if len(f.Done) > 0 {
			require.NoError(f.t, <-f.Done)
		}
		return f.sent.Load() >= goal
	})
}

// Finish returns how many orders were stored.
func (f *OrderFlow) Finish() int {
	f.t.Helper()
	f.stopping.Store(true)
	require.NoError(f.t, Receive(f.t, f.Done))
	return int(f.sent.Load())
}
