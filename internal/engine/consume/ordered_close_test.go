package consume

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestClosingAReaderWaitsForWorkThatItsLastMessageLeftRunning(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		running, stop := context.WithCancel(t.Context())
		defer stop()
		var ended atomic.Bool
		reader := &Ordered{CaughtUp: func() {}, Handle: func(d *Delivery) Settlement {
			stop()
			go func() {
				time.Sleep(time.Millisecond)
				ended.Store(true)
				d.Settle(Ack)
			}()
			return Later
		}}
		reader.take(running, &Delivery{})
		require.False(t, ended.Load())

		require.NoError(t, reader.Close(t.Context()))
		assert.True(t, ended.Load())
	})
}
