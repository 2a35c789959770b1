package rpc

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAQueueCutsTheWaitForACapturedCommandShort(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		slowReply := &nats.Msg{Data: []byte("42")}
		await := func(isQueue bool) (*nats.Msg, error) {
			waiting := &call{answers: make(chan answer, 2)}
			time.AfterFunc(2*mismatchGrace, func() { waiting.notify(answer{msg: slowReply}) })
			return waiting.afterCapture(t.Context(), "S", isQueue)
		}
		reply, err := await(false)
		require.NoError(t, err)
		assert.Same(t, slowReply, reply)

		began := time.Now()
		_, err = await(true)
		require.ErrorIs(t, err, ErrNoResponder)
		assert.Equal(t, mismatchGrace, time.Since(began))
	})
}

func TestHoldWaitsForTheCallsUnderWayOrItsDeadline(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		underWay := &call{token: "1"}
		c := &Caller{pending: map[string]*call{"1": underWay}}
		time.AfterFunc(3*time.Second, func() { c.end(underWay) })
		began := time.Now()
		for _, returnsAfter := range []time.Duration{2 * time.Second, 3 * time.Second} {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			release := c.Hold(ctx)
			assert.WithinDuration(t, began.Add(returnsAfter), time.Now(), time.Millisecond)
			release()
			cancel()
		}
	})
}
