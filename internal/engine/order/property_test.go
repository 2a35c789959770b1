package order_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/engine/order"
)

const (
	tick     = time.Millisecond
	stormEnd = 1500 * tick
	workers  = 4
)

var seeds = flag.Uint64("seeds", 60, "how many interleavings each property is tried with")

var errStalled = errors.New("the consumer was never drained")

// sabotage takes one rule out, to show that the checks depend on it.
type sabotage struct {
	noFence, noGaps, noLeases, noConfirmation bool
}

// world is a consumer, three replicas that compete for it, and the checks.
type world struct {
	sabotage
	random   *rand.Rand
	now      time.Duration
	consumer consumer
	replicas []*replica
	note     order.Note
	faulty   bool // processes die or freeze, and the network loses messages

	handled map[uint64]int    // how often each sequence was
	latest  map[string]uint64 // the greatest sequence of each key that has started
	err     error
}

type replica struct {
	*world
	up, down    wire
	term        *order.Term[struct{}]
	serial      uint64 // of the last delivery, for noGaps
	runs        []run
	askedAt     time.Duration
	frozenUntil time.Duration
	wanting     bool
}

type run struct {
	term    *order.Term[struct{}]
	message *message
	end     time.Duration
}

func simulate(seed uint64, faulty bool, s sabotage) *world {
	w := &world{
		sabotage: s, faulty: faulty, random: rand.New(rand.NewPCG(seed, 0)),
		consumer: consumer{unacked: map[uint64]*unacked{}},
		handled:  map[uint64]int{}, latest: map[string]uint64{},
	}
	keys := []string{"", "hot", "hot", "hot", "a", "b", "c", "d", "e"}
	for range 150 {
		w.consumer.keys = append(w.consumer.keys, keys[w.random.IntN(len(keys))])
	}
	for range 3 {
		w.replicas = append(w.replicas, &replica{world: w})
	}
	for w.now = tick; w.err == nil && !w.consumer.drained(); w.now += tick {
		if w.now > 20*stormEnd {
			w.err = errStalled
		}
		for i, r := range w.replicas {
			r.disturb(i == 0)
			r.up.arrive(w.now)
			if w.now >= r.frozenUntil {
				r.step()
			}
		}
	}
	return w
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) upTo(ticks int) time.Duration { return time.Duration(w.random.IntN(ticks)) * tick }

func (w *world) storming() bool { return w.faulty && w.now < stormEnd }

// disturb leaves one replica to finish the work once the storm is over.
func (r *replica) disturb(survivor bool) {
	switch {
	case r.now >= stormEnd:
		r.wanting = survivor
	case r.wanting && r.oneIn(100), !r.wanting && r.oneIn(250):
		r.wanting = !r.wanting
	case r.storming() && r.oneIn(500): // a crash
		r.term, r.runs, r.down = nil, nil, wire{}
	case r.storming() && r.oneIn(400):
		r.frozenUntil = r.now + r.upTo(250)
	}
}

func (r *replica) send(w *wire, do func()) {
	if !r.storming() || !r.oneIn(25) {
		w.send(r.now+r.upTo(4), do)
	}
}

// request does something at the server, and then, if the term still lasts, at home.
func (r *replica) request(there, here func()) {
	term := r.term
	r.send(&r.up, func() {
		there()
		r.send(&r.down, func() {
			if r.term == term {
				here()
			}
		})
	})
}

func (r *replica) step() {
	r.down.arrive(r.now)
	if r.term == nil {
		r.finishRuns()
		r.begin()
		return
	}
	r.term.Advance(r.now)
	if !r.wanting {
		r.term.Retire()
	}
	r.finishRuns()
	for len(r.runs) < workers && r.term.Peek() != nil {
		r.start(r.term.Start())
	}
	r.renew()
	r.pull()
	if r.oneIn(20) {
		var survey order.Survey
		r.request(func() { survey = r.consumer.survey() }, func() { r.term.Review(survey) })
	}
	if r.term.Over(r.now) {
		r.handBack()
	}
}

func (r *replica) begin() {
	if !r.wanting || !r.oneIn(5) {
		return
	}
	limits := order.Limits{AckWait: ackWait, Messages: maxAckPending, Bytes: 1}
	if r.noLeases {
		limits.AckWait *= 5
	}
	var survey order.Survey
	r.request(func() { survey = r.consumer.survey() }, func() {
		if r.noFence {
			survey.Unacked = 0
		}
		r.term = order.Begin[struct{}](limits, survey, r.note)
		r.serial = survey.Serial
	})
}

func (r *replica) pull() {
	wanted := r.term.Wanted(2*workers, r.now)
	if wanted == 0 || r.now < r.askedAt+8*tick {
		return
	}
	r.askedAt = r.now
	term, asked := r.term, r.now
	r.send(&r.up, func() {
		for range wanted {
			m := r.consumer.deliver(r.now, r.random)
			if m == nil {
				return
			}
			r.send(&r.down, func() { r.receive(term, m, asked) })
		}
	})
}

func (r *replica) receive(term *order.Term[struct{}], m *message, asked time.Duration) {
	if r.term != term {
		return
	}
	if r.noGaps {
		r.serial++
		m.Serial = r.serial
	}
	term.Receive(m, asked, r.now)
}

// start holds the whole promise against a message that is about to run.
func (r *replica) start(m *message) {
	length := r.upTo(6)
	if r.oneIn(40) {
		length = 2 * ackWait
	}
	defer func() { r.runs = append(r.runs, run{r.term, m, r.now + length}) }()
	if m.Key == "" {
		return
	}
	for i, key := range r.consumer.keys[:m.Sequence-1] {
		if key == m.Key && r.handled[uint64(i+1)] == 0 {
			r.err = fmt.Errorf("%d started before %d was handled", m.Sequence, i+1)
		}
	}
	if r.latest[m.Key] > m.Sequence {
		r.err = fmt.Errorf("%d started again after %d", m.Sequence, r.latest[m.Key])
	}
	r.latest[m.Key] = m.Sequence
	for _, other := range r.replicas {
		live := func(o run) bool { return o.message.Key == m.Key && o.term.Phase() != order.Lapsed }
		// A frozen process cannot cancel its handlers until it has had a turn again.
		if r.now > other.frozenUntil && slices.ContainsFunc(other.runs, live) {
			r.err = fmt.Errorf("%d started while a handler for its key was running, and not cancelled", m.Sequence)
		}
	}
}

// finishRuns has handlers that ignore their context, and that sometimes fail.
func (r *replica) finishRuns() {
	r.runs = slices.DeleteFunc(r.runs, func(done run) bool {
		switch {
		case done.end > r.now:
			return false
		case done.term != r.term:
		case r.oneIn(8):
			r.term.Retry(done.message, r.now+r.upTo(30))
		default:
			r.handled[done.message.Sequence]++
			if r.term.Settle(done.message, r.now) {
				r.ack(done.message)
			}
		}
		return true
	})
}

func (r *replica) ack(m *message) {
	r.request(func() { delete(r.consumer.unacked, m.Sequence) }, func() { r.term.Settled(m) })
	if r.noConfirmation {
		r.term.Settled(m)
	}
}

func (r *replica) renew() {
	alive, unconfirmed := r.term.Renewals(r.now)
	sent := r.now
	for _, m := range alive {
		r.request(func() { r.consumer.postpone(m.Sequence, r.now+ackWait) }, func() { r.term.Renewed(m, sent, r.now) })
	}
	for _, m := range unconfirmed {
		r.ack(m)
	}
}

func (r *replica) handBack() {
	messages, note := r.term.HandBack(r.now)
	for _, m := range messages {
		r.send(&r.up, func() { r.consumer.postpone(m.Sequence, r.now) })
	}
	r.term, r.note = nil, note
}

func TestOrderHoldsThroughCrashesFreezesAndLosses(t *testing.T) {
	t.Parallel()
	repeats := 0
	for seed := range *seeds {
		w := simulate(seed, true, sabotage{})
		require.NoError(t, w.err, "seed %d", seed)
		require.Len(t, w.handled, len(w.consumer.keys), "seed %d", seed)
		for _, times := range w.handled {
			repeats += times - 1
		}
	}
	require.Positive(t, repeats, "no fault ever hit a running message")
}

func TestHandoversRepeatNothing(t *testing.T) {
	t.Parallel()
	for seed := range *seeds / 3 {
		w := simulate(seed, false, sabotage{})
		require.NoError(t, w.err, "seed %d", seed)
		for i := range w.consumer.keys {
			require.Equal(t, 1, w.handled[uint64(i+1)], "seed %d, sequence %d", seed, i+1)
		}
	}
}

func TestEachRuleIsNeeded(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]sabotage{
		"the fence": {noFence: true}, "no gaps": {noGaps: true}, "leases": {noLeases: true}, "confirmed acks": {noConfirmation: true},
	} {
		broken := false
		for seed := uint64(0); seed < 150 && !broken; seed++ {
			err := simulate(seed, true, s).err
			broken = err != nil && !errors.Is(err, errStalled)
		}
		require.True(t, broken, "the order holds without %s", name)
	}
}
