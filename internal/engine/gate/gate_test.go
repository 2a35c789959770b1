package gate

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNarrowestRateGoverns(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var slow, fast Gate
		slow.Limit(10)
		fast.Limit(1000)
		began := time.Now()
		for range 21 {
			require.True(t, Set{&fast, &slow}.Await(t.Context()))
		}
		assert.InDelta(t, 2, time.Since(began).Seconds(), 0.01)
	})
}

func TestRateThatIsNotANumberAboveZeroIsNoLimit(t *testing.T) {
	t.Parallel()
	for _, perSecond := range []float64{0, -1, math.NaN(), math.Inf(1)} {
		var g Gate
		g.Limit(1)
		g.Limit(perSecond)
		assert.Equal(t, math.MaxInt, Set{&g}.Pass(100).Messages, perSecond)
	}
}

func TestShutGateHoldsUntilItOpens(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var g Gate
		g.Shut(ErrPaused)
		patience, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		assert.False(t, Set{&g}.Await(patience))

		began := time.Now()
		time.AfterFunc(time.Minute, g.Open)
		assert.True(t, Set{&g}.Await(t.Context()))
		assert.Equal(t, time.Minute, time.Since(began))
	})
}

func TestExplainedGateHasAReasonAndLetsThrough(t *testing.T) {
	t.Parallel()
	var valve, breaker Gate
	gates, outage := Set{&valve, &breaker}, errors.New("outage")
	breaker.Explain(outage)
	assert.Equal(t, outage, gates.Reason())
	assert.Positive(t, gates.Pass(0).Messages)

	valve.Shut(ErrPaused)
	assert.Equal(t, ErrPaused, gates.Reason())
}
