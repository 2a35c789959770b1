package dlq

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
)

func TestARunIsForgottenOnlyAfterItsProposalHasExpired(t *testing.T) {
	t.Parallel()
	now := time.Unix(1700000000, 0)
	old, recent := &state{Covers: now.Add(-runAge - time.Minute)}, &state{Covers: now.Add(-2 * proposalAge)}
	x := newIndex(nil, "CASES", "AUDIT")
	x.streams = map[string]*natsjs.StreamInfo{"CASES": {TimeStamp: now}}
	x.tails["CASES"] = &tail{runs: map[string]*state{"CASES.run.old": old, "CASES.run.recent": recent}}
	assert.Equal(t, []*state{old}, x.oldRuns())

	work := &job{selection: selection{streams: x.streams}}
	assert.ErrorIs(t, proposal{Selected: 1, Made: recent.Covers}.check(work), ErrOutdated)
	assert.NoError(t, proposal{Selected: 1, Made: now.Add(-time.Hour)}.check(work))
}

func TestARunWhoseDeskHasGoneSilentIsInterrupted(t *testing.T) {
	t.Parallel()
	run := Run{State: RunActive}
	run.judgeSilence(10 * runBeat)
	assert.Equal(t, RunActive, run.State)
	run.judgeSilence(time.Minute)
	assert.Equal(t, RunInterrupted, run.State)
}
