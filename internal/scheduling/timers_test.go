package scheduling

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/link"
)

func TestStreamWithoutTTLsIsRememberedOnlyBriefly(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(link.API{}, "", nil)
		s.streams["with"] = &knownStream{config: &natsjs.StreamConfig{AllowMsgTTL: true}, readAt: time.Now()}
		s.streams["without"] = &knownStream{config: &natsjs.StreamConfig{}, readAt: time.Now()}
		assert.NotNil(t, s.recall("without"))
		time.Sleep(briefLifetime)
		assert.Nil(t, s.recall("without"))
		assert.NotNil(t, s.recall("with"))
		time.Sleep(configLifetime - briefLifetime)
		assert.Nil(t, s.recall("with"))
	})
}

func TestSchedulerRepeatsAWarningOnceAMinute(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var logged strings.Builder
		s := NewScheduler(link.API{}, "", slog.New(slog.NewTextHandler(&logged, nil)))
		for range 150 {
			s.warnRarely(later("a", time.Hour), "beware")
			time.Sleep(time.Second)
		}
		assert.Equal(t, 3, strings.Count(logged.String(), "beware"))
	})
}

func TestReadOutlastsAnUnansweredTryButNotItsTimeout(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		silentTries := 2
		request := func(ctx context.Context) (string, error) {
			silentTries--
			if silentTries < 0 {
				return "answer", nil
			}
			<-ctx.Done()
			return "", ctx.Err()
		}
		answer, err := read(t.Context(), request)
		require.NoError(t, err)
		assert.Equal(t, "answer", answer)

		silentTries = 1000
		began := time.Now()
		_, err = read(t.Context(), request)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, link.PublishTimeout, time.Since(began))
	})
}

func TestOnlyAGapBetweenRoundsRaisesDoubt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var r Reconciler
		abandonsAfter := func(gap time.Duration) bool {
			time.Sleep(gap)
			r.noteRound()
			return r.isAbandoned("unclaimed", nil)
		}
		assert.True(t, abandonsAfter(0))
		assert.True(t, abandonsAfter(2*ReconcileInterval), "one round may fail")
		assert.False(t, abandonsAfter(claimLifetime))
		for range claimLifetime / ReconcileInterval {
			assert.False(t, abandonsAfter(ReconcileInterval))
		}
		assert.True(t, abandonsAfter(ReconcileInterval))
	})
}
