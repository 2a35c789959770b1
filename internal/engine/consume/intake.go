package consume

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
)

const maxTick = 500 * time.Millisecond

// intake is the goroutine that pulls, feeds the pool and keeps its messages alive.
type intake struct {
	*Loop
	done chan struct{}

	current   *Binding
	news      <-chan news // nil once stopping
	caution   caution
	ticker    *time.Ticker
	reopening *time.Timer // fires when a rate limit has room again
	keepAlive time.Duration
	arrived   []*Delivery
	pulling   bool
	unproven  bool // it was rebound, and has not yet called Recovered
	warned    bool // it has warned of missing replies
}

func newIntake(l *Loop) *intake {
	b := l.Binding()
	in := &intake{
		Loop: l, done: make(chan struct{}), news: l.news, pulling: true,
		ticker:    time.NewTicker(maxTick),
		reopening: time.AfterFunc(time.Hour, func() { graceful.Nudge(l.pool.wake) }),
		caution:   newCaution(b.Consumer, b.Attempts(l.Attempts), now()),
	}
	in.adopt(b)
	return in
}

// run pulls until running ends, and then keeps what is held alive until it is settled.
func (in *intake) run(running context.Context) {
	defer close(in.done)
	defer in.ticker.Stop()
	defer in.reopening.Stop()
	defer in.Gates.Watch(in.pool.wake)()

	in.serve(running.Done(), func() bool { return false })
	in.endPulling()
	in.serve(in.closing, in.pool.drained)
}

// endPulling waits out the pulls that are at the server, since a pull cannot be
// withdrawn. If we just left, the server might send a message before it learnt of
// that, which would cost the message an attempt.
func (in *intake) endPulling() {
	in.pulling, in.news = false, nil
	_ = in.judgeParked() // confirmAcks asks again.
	in.serve(in.halted.Done(), func() bool { return in.puller.requested() == 0 || !in.API.Conn.IsConnected() })
	if in.API.Conn.IsConnected() {
		in.puller.drain()
		_ = in.API.Flush(in.halted) // What a broken link has lost is delivered again.
	}
	in.puller.unsubscribe()
	in.collect()
}

// serve reacts to events until done reports true or until is closed.
func (in *intake) serve(until <-chan struct{}, done func() bool) {
	for !done() {
		in.refill()
		select {
		case <-until:
			return
		case msg := <-in.puller.inbox:
			in.receive(msg)
			in.collect()
		case <-in.pool.wake:
		case n := <-in.news:
			in.hear(n)
		case <-in.ticker.C:
			in.tick()
		}
	}
}

func (in *intake) tick() {
	in.suspendOn(in.puller.tick())

	warning := in.puller.proof.warning()
	if (warning != nil) != in.warned {
		in.warned = warning != nil
		in.Warn(warning)
	}

	// Only a waiting pull hears at once that the consumer was deleted. While the
	// workers are too busy for one, the supervisor has to ask.
	unattended := in.puller.requested() == 0 && now()-in.puller.active > maxTick && in.pool.holds()
	if in.pulling && (unattended || in.caution.waiting(now())) {
		graceful.Nudge(in.doubts)
	}

	for _, d := range in.pool.keepAlive(in.keepAlive, in.MaxKeepAlive) {
		in.Log.Warn("a handler outlasted ack_extension.max_duration; the server will deliver its message again",
			"subject", d.Subject, "sequence", d.Sequence, "max_duration", in.MaxKeepAlive)
	}
}

// refill gives the pool what has arrived, and pulls as much as it has room for.
func (in *intake) refill() {
	demand := in.pool.admit(in.arrived, in.puller.requested())
	demand = in.throttle(demand)
	clear(in.arrived)
	in.arrived = in.arrived[:0]
	if in.caution.active() {
		demand = min(demand, 1-in.puller.requested())
	}
	if demand > 0 && in.pulling {
		in.pool.acks.flush() // The acks make room under max_ack_pending.
		in.puller.pull(demand)
		in.pool.admit(nil, in.puller.requested())
	}
	// Busy workers leave no pull to be answered. Then the bind is proof enough.
	proven := in.puller.answered || demand == 0 && in.puller.requested() == 0
	if in.unproven && in.pulling && proven {
		in.unproven = false
		in.Recovered()
	}
}

// throttle returns as much of the demand as the gates allow.
func (in *intake) throttle(demand int) int {
	allowed := in.Gates.Pass(len(in.arrived))
	if allowed.Messages == 0 && !allowed.Shut {
		in.reopening.Reset(allowed.Wait)
	}
	return max(min(demand, allowed.Messages-in.puller.requested()), 0)
}

// collect reads all that waits in the inbox.
func (in *intake) collect() {
	for range len(in.puller.inbox) {
		in.receive(<-in.puller.inbox)
	}
	if !in.pulling {
		in.refill() // The pool must know of them before it is asked whether it is drained.
	}
}

func (in *intake) receive(msg *nats.Msg) {
	d, fault := in.puller.receive(msg)
	if d != nil {
		d.Binding = in.current
		in.caution.screen(d, now())
		in.arrived = append(in.arrived, d)
	}
	in.suspendOn(fault)
}

func (in *intake) suspendOn(fault error) {
	if fault != nil {
		in.suspend()
		in.fail(fault)
	}
}

func (in *intake) suspend() {
	in.puller.forget()
	in.pulling = false
}

func (in *intake) hear(n news) {
	switch {
	case n.binding == nil:
		in.suspend()
		return
	case n.bound:
		in.unpark(n.binding.Stream.Created.Equal(in.current.Stream.Created), n.doubt)
		in.unproven = in.unproven || !in.pulling
		in.pulling = true
	case !in.pulling:
		return // The consumer was read before the fault, so the news proves nothing.
	}
	in.caution.review(n.binding.Consumer)
	in.adopt(n.binding)
}

func (in *intake) adopt(b *Binding) {
	in.current = b
	in.binding.Store(b)
	in.Paused(pauseOf(b.Consumer))
	in.puller.aim(b.Consumer)
	in.pool.setSingleAttempt(b.Attempts(in.Attempts) == 1)
	in.keepAlive = within(ackWait(b.Consumer.Config)/3, in.KeepAlive)
	in.ticker.Reset(min(max(in.keepAlive/2, time.Millisecond), maxTick))
}

// unpark releases the acks that were held back, unless the stream was replaced. In
// a new stream their sequences belong to other messages, which they must not ack.
func (in *intake) unpark(sameStream bool, doubt uint64) {
	if !sameStream {
		in.pool.disown("")
		in.pool.acks.forgetParked()
	}
	in.pool.acks.unpark(doubt)
}

// judgeParked does for a stopping loop what a rebind would. Without an answer from
// the server the acks stay parked, and it returns why.
func (in *intake) judgeParked() error {
	if !in.pool.acks.isParking() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	doubt := in.pool.acks.doubt()
	stream, err := in.API.Stream(ctx, in.current.Consumer.Stream)
	if err != nil && !link.IsNotFound(err) {
		return err
	}
	in.unpark(err == nil && stream.Created.Equal(in.current.Stream.Created), doubt)
	return nil
}

// confirmAcks returns once the server has processed the acks. The intake's goroutine
// must have ended.
func (in *intake) confirmAcks(ctx context.Context) error {
	if in.pool.acks.unsent() {
		err := in.API.AwaitConnection(ctx)
		if err == nil {
			err = in.judgeParked()
		}
		if err != nil {
			return fmt.Errorf("consumer %s: acks were not sent, so their messages will be delivered again: %w",
				in.current.Consumer.Name, err)
		}
	}
	last := in.pool.acks.lastAck()
	if last != "" {
		// A consumer takes acks in order, so the answer to one more confirms them all.
		_, _ = in.API.Request(ctx, &nats.Msg{Subject: last, Data: []byte(inProgress)}, link.AckTimeout)
	}
	flush, cancel := context.WithTimeout(context.Background(), graceful.Grace)
	defer cancel()
	_ = in.API.Flush(flush)
	return nil
}
