package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
)

const (
	maxTick = 500 * time.Millisecond
	// cancelGrace is how long cancelled handlers get to return.
	cancelGrace = 250 * time.Millisecond
)

// intake is the goroutine that pulls, feeds the pool and keeps it alive.
type intake struct {
	*Loop
	current   *Binding
	news      <-chan news // nil once stopping
	caution   caution
	warned    error // of the puller's replies
	ticker    *time.Ticker
	keepAlive time.Duration
	arrived   []*Delivery
	pulling   bool
	unproven  bool  // rebound, and not yet reported as consuming
	shut      error // why a valve is
	reopening *time.Timer
}

func newIntake(l *Loop, b *Binding) *intake {
	in := &intake{Loop: l, current: b, news: l.news, ticker: time.NewTicker(maxTick), pulling: true}
	in.shut = l.Valves.Shut()
	in.caution = newCaution(b.Consumer, l.attempts(b), now())
	in.reopening = time.AfterFunc(time.Hour, func() { nudge(l.pool.wake) })
	in.adopt(b)
	return in
}

func (in *intake) run() error {
	defer in.ticker.Stop()
	defer in.reopening.Stop()
	defer in.Valves.watch(in.pool.wake)()
	in.serve(in.running.Done(), func() bool { return false })
	in.pulling, in.news = false, nil
	_ = in.judgeParked() // confirm asks again

	// A pull cannot be withdrawn. The server may have sent a message by the time
	// it learns that we left, which would cost the message an attempt.
	in.serve(in.patience.Done(), func() bool { return in.puller.requested() == 0 || !in.API.Conn.IsConnected() })
	if in.API.Conn.IsConnected() {
		in.puller.drain()
		_ = in.API.Flush(in.patience) // what a broken link took is redelivered
	}
	in.puller.unsubscribe()
	in.collect(nil)

	in.serve(in.patience.Done(), in.pool.drained)
	return errors.Join(in.abandon(), in.confirm())
}

// serve steps until it is done or until is closed.
func (in *intake) serve(until <-chan struct{}, done func() bool) {
	for open := true; open && !done(); {
		open = in.step(until)
	}
}

// step waits for one thing to happen. It reports false once until is closed.
func (in *intake) step(until <-chan struct{}) bool {
	in.refill()
	select {
	case <-until:
		return false
	case msg := <-in.puller.inbox:
		in.collect(msg)
	case <-in.pool.wake:
	case n := <-in.news:
		in.hear(n)
	case <-in.ticker.C:
		in.suspendOn(in.puller.tick())
		in.warnOfReplies()
		// Only a waiting pull hears of a deletion at once.
		unattended := in.puller.requested() == 0 && now()-in.puller.active > maxTick && in.pool.holds()
		if in.pulling && (unattended || in.caution.waiting(now())) {
			nudge(in.doubts)
		}
		for _, d := range in.pool.keepAlive(in.keepAlive, in.MaxKeepAlive) {
			in.Log.Warn("a handler outlasted ack_extension.max_duration; the server will deliver its message again",
				"subject", d.Subject, "sequence", d.Sequence, "max_duration", in.MaxKeepAlive)
		}
	}
	return true
}

func (in *intake) warnOfReplies() {
	warning := in.puller.proof.warning()
	if (warning == nil) != (in.warned == nil) {
		in.warned = warning
		in.Warn(warning)
	}
}

func (in *intake) refill() {
	demand := in.throttle(in.pool.admit(in.arrived, in.puller.requested()))
	clear(in.arrived)
	in.arrived = in.arrived[:0]
	if in.caution.active() {
		demand = min(demand, 1-in.puller.requested())
	}
	if demand > 0 && in.pulling {
		in.pool.acks.flush() // they make room under max_ack_pending
		in.puller.pull(demand)
		in.pool.admit(nil, in.puller.requested())
	}
	// Busy workers leave no pull to be answered; then the bind is proof enough.
	if in.unproven && in.pulling && (in.puller.answered || demand == 0 && in.puller.requested() == 0) {
		in.unproven = false
		in.Report(cmp.Or(in.shut, pauseOf(in.current)))
	}
}

// throttle returns as much of the demand as the valves allow.
func (in *intake) throttle(demand int) int {
	f := in.Valves.pass(len(in.arrived))
	in.unproven, in.shut = in.unproven || (f.closed == nil) != (in.shut == nil), f.closed
	if f.room == 0 && f.closed == nil {
		in.reopening.Reset(f.wait)
	}
	return max(min(demand, f.room-in.puller.requested()), 0)
}

// collect reads first, unless it is nil, and all that waits behind it.
func (in *intake) collect(first *nats.Msg) {
	if first != nil {
		in.receive(first)
	}
	for range len(in.puller.inbox) {
		in.receive(<-in.puller.inbox)
	}
	if !in.pulling {
		in.refill()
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
		return // it was read before the fault, and proves nothing
	}
	in.unproven = in.unproven || n.binding.Consumer.Paused != in.current.Consumer.Paused
	in.caution.review(n.binding.Consumer)
	in.adopt(n.binding)
}

func (in *intake) unpark(sameStream bool, doubt uint64) {
	if !sameStream {
		// Their sequences now belong to other messages, which they must not ack.
		in.pool.disown("")
		in.pool.acks.forgetParked()
	}
	in.pool.acks.unpark(doubt)
}

// judgeParked does for a stopping loop what a rebind would. Without an answer the
// acks stay parked, and it returns why.
func (in *intake) judgeParked() error {
	if in.pool.acks.isParking() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		doubt := in.pool.acks.doubt()
		stream, err := in.API.Stream(ctx, in.current.Consumer.Stream)
		if err != nil && !link.IsNotFound(err) {
			return err
		}
		in.unpark(err == nil && stream.Created.Equal(in.current.Stream.Created), doubt)
	}
	return nil
}

func (in *intake) adopt(b *Binding) {
	in.current = b
	in.binding.Store(b)
	in.puller.aim(b.Consumer)
	in.pool.setSingleAttempt(in.attempts(b) == 1)
	in.keepAlive = within(AckWait(b.Consumer.Config)/3, in.KeepAlive)
	in.ticker.Reset(min(max(in.keepAlive/2, time.Millisecond), maxTick))
}

// abandon ends the pool, handing back whatever it still holds.
func (in *intake) abandon() error {
	late := !in.pool.drained()
	waiting := in.pool.close()
	in.cancelHandlers()
	grace, cancel := context.WithTimeout(context.Background(), cancelGrace)
	defer cancel()
	in.serve(grace.Done(), in.pool.drained)
	stuck := in.pool.disown(handBack)
	if stuck == 0 {
		in.pool.workers.Wait()
	}
	if !late {
		return nil
	}
	return fmt.Errorf("consumer %s: handlers were cancelled; %d messages that had not started and %d that had not finished were handed back: %w",
		in.current.Consumer.Name, waiting, stuck, context.DeadlineExceeded)
}

// confirm returns once the server has processed the acks.
func (in *intake) confirm() error {
	if in.pool.acks.unsent() {
		err := in.API.AwaitConnection(in.patience)
		if err == nil {
			err = in.judgeParked()
		}
		if err != nil {
			return fmt.Errorf("consumer %s: acks were not sent, so their messages will be delivered again: %w",
				in.current.Consumer.Name, err)
		}
	}
	if last := in.pool.acks.lastAck(); last != "" {
		// A consumer takes acks in order, and this one changes nothing.
		_, _ = in.API.Request(in.patience, &nats.Msg{Subject: last, Data: []byte(inProgress)}, link.AckTimeout)
	}
	flush, cancel := context.WithTimeout(context.Background(), cancelGrace)
	defer cancel()
	_ = in.API.Flush(flush)
	return nil
}
