package engine

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/engine/gate"
)

func TestGatesShowInTheConditionButAFaultComesFirst(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var valve, breaker gate.Gate
		var told []Condition
		s := &status{gates: gate.Set{&valve, &breaker}, log: slog.New(slog.DiscardHandler), behind: true}
		s.onChange.Add(func(h SubscriptionHealth) { told = append(told, h.Condition) })
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go s.followGates(ctx)

		for _, step := range []func(){
			func() { breaker.Explain(errors.New("an outage")) },
			s.caughtUp,
			func() { valve.Shut(gate.ErrPaused) },
			func() { s.setFault(errBroken) },
			valve.Open,
			s.recovered,
			breaker.Open,
		} {
			step()
			synctest.Wait()
		}
		assert.Equal(t, []Condition{CatchingUp, Probing, Paused, Recovering, Probing, Consuming}, told)
	})
}

func TestOnlyGatesLeaveAReplicaReady(t *testing.T) {
	t.Parallel()
	for condition, ready := range map[Condition]bool{
		Consuming: true, Paused: true, Probing: true, Recovering: false, Waiting: false, CatchingUp: false,
	} {
		assert.Equal(t, ready, condition.isReady(), condition)
	}
}
