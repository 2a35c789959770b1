package main

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestReplayCountsAsksAndIsAudited(t *testing.T) {
	t.Parallel()
	const placed jetstream.Topic[int] = "orders.placed"
	s := jetstreamtest.NewServer(t)
	m, err := jetstream.NewModule(s.Config("search"))
	require.NoError(t, err)
	var handled atomic.Int64
	m.Publishes(placed)
	placed.Subscribe(m, "index", func(context.Context, *jetstream.Message[int]) error {
		handled.Add(1)
		return nil
	})
	s.Start(m)
	for id := range 3 {
		_, err = placed.Publish(t.Context(), m.Self(), id)
		require.NoError(t, err)
	}
	require.NoError(t, m.WaitCaughtUp(t.Context(), "index"))

	server := "--server=" + s.URL()
	replay := []string{"replay", "search", "index", server, "--actor=on-call"}
	assert.Contains(t, expect(t, exitFailed, replay...).stderr, "--since or --sequence")
	assert.Contains(t, expect(t, exitSound, append(replay, "--sequence=3", "--dry-run")...).stdout, "would replay 1 message of stream orders")
	assert.Contains(t, expect(t, exitSound, append(replay, "--sequence=4")...).stdout, "nothing to replay")
	assert.Contains(t, expect(t, exitFailed, append(replay, "--since=1h")...).stderr, "replay 3 messages of stream orders to search_index, from sequence 1? [y/N]")
	require.NoError(t, m.WaitCaughtUp(t.Context(), "index"))
	require.EqualValues(t, 3, handled.Load())

	assert.Contains(t, piped(t, "y\n", append(replay, "--since=1h")...).stdout, "replaying 3 messages")
	require.NoError(t, m.WaitCaughtUp(t.Context(), "index"))
	assert.EqualValues(t, 6, handled.Load())
	assert.Regexp(t, `on-call +replay .*done`, expect(t, exitSound, "dlq", "audit", server).stdout)
}
