package consume

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/link"
)

func TestPullWaitsForMessagesThatItsExpiryOvertook(t *testing.T) {
	t.Parallel()
	sub := &nats.Subscription{}
	p := puller{pulls: [maxPulls]pull{{sub: &link.Subscription{}, reply: "inbox.1", messages: 8}}}
	delivery := &nats.Msg{Sub: sub, Subject: "job", Reply: "$JS.ACK.s.c.1.2.3.4.5"}
	expiry := &nats.Msg{Sub: sub, Subject: "inbox.1", Header: nats.Header{"Status": {"408"}, "Nats-Pending-Messages": {"5"}}}
	var requested []int
	for _, msg := range []*nats.Msg{delivery, expiry, delivery, delivery} {
		_, err := p.receive(msg)
		require.NoError(t, err)
		requested = append(requested, p.requested())
	}
	assert.Equal(t, []int{7, 2, 1, 0}, requested)
}
