package jetstream_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

// This is an outbox in memory, made of Divert, Attach and Forward.
func TestATaskForwardsDivertedMessagesWhileTheModuleStops(t *testing.T) {
	t.Parallel()
	const noted jetstream.Topic[int] = "notes.noted"
	server := jetstreamtest.NewServer(t)
	m, err := jetstream.NewModule(server.Config("notes"))
	require.NoError(t, err)
	m.Publishes(noted)
	var kept []jetstream.Prepared
	var steps []string
	errLeft := errors.New("some are left")
	require.NoError(t, m.Attach(jetstream.Task{
		Name: "keeper",
		Run: func(ctx context.Context) {
			<-ctx.Done()
			steps = append(steps, "run")
		},
		Flush: func(ctx context.Context) error {
			steps = append(steps, "flush")
			sent, err := m.Forward(ctx, kept)
			assert.NoError(t, err)
			assert.Equal(t, 1, sent)
			return errLeft
		},
		Health: func() jetstream.TaskHealth { return jetstream.TaskHealth{Backlog: 1, Warning: "it waits"} },
	}))

	to := m.Divert(m.Self(), func(_ context.Context, messages []jetstream.Prepared) error {
		kept = append(kept, messages...)
		return nil
	})
	_, err = noted.Publish(t.Context(), to.Via("default"), 7)
	require.NoError(t, err)
	_, err = m.Forward(t.Context(), kept)
	assert.ErrorIs(t, err, jetstream.ErrNotRunning)

	for range 2 {
		require.NoError(t, m.Start(t.Context()))
		h := m.Health()
		assert.True(t, h.Ready && h.Degraded)
		assert.Equal(t, []jetstream.TaskHealth{{Name: "keeper", Backlog: 1, Warning: "it waits"}}, h.Tasks)
		assert.ErrorIs(t, m.Stop(t.Context()), errLeft)
	}
	assert.Equal(t, []string{"run", "flush", "run", "flush"}, steps)
}

func TestStopDoesNotWaitPastItsDeadlineForATask(t *testing.T) {
	t.Parallel()
	m, err := jetstream.NewModule(jetstreamtest.NewServer(t).Config("notes"))
	require.NoError(t, err)
	assert.ErrorIs(t, m.Attach(jetstream.Task{Name: "idle"}), jetstream.ErrInvalidConfig)
	require.NoError(t, m.Attach(jetstream.Task{Name: "stuck", Run: func(context.Context) { <-t.Context().Done() }}))
	require.NoError(t, m.Start(t.Context()))

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, m.Stop(ctx), context.DeadlineExceeded)
}
