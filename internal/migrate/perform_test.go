package migrate

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPersistNamesItsObstacleWheneverTheContextEnds(t *testing.T) {
	t.Parallel()
	for name, tryTakes := range map[string]time.Duration{"during a try": 4 * time.Second, "between tries": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
				defer cancel()
				err := persist(ctx, func(ctx context.Context) error {
					select {
					case <-time.After(tryTakes):
						return errUnsettled
					case <-ctx.Done():
						return ctx.Err()
					}
				})
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.ErrorIs(t, err, errUnsettled)
			})
		})
	}
}

func TestPersistPassesOnAnOutcomeThatComesAsTheContextEnds(t *testing.T) {
	t.Parallel()
	for _, outcome := range []error{nil, errors.New("refused")} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			tries := 0
			err := persist(ctx, func(context.Context) error {
				tries++
				if tries == 1 {
					return errUnsettled
				}
				cancel()
				return outcome
			})
			assert.Equal(t, outcome, err)
		})
	}
}
