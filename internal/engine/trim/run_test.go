package trim

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/wire"
)

func TestARestEndsBeforeTheLogCanFill(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		holding := func(messages uint64) *natsjs.StreamInfo {
			return &natsjs.StreamInfo{
				Config: natsjs.StreamConfig{MaxMsgs: 1_000_000, Metadata: map[string]string{wire.Keep: "1h"}},
				State:  natsjs.StreamState{Msgs: messages, Bytes: messages, LastSeq: messages}, TimeStamp: time.Now(),
			}
		}
		conn := new(nats.Conn)
		rested := func(earlier, stream *natsjs.StreamInfo) time.Duration {
			began := time.Now()
			rest(t.Context(), conn, earlier, stream)
			return time.Since(began)
		}
		assert.Greater(t, rested(nil, holding(1)), longestRest/2, "a quiet log is left alone")

		earlier := holding(1)
		time.Sleep(time.Second)
		assert.Less(t, rested(earlier, holding(500_000)), time.Second/2, "it will be full in a second")

		time.AfterFunc(time.Second, func() { atomic.AddUint64(&conn.InMsgs, 300_000) })
		assert.InDelta(t, 1, rested(nil, holding(1)).Seconds(), 0.2, "a burst arrives after a second")
	})
}
