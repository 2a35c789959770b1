package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

// AwaitReadiness returns the health of m once its readiness is as given.
func AwaitReadiness(t *testing.T, m *jetstream.Module, ready bool) (h jetstream.Health) {
	t.Helper()
	Eventually(t, fmt.Sprint("readiness is ", ready), func() bool {
		h = m.Health()
		return h.Ready == ready
	})
	return h
}

// HoldsFor fails the test if condition is ever false within d.
func HoldsFor(t *testing.T, d time.Duration, what string, condition func() bool) {
	t.Helper()
	began := time.Now()
	Eventually(t, what, func() bool {
		require.True(t, condition(), "it must stay true that "+what)
		return time.Since(began) > d
	})
}

// Patience is generous, since it is spent only by a test that fails.
const Patience = 30 * time.Second

// Eventually polls on the test's goroutine, so condition may use require.
func Eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(Patience); !condition(); <-poll.C {
		require.True(t, time.Now().Before(deadline), "timed out waiting until "+what)
	}
}

// Receive returns the next value from c.
func Receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(Patience):
		require.Fail(t, "timed out waiting to receive")
	}
	return value
}

// AwaitBlockedLetters returns the health of the connection once n dead letters wait to be stored.
func AwaitBlockedLetters(t *testing.T, m *jetstream.Module, n int) (h jetstream.ConnectionHealth) {
	t.Helper()
	Eventually(t, fmt.Sprint(n, " dead letters are blocked"), func() bool {
		h = m.Health().Connections[0]
		return h.BlockedDeadLetters == n
	})
	assert.True(t, h.Ready && h.Degraded)
	return h
}

// AwaitLoopState returns the health of m once its first loop is in that state.
func AwaitLoopState(t *testing.T, m *jetstream.Module, state jetstream.LoopState) (h jetstream.Health) {
	t.Helper()
	Eventually(t, "the loop is "+string(state), func() bool {
		h = m.Health()
		return h.Connections[0].Loops[0].State == state
	})
	return h
}
