// Package consume has the sources of a subscription's messages: the pull loop of a
// durable consumer, the reader of an ordered stream, and a queue group of core NATS.
//
// The pull loop fetches as much as its workers can start soon, keeps what it holds
// alive, and sends their acks. It does not use nats.go's Consume, which closes when a
// consumer is deleted, lets ack_wait run on what it buffers, and can miss a refill
// and stall for 30 s.
package consume

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

// Binding is a stream and consumer as they were last seen on the server.
type Binding struct {
	Stream   *natsjs.StreamInfo
	Consumer *natsjs.ConsumerInfo

	oldest time.Duration // as in [Lag]
}

// Attempts is how many a message gets: the server's limit or, where it has none, own.
// A result below 1 is no limit.
func (b *Binding) Attempts(own int) int {
	limit := b.Consumer.Config.MaxDeliver
	if limit > 0 {
		return limit
	}
	return own
}

// ackWait is the shortest time that the server gives a delivery.
func ackWait(c natsjs.ConsumerConfig) time.Duration {
	if len(c.BackOff) > 0 {
		return slices.Min(c.BackOff)
	}
	return c.AckWait
}

// Delivery is one attempt at one message.
type Delivery struct {
	*nats.Msg
	Binding  *Binding
	Attempt  int
	Sequence uint64
	StoredAt time.Time
	// Alone says that the message may be what killed an earlier process, so the
	// loop pulls nothing more until its handler has returned.
	Alone bool
	// Counts is what [Delivery.Rerun] was last told.
	Counts bool
	// KeyErr says why the key of a message that is to be kept in order is not known.
	KeyErr error
	// Decoded is what was made of the payload to find the key, if that is kept for the handler.
	Decoded any

	consumerSequence uint64
	backlog          uint64  // what the server had left for the consumer
	asked            instant // when the pull that it answers was sent
	keeper           keeper
	visit            *visit // nil unless it is a guest

	// The rest is guarded by pool.mu.
	pool       *pool
	prev, next *Delivery
	touched    instant // when the server last restarted ack_wait
	started    instant // zero unless a handler is running
	seated     bool    // it counts against the concurrency
	paced      bool    // the pace has its time
	rerun      bool    // it is to be queued again as soon as its worker is done
	isolated   bool    // it is counted in pool.isolated
	void       bool    // the server must hear no more of this delivery
}

// keeper holds a delivery whose handler has returned [Later].
type keeper interface {
	settleLater(*Delivery, Settlement)
	runAgain(d *Delivery, counts bool)
}

// Settlement is what the server is told of a delivery.
type Settlement string

// Settlements without an argument.
const (
	Ack Settlement = "+ACK"
	// Later frees the worker and keeps the delivery alive until [Delivery.Settle]
	// or [Delivery.Rerun].
	Later Settlement = "later"

	handBack   Settlement = "-NAK"
	inProgress Settlement = "+WPI"

	// delayedNak goes before the delay in nanoseconds, and a closing brace after it.
	delayedNak = `-NAK {"delay":`
)

// Term ends a message's deliveries. The reason must be one line.
func Term(reason string) Settlement { return Settlement("+TERM " + reason) }

// Nak asks for the next attempt after delay.
func (d *Delivery) Nak(delay time.Duration) Settlement {
	if delay <= 0 {
		return handBack
	}
	if d.IsGuest() {
		return d.visit.carrier.Nak(delay)
	}
	// The server adds the growth of its own backoff to the delay.
	steps := d.Binding.Consumer.Config.BackOff
	if len(steps) > 0 {
		growth := steps[min(d.Attempt, len(steps))-1] - steps[0]
		delay = max(delay-growth, time.Millisecond)
	}
	return Settlement(delayedNak + strconv.FormatInt(int64(delay), 10) + "}")
}

// retryDelay reports whether s asks for another attempt, and after what delay.
func (s Settlement) retryDelay() (time.Duration, bool) {
	digits, isDelayed := strings.CutPrefix(string(s), delayedNak)
	if !isDelayed {
		return 0, s == handBack
	}
	delay, _ := strconv.ParseInt(strings.TrimSuffix(digits, "}"), 10, 64) // Nak wrote it.
	return time.Duration(delay), true
}

// Stored returns the message as its stream has it. A guest has the time at which its
// carrier was stored, which tells a retry's dead letter from that of the first failure.
func (d *Delivery) Stored() link.Stored {
	stored := link.Stored{Subject: d.Subject, Header: d.Header, Data: d.Data, Sequence: d.Sequence, Time: d.StoredAt}
	if d.IsGuest() {
		stored.Time = d.visit.carrier.StoredAt
	}
	return stored
}

// Settle completes a delivery whose handler returned [Later].
func (d *Delivery) Settle(s Settlement) { d.keeper.settleLater(d, s) }

// Rerun is the other way to go on after [Later]: the delivery is handled again,
// and the server is not told. counts is for that handler to read.
func (d *Delivery) Rerun(counts bool) { d.keeper.runAgain(d, counts) }

// Released reports whether the source has handed the delivery back after [Later], so
// that settling it or running it again would do nothing.
func (d *Delivery) Released() bool {
	t, isKeyed := d.keeper.(*task)
	if !isKeyed {
		return false
	}
	select {
	case <-t.term.ended:
		return true
	default:
		return false
	}
}

// parseDelivery reads the ack subject, which ends in the same five numbers in
// both of its forms:
//
//	$JS.ACK.{stream}.{consumer}.{attempt}.{sequence}.{consumer sequence}.{time}.{pending}
//	$JS.ACK.{domain}.{account}.{stream}.{consumer}.{attempt}. …
func parseDelivery(msg *nats.Msg) (*Delivery, bool) {
	rest, ok := strings.CutPrefix(msg.Reply, "$JS.ACK.")
	if !ok {
		return nil, false
	}
	names := 2
	if strings.Count(rest, ".") > 6 {
		names = 4
	}
	for range names {
		_, rest, _ = strings.Cut(rest, ".")
	}
	var numbers [5]uint64
	for i := range numbers {
		var token string
		token, rest, _ = strings.Cut(rest, ".")
		n, err := strconv.ParseUint(token, 10, 63)
		if err != nil {
			return nil, false
		}
		numbers[i] = n
	}
	return &Delivery{
		Msg:              msg,
		Attempt:          max(int(numbers[0]), 1),
		Sequence:         numbers[1],
		consumerSequence: numbers[2],
		StoredAt:         time.Unix(0, int64(numbers[3])),
		backlog:          numbers[4],
	}, true
}

// weight is about what holding the delivery costs in memory.
func (d *Delivery) weight() int { return len(d.Data) + 1024 }

// instant is a reading of the monotonic clock; it is cheaper than a time.Time.
type instant = time.Duration

var epoch = time.Now().Add(-time.Nanosecond)

func now() instant { return time.Since(epoch) }
