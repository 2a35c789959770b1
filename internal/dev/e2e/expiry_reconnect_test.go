package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
)

func TestWhatExpiredWhileTheConnectionWasCutIsReported(t *testing.T) {
	t.Parallel()
	const yaml = "events: {stream: {max_msgs: 2, discard: old}}"
	w := newWorld(t)
	link := w.newSeverableLink()
	var seen recorder[order]
	m := w.serveOrders(yaml, seen.handle, link.use)
	link.Stop()
	awaitReadiness(t, m, false)
	eventually(t, "no pull waits", func() bool { return w.consumer(eventStream, eventConsumer).NumWaiting == 0 })
	w.enqueueOrders(1, 2, 3, 4, 5)
	require.NoError(t, link.Start())
	seen.await(t, 2)
	assert.Equal(t, []string{"1-3"}, w.losses(w.desk(dlq.Config{})))
}
