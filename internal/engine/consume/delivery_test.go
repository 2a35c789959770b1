package consume

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseDeliveryReadsBothForms(t *testing.T) {
	t.Parallel()
	for _, reply := range []string{
		"$JS.ACK.stream.consumer.2.30.40.1700000000000000005.6",
		"$JS.ACK.7.8.2.30.40.1700000000000000005.6",
		"$JS.ACK._.HASH.stream.consumer.2.30.40.1700000000000000005.6",
		"$JS.ACK.hub.HASH.7.8.2.30.40.1700000000000000005.6.future",
	} {
		msg := &nats.Msg{Reply: reply}
		d, ok := parseDelivery(msg)
		require.True(t, ok, reply)
		assert.Equal(t, &Delivery{Msg: msg, Attempt: 2, Sequence: 30, consumerSequence: 40, StoredAt: time.Unix(1700000000, 5), backlog: 6}, d, reply)
	}
}

func TestParseDeliveryRefusesOtherReplies(t *testing.T) {
	t.Parallel()
	for _, reply := range []string{
		"", "_INBOX.a.b.1.2.3.4.5", "$JS.ACK.", "$JS.ACK.s.c.1.2.3.4", "$JS.ACK.s.c.1.2.3.4.5.6",
		"$JS.ACK.s.c.1.x.3.4.5", "$JS.ACK.s.c.-1.2.3.4.5", "$JS.ACK.s.c.1..3.4.5", "$JS.ACK.s.c.1.2.3.9223372036854775808.5",
	} {
		_, ok := parseDelivery(&nats.Msg{Reply: reply})
		assert.False(t, ok, reply)
	}
}

func FuzzParseDeliveryRoundTrip(f *testing.F) {
	f.Add("orders", int32(1), int64(1), int64(0))
	f.Add("12", int32(math.MaxInt32), int64(math.MaxInt64), int64(math.MaxInt64))
	f.Fuzz(func(t *testing.T, name string, attempt int32, sequence, stored int64) {
		if strings.Contains(name, ".") || attempt < 1 || sequence < 0 || stored < 0 {
			t.Skip("the server sends no such subject")
		}
		for _, names := range []int{2, 4} {
			reply := fmt.Sprintf("$JS.ACK.%s%d.%d.9.%d.0", strings.Repeat(name+".", names), attempt, sequence, stored)
			d, ok := parseDelivery(&nats.Msg{Reply: reply})
			require.True(t, ok, reply)
			assert.EqualValues(t, attempt, d.Attempt)
			assert.EqualValues(t, sequence, d.Sequence)
			assert.Equal(t, stored, d.StoredAt.UnixNano())
		}
	})
}

func FuzzParseDeliveryTakesAnyReply(f *testing.F) {
	f.Add("$JS.ACK.s.c.0.2.3.4.5")
	f.Add("$JS.ACK.........")
	f.Fuzz(func(t *testing.T, reply string) {
		if d, ok := parseDelivery(&nats.Msg{Reply: reply}); ok {
			assert.Positive(t, d.Attempt, "it indexes the retry curve")
			assert.True(t, strings.HasPrefix(reply, "$JS.ACK."))
		}
	})
}

func TestNakAllowsForTheServersBackOff(t *testing.T) {
	t.Parallel()
	config := natsjs.ConsumerConfig{BackOff: []time.Duration{time.Second, 3 * time.Second}}
	for _, tc := range []struct {
		attempt int
		delay   time.Duration
		want    Settlement
	}{
		{1, 0, "-NAK"},
		{1, 5 * time.Second, `-NAK {"delay":5000000000}`},
		{2, 5 * time.Second, `-NAK {"delay":3000000000}`},
		{9, 5 * time.Second, `-NAK {"delay":3000000000}`},
		{2, time.Second, `-NAK {"delay":1000000}`},
	} {
		d := Delivery{Attempt: tc.attempt, Binding: &Binding{Consumer: &natsjs.ConsumerInfo{Config: config}}}
		assert.Equal(t, tc.want, d.Nak(tc.delay))
	}
}
