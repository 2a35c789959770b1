package consume

import (
	"cmp"
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/order"
	"github.com/jetbind/jetbind/internal/graceful"
)

const (
	// maxKeyedBytes is what the partitions of one subscription may hold between them. It
	// is far more than a pool's limit, since a stuck key's messages count toward it.
	maxKeyedBytes = 256 << 20
	// keyedExpiry is the longest that a pull waits, as a handover has to outwait it.
	keyedExpiry = 500 * time.Millisecond
	// crashNoteInterval is how often a term tells the other replicas of failed attempts.
	crashNoteInterval = time.Second
)

// term connects an [order.Term] to the server and the workers. All but its atomic
// fields and its mailboxes belong to the goroutine that pulls.
type term struct {
	*Keyed
	state    *order.Term[*task]
	config   natsjs.ConsumerConfig
	puller   *puller
	receipts *receipts
	direct   bool // as in [burst]
	outcomes mailbox[outcome]
	arrivals mailbox[*task] // guests
	ended    chan struct{}

	handlers       context.Context
	cancelHandlers context.CancelFunc
	leaseEnd       atomic.Int64 // a worker starts nothing from then on
	out            atomic.Int64 // how many tasks the crew has

	window   int // as the crew last told it
	pin      string
	pulledAt instant
	notedAt  instant
	sampled  bool // a message was given to the roster as a sample since the last tick
	retired  bool // its tasks were withdrawn from the crew
	starting []*order.Message[*task]
	settled  []*task
	guests   map[*task]bool
	trouble  trouble
}

// serveTerm works on the partition from a survey of its consumer until the term is over.
func (k *Keyed) serveTerm(survey *natsjs.ConsumerInfo) {
	t, err := k.newTerm(survey)
	if err != nil {
		k.suspendOn(err)
		return
	}
	k.current.Store(t)
	t.serve()
	close(t.ended)
	t.cancelHandlers()
	k.current.Store(nil)
	k.proof = t.puller.proof
	t.puller.unsubscribe()
	t.receipts.sub.Close()
	k.stopErr = t.handOver()
	k.keyed.HeldUp("")
}

func (k *Keyed) newTerm(survey *natsjs.ConsumerInfo) (*term, error) {
	limits := order.Limits{AckWait: ackWait(survey.Config), Messages: within(math.MaxInt, survey.Config.MaxAckPending), Bytes: maxKeyedBytes / k.keyed.Partitions}
	t := &term{
		Keyed: k, config: survey.Config, outcomes: mailbox[outcome]{wake: k.wake}, window: k.Concurrency,
		arrivals: mailbox[*task]{wake: k.wake}, guests: map[*task]bool{}, ended: make(chan struct{}),
		state:   order.Begin[*task](limits, surveyOf(survey), k.keyed.Seat.Note()),
		trouble: trouble{fencedSince: now()}, direct: isDirect(k.API, k.Binding()),
	}
	var err error
	t.puller, err = newPuller(k.API, k.Concurrency+maxAhead)
	if err != nil {
		return nil, err
	}
	t.receipts, err = newReceipts(k.API, k.wake)
	if err != nil {
		t.puller.unsubscribe()
		return nil, err
	}
	t.puller.aim(survey)
	t.puller.config.MaxRequestExpires = within(keyedExpiry, survey.Config.MaxRequestExpires)
	t.puller.proof = k.proof
	t.handlers, t.cancelHandlers = context.WithCancel(k.keyed.Handlers)
	return t, nil
}

func surveyOf(consumer *natsjs.ConsumerInfo) order.Survey {
	return order.Survey{Serial: consumer.Delivered.Consumer, Sequence: consumer.Delivered.Stream, Unacked: consumer.NumAckPending}
}

func (t *term) serve() {
	ticker := time.NewTicker(min(max(ackWait(t.config)/20, time.Millisecond), maxTick/2))
	defer ticker.Stop()
	alarm := time.NewTimer(time.Hour)
	defer alarm.Stop()
	stopping := t.running.Done()
	t.stand("")
	for {
		wait := t.step()
		if t.isOver() {
			return
		}
		alarm.Reset(wait)
		select {
		case msg := <-t.puller.inbox:
			t.receive(msg)
			t.collect()
		case n := <-t.news:
			t.collect()
			t.review(n)
		case <-ticker.C:
			t.tick()
		case <-stopping:
			stopping = nil
		case <-t.closing.Done():
		case <-t.keyed.Seat.Changed():
		case <-t.wake:
		case <-alarm.C:
		}
	}
}

// step does all that has become possible, and returns how long there is nothing to do.
func (t *term) step() time.Duration {
	if !t.isWanted() {
		t.state.Retire()
	}
	// Acks are parked while the stream may have been replaced, or the server restarted.
	if t.halted.Load() || t.acks.isParking() {
		t.state.Lapse()
	}
	at := now()
	t.state.Advance(at)
	t.takeReceipts(at)
	t.welcome()
	for _, o := range t.outcomes.take() {
		t.conclude(o, at)
	}
	t.sendSettlements(t.settled)
	t.settled = nil

	t.leaseEnd.Store(int64(t.state.LeaseEnd()))
	if t.state.Phase() >= order.Retiring {
		t.retire()
	}
	wait := t.start(at)
	t.refill(at)
	return min(wait, t.state.Alarm(at)-at)
}

func (t *term) retire() {
	if t.state.Phase() == order.Lapsed && t.handlers.Err() == nil {
		t.cancelHandlers()
		if t.out.Load() > 0 && !t.halted.Load() {
			t.Log.Warn("this replica may have lost its right to its keys, so their handlers are cancelled and will run again",
				"consumer", t.Binding().Consumer.Name)
		}
	}
	if t.retired {
		return
	}
	t.retired = true
	for _, m := range t.keyed.Crew.withdraw(t) {
		t.conclude(outcome{task: m.Body}, 0)
	}
}

// isOver waits out the pulls too, which would be given again what is handed back. And
// it waits for a connection on which to hand back, unless the source is stopping.
func (t *term) isOver() bool {
	if t.closing.Err() != nil {
		return true
	}
	return t.state.Over(now()) && t.puller.requested() == 0 && (t.API.Conn.IsConnected() || t.running.Err() != nil)
}

// collect reads all that waits in the inbox.
func (t *term) collect() {
	for range len(t.puller.inbox) {
		t.receive(<-t.puller.inbox)
	}
}

func (t *term) receive(msg *nats.Msg) {
	d, fault := t.puller.receive(msg)
	t.failOn(fault)
	if t.pin != "" && t.puller.pinID == "" { // The server has refused the pin.
		t.state.Retire()
	}
	t.pin = t.puller.pinID
	if d == nil {
		return
	}
	d.Binding = t.Binding()
	next := &task{delivery: d, term: t}
	next.Message = order.Message[*task]{Body: next, Sequence: d.Sequence, Serial: d.consumerSequence, Deliveries: d.Attempt, Size: d.weight()}
	d.keeper = next
	t.classify(next)
	if d.Decoded != nil {
		next.Size += len(d.Data)
	}
	t.state.Receive(&next.Message, d.asked, now())
}

// classify finds a message's key, and whether it is another partition's. One whose key
// is not known is every partition's, since a newer replica may know it.
func (t *term) classify(next *task) {
	key, known, err := t.keyed.Key(next.delivery)
	next.delivery.KeyErr, next.unrouted = err, !known
	if !known || err != nil {
		return
	}
	if t.keyed.Partitions > 1 && !t.sampled {
		t.sampled = true
		t.keyed.Seat.Sample(next.delivery.Subject, next.Sequence, next.delivery.StoredAt, key)
	}
	next.foreign = order.PartitionOf(key, next.Sequence, t.keyed.Partitions) != t.keyed.Partition
	if !next.foreign {
		next.Key = key
	}
}

func (t *term) failOn(fault error) {
	if fault != nil {
		t.puller.forget()
		t.suspendOn(fault)
	}
}

func (t *term) review(n news) {
	same := t.hear(n)
	if !same {
		t.state.Lapse()
	}
	if !t.bound {
		t.puller.forget()
		return
	}
	consumer := t.Binding().Consumer
	t.state.Review(surveyOf(consumer))
	// A pull without a pin just waits while another replica has it.
	outpinned := t.pin == "" && pinOf(consumer) != ""
	if outpinned || !givesSameOrder(consumer.Config, t.config) {
		t.state.Retire()
	}
}

// start gives the crew what may run, as far as the gates allow. It returns when they
// will allow more.
func (t *term) start(at instant) time.Duration {
	allowed := t.Gates.Pass(0)
	room := min(allowed.Messages, t.window-int(t.out.Load()))
	for m := t.state.Peek(); m != nil && (m.Body.foreign || len(t.starting) < room); m = t.state.Peek() {
		madeWay := t.makeWayFor(m.Body)
		if madeWay {
			break
		}
		t.state.Start()
		if m.Body.foreign {
			t.skip(m, at)
			continue
		}
		m.Body.out = true
		m.Body.delivery.Attempt = m.Failures + 1
		if m.Killer && t.Attempts > 0 { // One attempt too many is dead-lettered without a run.
			m.Body.delivery.Attempt = t.Attempts + 1
		}
		t.starting = append(t.starting, m)
	}
	t.out.Add(int64(len(t.starting)))
	t.window = t.keyed.Crew.submit(t.starting)
	allowed = t.Gates.Pass(len(t.starting))
	clear(t.starting)
	t.starting = t.starting[:0]
	if allowed.Messages > 0 || allowed.Shut || t.state.Peek() == nil {
		return time.Hour
	}
	return allowed.Wait
}

// makeWayFor retires the term if the task is to be left to a replica that has a handler for it.
func (t *term) makeWayFor(next *task) bool {
	if !next.unrouted {
		return false
	}
	subject := next.delivery.Subject
	madeWay := t.keyed.Seat.MakeWay(subject, !t.firstFilters.Covers(subject))
	if madeWay {
		t.state.Retire()
	}
	return madeWay
}

// skip needs no confirmation, as no key waits for the message.
func (t *term) skip(m *order.Message[*task], at instant) {
	if t.state.Settle(m, at) {
		t.state.Settled(m)
		t.acks.add(m.Body.delivery.Reply, Ack)
	}
}

func (t *term) conclude(o outcome, at instant) {
	m := &o.task.Message
	switch {
	case o.late && o.task.out:
		o.task.early = new(o)
		return
	case o.late:
		o.task.delivery.Counts = o.counts
	default:
		o.task.out = false
		t.out.Add(-1)
	}

	delay, isRetry := o.settlement.retryDelay()
	switch {
	case o.settlement == "":
		t.state.Resume(m)
	case o.settlement == Later:
		t.state.Park(m)
	case o.task.delivery.IsGuest():
		t.seeOff(o.task, o.settlement)
	case isRetry:
		o.task.delivery.Counts = false
		t.state.Retry(m, at+min(delay, math.MaxInt64/2))
	case t.state.Settle(m, at):
		o.task.settlement = o.settlement
		t.settled = append(t.settled, o.task)
	}

	early := o.task.early
	if early != nil {
		o.task.early = nil
		t.conclude(*early, at)
	}
}

// refill pulls once that is worth its cost, as the pool's demand has it.
func (t *term) refill(at instant) {
	t.acks.flush() // The acks make room under max_ack_pending.
	if t.puller.answered {
		t.prove()
	}
	requested := t.puller.requested()
	// The server pins one pull, and would leave others without the pin to expire.
	if t.pin == "" && requested > 0 {
		return
	}
	wanted := min(t.state.Wanted(t.window, at), t.Concurrency+maxAhead)
	room := wanted - requested
	supply := requested + max(int(t.out.Load())-t.Concurrency, 0)
	if room > 0 && 2*room >= supply {
		t.puller.pull(room)
		t.pulledAt = at
	}
}

func (t *term) tick() {
	t.failOn(t.puller.tick())
	at := now()
	t.renew(at)
	t.leaveCrashNote(at)
	t.sampled = false
	for guest := range t.guests {
		if t.isOverdue(guest, at) { // It has no lease that could run out.
			t.state.Lapse()
		}
	}
	if t.bound && t.pin != "" && at-t.pulledAt > min(cmp.Or(t.config.PinnedTTL, time.Hour)/3, maxTick) {
		t.puller.keepPin()
		t.pulledAt = at
	}
	if t.state.Phase() == order.Fenced {
		graceful.Nudge(t.doubts)
	}
	t.keyed.HeldUp(t.trouble.describe(t.state.Phase(), t.state.Load(), t.config, at))
	warning := t.puller.proof.warning()
	if (warning != nil) != t.warned {
		t.warned = warning != nil
		t.Warn(warning)
	}
}
