package status

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/vitals"
)

func TestVerdicts(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		oldest                   time.Duration
		stalled, paused, lagGrew bool
		want                     State
	}{
		"idle, with nothing to do":        {want: OK},
		"nobody takes an old message":     {oldest: time.Hour, stalled: true, lagGrew: true, want: Stalled},
		"an old backlog shrinks":          {oldest: time.Hour, want: Behind},
		"an old backlog grows":            {oldest: time.Hour, lagGrew: true, want: FallingBehind},
		"a fresh backlog grows":           {oldest: time.Second, lagGrew: true, want: OK},
		"somebody has paused the backlog": {oldest: time.Hour, stalled: true, paused: true, want: Paused},
	} {
		found := vitals.Consumer{ConsumerInfo: &natsjs.ConsumerInfo{Paused: c.paused}, OldestWaiting: c.oldest, Stalled: c.stalled}
		assert.Equal(t, c.want, judge(found, 0, c.lagGrew), name)
	}
}
