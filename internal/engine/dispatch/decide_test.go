package dispatch

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDecide(t *testing.T) {
	t.Parallel()
	policy := Policy{Attempts: 4, Retry: []time.Duration{time.Second, time.Minute}}
	failure := errors.New("no stock")
	later := &Verdict{Outcome: Retried, Delay: time.Hour}
	for name, tc := range map[string]struct {
		err     error
		attempt int
		want    decision
	}{
		"success on the last attempt": {nil, 4, decision{outcome: Acked}},
		"first failure":               {failure, 1, decision{Retried, time.Second, true}},
		"the last delay repeats":      {failure, 3, decision{Retried, time.Minute, true}},
		"last failure":                {failure, 4, decision{DeadLettered, time.Minute, true}},
		"wrapped verdict":             {fmt.Errorf("save: %w", later), 1, decision{Retried, time.Hour, false}},
		"retry asked for at the end":  {later, 4, decision{DeadLettered, time.Hour, false}},
		"drop at the end":             {&Verdict{Outcome: Dropped}, 4, decision{outcome: Dropped}},
	} {
		assert.Equal(t, tc.want, decide(tc.err, tc.attempt, policy), name)
	}
	assert.Equal(t, decision{Retried, 0, true}, decide(failure, 1000, Policy{Attempts: -1}))
}

func TestDefaultOutageLimitIsThirtyTimesTheRetries(t *testing.T) {
	t.Parallel()
	curve := []time.Duration{2 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute}
	for attempts, want := range map[int]time.Duration{
		1: 0, 2: time.Minute, 5: 51 * time.Minute, 7: 111 * time.Minute, -1: 51 * time.Minute,
	} {
		assert.Equal(t, want, Policy{attempts, curve}.defaultOutageLimit(), "%d attempts", attempts)
	}
	assert.Zero(t, Policy{Attempts: 5}.defaultOutageLimit())
	assert.Greater(t, Policy{math.MaxInt32, curve}.defaultOutageLimit(), 100*365*24*time.Hour)
}
