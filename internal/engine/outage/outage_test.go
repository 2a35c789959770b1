package outage

import (
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// bench is a guard with one breaker, and a record of what they did.
type bench struct {
	*Guard
	breaker *Breaker

	mu         sync.Mutex
	rate       float64
	reported   error
	probed     []uint64
	released   []uint64
	handedBack []uint64
}

type message struct {
	bench    *bench
	sequence uint64
}

func (message) Released() bool { return false }

func (m message) Rerun(counts bool) {
	m.bench.mu.Lock()
	defer m.bench.mu.Unlock()
	if counts {
		m.bench.released = append(m.bench.released, m.sequence)
	} else {
		m.bench.probed = append(m.bench.probed, m.sequence)
	}
}

func (m message) HandBack() { m.bench.handedBack = append(m.bench.handedBack, m.sequence) }

func inBubble(t *testing.T, test func(*testing.T, *bench)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := &bench{}
		b.Guard = &Guard{
			Threshold: 3, Log: slog.New(slog.DiscardHandler),
			Throttle: func(perSecond float64) { b.rate = perSecond },
			Report:   func(err error) { b.reported = err },
		}
		b.breaker = b.NewBreaker("order.created")
		defer b.Close()
		test(t, b)
	})
}

func (b *bench) failure(sequence uint64, attempt int) Failure {
	return Failure{Message: message{b, sequence}, Sequence: sequence, Attempt: attempt, Reason: "no database", Limit: time.Minute}
}

// fail fails each message, and returns those that the breaker holds.
func (b *bench) fail(attempt int, sequences ...uint64) (held []uint64) {
	for _, sequence := range sequences {
		if b.breaker.Hold(b.failure(sequence, attempt)) {
			held = append(held, sequence)
		}
	}
	return held
}

// pass lets time go by. Taking the guard's lock orders the test before and after its timers.
func (b *bench) pass(d time.Duration) {
	b.Guard.mu.Lock()
	done := time.After(d)
	b.Guard.mu.Unlock()
	<-done
	synctest.Wait()
}

func TestOnlyDifferentMessagesInARowOpenTheBreaker(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		assert.Empty(t, b.fail(1, 1, 1, 1, 2, 2))
		b.breaker.Succeeded(3)
		assert.Empty(t, b.fail(1, 4, 5))
		assert.NoError(t, b.reported)

		assert.Equal(t, []uint64{6, 7}, b.fail(1, 6, 7))
		require.ErrorIs(t, b.reported, ErrSuspected)
		assert.ErrorContains(t, b.reported, "order.created, the last with: no database")
		assert.Positive(t, b.rate)
	})
}

func TestRetriesThatALaterMessageOvertookAreNoEvidence(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		b.breaker.Succeeded(100)
		assert.Empty(t, b.fail(2, 1, 2, 3, 4, 5))
		assert.Equal(t, []uint64{103}, b.fail(2, 101, 102, 103))
		assert.Equal(t, []uint64{1}, b.fail(3, 1), "once it is open, it holds those too")
	})
}

func TestOneFailureOpensTheBreakerIfItsHandlerIsCertain(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		b.breaker.Succeeded(100)
		f := b.failure(1, 5)
		f.Certain = true
		assert.True(t, b.breaker.Hold(f))
		assert.ErrorContains(t, b.reported, "the handler for order.created reports: no database")
	})
}

func TestHeldMessagesTakeTurnsAsProbes(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		b.fail(1, 1, 2, 3, 4)
		b.pass(firstProbePause)
		b.fail(1, 3)
		b.pass(2 * firstProbePause)
		b.pass(4 * firstProbePause)
		assert.Equal(t, []uint64{3, 4, 3}, b.probed)
		assert.Empty(t, b.released)
	})
}

func TestFreshMessagesSlowDownAsMoreAreHeld(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		b.fail(1, 1, 2, 3)
		assert.InDelta(t, 100, b.rate, 0.01)
		for sequence := range uint64(999) {
			b.fail(1, 4+sequence)
		}
		assert.InDelta(t, 4, b.rate, 0.01)
	})
}

func TestOneSuccessEndsTheOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		b.fail(1, 1, 2, 3, 4)
		b.breaker.Succeeded(5)
		assert.Equal(t, []uint64{3, 4}, b.released)
		assert.NoError(t, b.reported)
		assert.Zero(t, b.rate)

		b.fail(1, 6, 7, 8)
		own := b.failure(3, 1)
		own.Counts = true
		assert.False(t, b.breaker.Hold(own), "a message that fails after the recovery must get to the DLQ some time")
	})
}

func TestAnotherHandlersSuccessResumesPullingButReleasesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		neighbour := b.NewBreaker("order.viewed")
		b.fail(1, 1, 2)
		neighbour.Succeeded(3)
		assert.Equal(t, []uint64{4}, b.fail(1, 4))
		neighbour.Succeeded(5)
		assert.Zero(t, b.rate)
		assert.Empty(t, b.released)
		assert.ErrorIs(t, b.reported, ErrSuspected)
	})
}

func TestBreakerGivesUpAtTheLimitUntilTheNextSuccess(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		b.fail(1, 1, 2, 3)
		b.pass(time.Minute - time.Millisecond)
		assert.Equal(t, []uint64{4}, b.fail(1, 4))
		b.pass(time.Millisecond)
		assert.Equal(t, []uint64{4}, b.released)
		assert.NoError(t, b.reported)
		assert.Zero(t, b.rate)
		assert.Empty(t, b.fail(1, 5, 6, 7, 8))

		b.breaker.Succeeded(9)
		assert.Equal(t, []uint64{12}, b.fail(1, 10, 11, 12))
	})
}

func TestWithoutALimitEveryFailureCounts(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		for sequence := range uint64(10) {
			f := b.failure(sequence, 1)
			f.Limit = 0
			assert.False(t, b.breaker.Hold(f))
		}
	})
}

func TestCloseHandsBackWhatIsHeldAndWhatFailsLater(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bench) {
		b.fail(1, 1, 2, 3, 4)
		b.Close()
		b.fail(1, 5)
		b.pass(time.Hour)
		assert.Equal(t, []uint64{3, 4, 5}, b.handedBack)
		assert.Empty(t, b.probed)
		assert.Empty(t, b.released)
	})
}
