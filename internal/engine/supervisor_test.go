package engine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errBroken = errors.New("broken")

// flakySource fails when it is told to, and cannot be rebound before mendedAt.
type flakySource struct {
	faults   chan error
	mendedAt time.Time
	rebinds  []time.Time
}

func (s *flakySource) Watch(ctx context.Context) error {
	select {
	case fault := <-s.faults:
		return fault
	case <-ctx.Done():
		return nil
	}
}

func (s *flakySource) Rebind(context.Context) error {
	s.rebinds = append(s.rebinds, time.Now())
	if time.Now().Before(s.mendedAt) {
		return errBroken
	}
	return nil
}

func connected(context.Context) error { return nil }

func TestSupervisorTriesForEverAndAtLeastOnceASecond(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		source := &flakySource{faults: make(chan error, 1), mendedAt: time.Now().Add(time.Hour)}
		source.faults <- errBroken
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
		defer cancel()
		reports := 0
		supervise(ctx, source, func(error) { reports++ }, connected)

		assert.Len(t, source.rebinds, reports)
		assert.Less(t, reports, 2*3600+10, "the delay must grow")
		assert.WithinRange(t, source.rebinds[reports-1], source.mendedAt, source.mendedAt.Add(time.Second))
	})
}

func TestSupervisorIsQuickAgainOnlyAfterASteadySpell(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		source := &flakySource{faults: make(chan error, 1), mendedAt: began.Add(10 * time.Second)}
		for _, at := range []time.Duration{0, 11500 * time.Millisecond, time.Minute} {
			time.AfterFunc(at, func() { source.faults <- errBroken })
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		supervise(ctx, source, func(error) {}, connected)

		last := len(source.rebinds) - 1
		require.Greater(t, last, 2)
		assert.GreaterOrEqual(t, source.rebinds[last-1].Sub(began), 12*time.Second)
		assert.LessOrEqual(t, source.rebinds[last].Sub(began), time.Minute+shortestRebindDelay)
	})
}
