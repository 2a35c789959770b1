package order_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/engine/order"
)

var limits = order.Limits{AckWait: 10 * time.Second, Messages: 10, Bytes: 1000}

// desk is a term, and the server's count of its deliveries.
type desk struct {
	*order.Term[struct{}]
	serial uint64
}

func begin(survey order.Survey, note order.Note) *desk {
	return &desk{order.Begin[struct{}](limits, survey, note), survey.Serial}
}

func (d *desk) give(sequence uint64, key string, deliveries int) *message {
	d.serial++
	m := &message{Key: key, Sequence: sequence, Serial: d.serial, Deliveries: deliveries, Size: 1}
	d.Receive(m, 0, 0)
	return m
}

func (d *desk) startAll(now time.Duration) (sequences []uint64) {
	d.Advance(now)
	for d.Peek() != nil {
		sequences = append(sequences, d.Start().Sequence)
	}
	return sequences
}

func (d *desk) finish(m *message) {
	d.Settle(m, 0)
	d.Settled(m)
}

func TestAFailingMessageHoldsUpOnlyItsKey(t *testing.T) {
	t.Parallel()
	d := begin(order.Survey{}, order.Note{})
	first, second := d.give(1, "a", 1), d.give(2, "a", 1)
	require.Equal(t, []uint64{1}, d.startAll(0))
	d.Retry(first, time.Second)
	d.give(3, "b", 1)
	d.give(4, "", 1)
	d.give(5, "", 1)
	assert.Equal(t, []uint64{3, 4, 5}, d.startAll(0))
	assert.Equal(t, time.Second, d.Alarm(0))
	assert.Equal(t, []uint64{1}, d.startAll(time.Second))

	require.True(t, d.Settle(first, time.Second))
	assert.Empty(t, d.startAll(time.Second), "the ack is not confirmed yet")
	d.Settled(first)
	assert.Equal(t, []uint64{2}, d.startAll(time.Second))
	assert.Equal(t, 1, first.Failures)
	assert.Zero(t, second.Failures)
}

func TestAStuckKeyIsNamedOnceItFillsTheLimit(t *testing.T) {
	t.Parallel()
	d := begin(order.Survey{}, order.Note{})
	for sequence := range uint64(7) {
		d.give(sequence+1, "stuck", 1)
	}
	d.startAll(0)
	assert.Equal(t, 2, d.Wanted(3, 0), "those that wait take no worker's place")
	assert.False(t, d.Load().Full)

	d.give(8, "other", 1)
	d.give(9, "stuck", 1)
	d.give(10, "stuck", 1)
	d.startAll(0)
	assert.Zero(t, d.Wanted(3, 0))
	assert.Equal(t, order.Load{Held: 10, Full: true, Key: "stuck", Queued: 9}, d.Load())
}

func TestLargeMessagesEndThePulling(t *testing.T) {
	t.Parallel()
	d := begin(order.Survey{}, order.Note{})
	large := &message{Key: "a", Sequence: 1, Serial: 1, Size: limits.Bytes}
	d.Receive(large, 0, 0)
	assert.Zero(t, d.Wanted(5, 0))
	d.startAll(0)
	d.finish(large)
	assert.Equal(t, 5, d.Wanted(5, 0))
}

func TestTheFenceTakesFewNewMessagesWhileItWaits(t *testing.T) {
	t.Parallel()
	d := begin(order.Survey{Serial: 9, Sequence: 9, Unacked: 3}, order.Note{})
	assert.Equal(t, 1, d.Wanted(64, 0))
	d.give(10, "a", 1)
	assert.Zero(t, d.Wanted(64, 0))
	assert.Equal(t, 1, d.Wanted(64, d.Alarm(0)))
	d.give(7, "a", 2)
	assert.Equal(t, 2, d.Wanted(64, 0))
	d.give(7, "a", 3)
	d.give(4, "b", 2)
	assert.Empty(t, d.startAll(0), "a message that comes twice counts once")
	d.give(2, "a", 2)
	assert.Equal(t, []uint64{2, 4}, d.startAll(0))
}

func TestFailuresAndTheirDelaysSurviveAHandover(t *testing.T) {
	t.Parallel()
	old := begin(order.Survey{}, order.Note{})
	failing := old.give(1, "a", 1)
	old.startAll(0)
	old.Retry(failing, 3*time.Second)
	old.Retire()
	require.True(t, old.Over(time.Second))
	_, note := old.HandBack(time.Second)

	next := begin(order.Survey{Serial: 1, Sequence: 1, Unacked: 1}, note)
	again := next.give(1, "a", 50)
	assert.Empty(t, next.startAll(time.Second))
	assert.Equal(t, []uint64{1}, next.startAll(2*time.Second))
	assert.Equal(t, 1, again.Failures)
	assert.False(t, again.Killer, "handovers are not crashes, however many there are")
}

func TestOnlyTheMessageThatKillsItsProcessIsGivenUp(t *testing.T) {
	t.Parallel()
	const killer = 4
	keys := map[uint64]string{1: "a", 2: "a", 3: "a", killer: "b", 5: "b", 6: "c"}
	var givenUp []uint64
	crashes := 0
	for len(keys) > 0 {
		require.Less(t, crashes, 10)
		d := begin(order.Survey{Serial: 100, Sequence: 6, Unacked: len(keys)}, order.Note{})
		held := map[uint64]*message{}
		for sequence, key := range keys {
			held[sequence] = d.give(sequence, key, crashes+1)
		}
		for started := d.startAll(0); len(started) > 0; started = d.startAll(0) {
			if slices.Contains(started, killer) && !held[killer].Killer {
				crashes++
				break
			}
			for _, sequence := range started {
				if held[sequence].Killer {
					givenUp = append(givenUp, sequence)
				}
				d.finish(held[sequence])
				delete(keys, sequence)
			}
		}
	}
	assert.Equal(t, []uint64{killer}, givenUp)
}

func TestHandoversDoNotCountTowardALaterCrash(t *testing.T) {
	t.Parallel()
	const handovers = 12
	// An election can end a term before its fence has opened.
	for name, unacked := range map[string]int{"open": 1, "fenced": 2} {
		var note order.Note
		for i := range handovers {
			d := begin(order.Survey{Serial: uint64(i), Sequence: 2, Unacked: unacked}, note)
			d.give(1, "a", i+1)
			d.Retire()
			_, note = d.HandBack(0)
		}
		isGivenUpAfter := func(crashes int) bool {
			d := begin(order.Survey{Serial: 100, Sequence: 2, Unacked: 1}, note)
			return d.give(1, "a", handovers+crashes+1).Killer
		}
		assert.False(t, isGivenUpAfter(8), name)
		assert.True(t, isGivenUpAfter(9), name)
	}
}

func TestOneLeaseThatRunsOutEndsTheTerm(t *testing.T) {
	t.Parallel()
	d := begin(order.Survey{}, order.Note{})
	d.give(1, "a", 1)
	behind := d.give(2, "a", 1)
	d.startAll(0)
	now := time.Duration(0)
	for !d.Over(now) {
		now += time.Second
		d.Renewed(behind, now, now)
		d.Advance(now)
	}
	assert.Equal(t, order.Lapsed, d.Phase())
	assert.Less(t, now, limits.AckWait)
	handedBack, _ := d.HandBack(now)
	assert.Equal(t, []*message{behind}, handedBack)
}

func TestARewindLapsesTheTerm(t *testing.T) {
	t.Parallel()
	d := begin(order.Survey{Serial: 40, Sequence: 40}, order.Note{})
	running := d.give(41, "a", 1)
	d.startAll(0)
	d.serial = 0
	d.give(1, "b", 1)
	assert.Empty(t, d.startAll(0))
	assert.False(t, d.Settle(running, 0), "its ack would take it out of the replay")
}

func TestAttemptsAndTheirDelaysOutlastACrash(t *testing.T) {
	t.Parallel()
	d := begin(order.Survey{}, order.Note{})
	failing := d.give(1, "a", 1)
	d.startAll(0)
	_, hasNews := d.CrashNote(0)
	require.False(t, hasNews)
	d.Retry(failing, 7*time.Second)
	note, hasNews := d.CrashNote(time.Second)
	require.True(t, hasNews)

	next := begin(order.Survey{Serial: d.serial, Sequence: 1, Unacked: 1}, note.After(4*time.Second))
	again := next.give(1, "a", 2)
	assert.Equal(t, 1, again.Failures)
	assert.Empty(t, next.startAll(time.Second))
	assert.Equal(t, []uint64{1}, next.startAll(2*time.Second))

	killer := begin(order.Survey{Serial: d.serial, Sequence: 1, Unacked: 1}, note).give(1, "a", 10)
	assert.True(t, killer.Killer, "the note does not pass the crash off as a handover")
}
