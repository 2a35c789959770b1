package dlq_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
)

func TestWhatExpiredWhileTheConnectionWasCutIsReported(t *testing.T) {
	t.Parallel()
	const yaml = "events: {stream: {max_msgs: 2, discard: old}}"
	w := e2e.NewWorld(t)
	link := w.NewSeverableLink()
	var seen e2e.Recorder[e2e.Order]
	m := w.ServeOrders(yaml, seen.Handle, link.Use)
	e2e.Eventually(t, "a pull waits", func() bool { return w.Consumer(e2e.EventStream, e2e.EventConsumer).NumWaiting > 0 })
	link.Stop()
	e2e.AwaitReadiness(t, m, false)
	e2e.Eventually(t, "no pull waits", func() bool { return w.Consumer(e2e.EventStream, e2e.EventConsumer).NumWaiting == 0 })
	w.EnqueueOrders(1, 2, 3, 4, 5)
	require.NoError(t, link.Start())
	seen.Await(t, 2)
	assert.Equal(t, []string{"1-3"}, losses(w, w.Desk(dlq.Config{})))
}
