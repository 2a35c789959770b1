package status

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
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

func TestGatesAreThoseThatTheServerCanTell(t *testing.T) {
	t.Parallel()
	limited := natsjs.ConsumerConfig{MaxAckPending: 2}
	for name, c := range map[string]struct {
		info natsjs.ConsumerInfo
		want []string
	}{
		"nothing waits":        {natsjs.ConsumerInfo{Config: limited, NumAckPending: 2}, nil},
		"at work":              {natsjs.ConsumerInfo{Config: limited, NumPending: 1, NumAckPending: 1, NumWaiting: 1}, nil},
		"pushed to":            {natsjs.ConsumerInfo{NumPending: 1, PushBound: true}, nil},
		"paused, though idle":  {natsjs.ConsumerInfo{Paused: true}, []string{"paused"}},
		"at its limit":         {natsjs.ConsumerInfo{Config: limited, NumPending: 1, NumAckPending: 2, NumWaiting: 1}, []string{"max-ack-pending"}},
		"nobody asks for work": {natsjs.ConsumerInfo{NumPending: 1}, []string{"not-pulling"}},
	} {
		var causes []string
		for _, gate := range gatesOf(&c.info) {
			causes = append(causes, gate.Cause)
		}
		assert.Equal(t, c.want, causes, name)
	}
}

func TestAConsumerIsNamedAfterItsSubscriptionOnlyWhereThatIsCertain(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, owner, service, subscription string }{
		{"orders__microservice_ev-consumer", "", "orders", "event"},
		{"orders__microservice_broadcast-consumer_2of4", "", "orders", "broadcast"},
		{"a_b_c", "a_b", "a_b", "c"},
		{"a_b_c_1of2", "a", "a", "b_c"},
		{"a_b_c", "", "", ""},
	} {
		service, subscription := subscriptionOf(&natsjs.ConsumerInfo{Name: c.name, Config: natsjs.ConsumerConfig{Metadata: map[string]string{wire.Owner: c.owner}}})
		assert.Equal(t, []string{c.service, c.subscription}, []string{service, subscription}, c.name)
	}
}
