package status

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
)

func TestVerdicts(t *testing.T) {
	t.Parallel()
	now := time.Now()
	busy := natsjs.SequenceInfo{Last: new(now.Add(-time.Second))}
	for name, c := range map[string]struct {
		info    natsjs.ConsumerInfo
		oldest  time.Duration
		lagGrew bool
		want    State
	}{
		"idle, with nothing to do":        {want: OK},
		"a message came after a lull":     {info: natsjs.ConsumerInfo{NumPending: 1}, oldest: time.Second, want: OK},
		"nobody takes an old message":     {info: natsjs.ConsumerInfo{NumPending: 1}, oldest: time.Hour, want: Stalled},
		"the same, with its age unknown":  {info: natsjs.ConsumerInfo{NumPending: 1}, want: Stalled},
		"a retry waits out its delay":     {info: natsjs.ConsumerInfo{NumAckPending: 1, NumWaiting: 1}, want: OK},
		"nobody listens for a retry":      {info: natsjs.ConsumerInfo{NumAckPending: 1}, want: Stalled},
		"an old backlog shrinks":          {info: natsjs.ConsumerInfo{NumPending: 9, Delivered: busy}, oldest: time.Hour, want: Behind},
		"an old backlog grows":            {info: natsjs.ConsumerInfo{NumPending: 9, AckFloor: busy}, oldest: time.Hour, lagGrew: true, want: FallingBehind},
		"a fresh backlog grows":           {info: natsjs.ConsumerInfo{NumPending: 9, Delivered: busy}, oldest: time.Second, lagGrew: true, want: OK},
		"somebody has paused the backlog": {info: natsjs.ConsumerInfo{NumPending: 9, Paused: true}, oldest: time.Hour, want: Paused},
	} {
		c.info.TimeStamp, c.info.Created = now, now.Add(-24*time.Hour)
		assert.Equal(t, c.want, judge(&c.info, c.oldest, 0, c.lagGrew), name)
	}
}
