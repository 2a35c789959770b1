package consume

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
)

func unsettledUpTo(sequence uint64) *natsjs.ConsumerInfo {
	return &natsjs.ConsumerInfo{
		Config: natsjs.ConsumerConfig{AckWait: 10 * time.Second}, NumAckPending: 1, Delivered: natsjs.SequenceInfo{Stream: sequence},
	}
}

func TestCautionNeedsUnsettledMessagesThatCanComeAgain(t *testing.T) {
	t.Parallel()
	assert.False(t, new(newCaution(&natsjs.ConsumerInfo{Delivered: natsjs.SequenceInfo{Stream: 9}}, 5, 0)).active())
	assert.False(t, new(newCaution(unsettledUpTo(9), 1, 0)).active())
	assert.True(t, new(newCaution(unsettledUpTo(9), 5, 0)).active())
}

func TestMessageRunsAloneWhileItHasAttemptsLeft(t *testing.T) {
	t.Parallel()
	for attempts, aloneFrom := range map[int]int{2: 2, 3: 2, 4: 3, 5: 3, -1: 3} {
		c := newCaution(unsettledUpTo(9), attempts, 0)
		for attempt := 1; attempt <= 5; attempt++ {
			d := &Delivery{Sequence: 1, Attempt: attempt}
			c.screen(d, 0)
			assert.Equal(t, attempt >= aloneFrom, d.Alone, "attempt %d of %d", attempt, attempts)
		}
	}
}

func TestCautionLastsWhileSuspectsKeepComing(t *testing.T) {
	t.Parallel()
	c := newCaution(unsettledUpTo(9), 5, 0)
	c.screen(&Delivery{Sequence: 9, Attempt: 2}, 15*time.Second)
	c.screen(&Delivery{Sequence: 10, Attempt: 1}, 34*time.Second)
	c.screen(&Delivery{Sequence: 10, Attempt: 2}, 40*time.Second)
	assert.True(t, c.active())
	c.screen(&Delivery{Sequence: 11, Attempt: 1}, 41*time.Second)
	assert.False(t, c.active())
}

func TestCautionEndsOnceTheSuspectsAreSettled(t *testing.T) {
	t.Parallel()
	c := newCaution(unsettledUpTo(9), 5, 0)
	info := unsettledUpTo(500)
	info.AckFloor.Stream = 8
	c.review(info)
	assert.True(t, c.active())
	info.AckFloor.Stream = 9
	c.review(info)
	assert.False(t, c.active())
}
