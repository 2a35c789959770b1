package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// requeueWidth is how many retries are put back in their queue at once.
const requeueWidth = 32

var errNotARetry = &dispatch.Verdict{
	Outcome: dispatch.DeadLettered,
	Cause:   errors.New("it is in the retry queue, but is not the retry of a dead letter"),
}

type consumerID struct{ stream, name string }

// entrance is a [consume.Entrance] or, where order is kept, a [consume.KeyedEntrance].
type entrance interface {
	Host(running context.Context, carrier *consume.Delivery, retry wire.Retry) (consume.Settlement, bool)
}

// entrances has a way in for each subscription that can be given retries.
type entrances map[consumerID]entrance

func newEntrances(c plan.Connection) entrances {
	all := entrances{}
	for _, s := range c.Subscriptions {
		switch {
		case !s.TakesRetries():
		case s.Policy.Order != nil:
			all[consumerID{s.Stream, wire.WholeConsumer(s.Consumer.Name())}] = consume.NewKeyedEntrance(s.Partitions())
		default:
			all[consumerID{s.Stream, s.Consumer.Name()}] = consume.NewEntrance()
		}
	}
	return all
}

// find takes the name of a consumer, or of one of its partitions. It returns nil if there is none.
func (all entrances) find(stream, consumer string) entrance {
	return cmp.Or(all[consumerID{stream, consumer}], all[consumerID{stream, wire.WholeConsumer(consumer)}])
}

// open leads the entrance of a loop's subscription, if it has one, to the loop.
func (all entrances) open(loop pullLoop) {
	consumer := loop.Binding().Consumer
	switch entrance := all.find(consumer.Stream, consumer.Name).(type) {
	case *consume.Entrance:
		entrance.Open(loop.(*consume.Loop))
	case *consume.KeyedEntrance:
		entrance.Open(loop.(*consume.Keyed))
	}
}

// relay handles the messages of the retry queue, by passing each to the subscription
// that it names. The queue has one consumer for them all, so the relay takes whatever
// comes and lines it up by subscription. That way none waits for another.
type relay struct {
	*subscription
	api       link.API
	entrances entrances
	// strays is for the messages that no subscription of this replica takes.
	strays   *dispatch.Dispatcher
	requeues chan struct{}
}

// relayRetries makes options those of the retry queue's loop.
func (w *workload) relayRetries(s *subscription, d *dispatch.Dispatcher, options *consume.Options) {
	r := &relay{subscription: s, api: w.api, entrances: w.entrances, strays: d, requeues: make(chan struct{}, requeueWidth)}
	d.Amend = asOriginal
	options.Handle = r.handle
	options.MaxKeepAlive = math.MaxInt64 // The subscription that runs a retry applies its own limit.
}

func (r *relay) handle(carrier *consume.Delivery) consume.Settlement {
	retry, _ := wire.ParseRetry(carrier.Subject, carrier.Header)
	entrance := r.entrances.find(retry.Stream, retry.Consumer)
	if entrance == nil {
		return r.strays.Handle(r.handlers, carrier)
	}
	for {
		settlement, handled := entrance.Host(r.running, carrier, retry)
		if handled {
			return settlement
		}
		err := r.requeue(carrier, retry)
		if err == nil {
			return consume.Ack
		}
		if r.running.Err() != nil {
			return carrier.Nak(0)
		}
	}
}

// requeue stores a copy of a retry that was not tried, for any replica to take. A Nak
// would do the same at the cost of an attempt, and waiting must use up none.
func (r *relay) requeue(carrier *consume.Delivery, retry wire.Retry) error {
	r.requeues <- struct{}{}
	defer func() { <-r.requeues }()
	header := maps.Clone(retry.Header)
	header.Set(wire.RetrySpent, strconv.Itoa(retry.Spent+carrier.Attempt-1))
	// The ID is new each time. A copy that was taken for a duplicate would be lost.
	id, _, _ := strings.Cut(header.Get(wire.MsgID), "~")
	header.Set(wire.MsgID, id+"~"+nuid.Next())

	ctx, cancel := context.WithTimeout(r.handlers, link.PublishTimeout)
	defer cancel()
	_, err := r.api.Publish(ctx, &nats.Msg{Subject: carrier.Subject, Header: header, Data: carrier.Data})
	return err
}

// strayHandler fails the retries for which this replica has no subscription. A newer
// replica may have it, so they are tried again before they become dead letters.
var strayHandler = Handler{Prepare: func(Route) func(context.Context, Call) error {
	return func(_ context.Context, call Call) error {
		retry, isRetry := wire.ParseRetry(call.Subject, call.Header)
		if !isRetry {
			return errNotARetry
		}
		return fmt.Errorf("%w: the service has no subscription with consumer %s/%s; it may have been renamed or removed",
			dispatch.ErrNoHandler, retry.Stream, retry.Consumer)
	}
}}

// asOriginal makes the letter of a message in the retry queue one of the message that
// it stands for. It keeps the time at which the retry was stored, which makes it a new case.
func asOriginal(l *letter.Letter) {
	retry, isRetry := wire.ParseRetry(l.Subject, l.Header)
	if isRetry {
		l.Subject, l.Header, l.Sequence = retry.Subject, retry.Header, retry.Sequence
		l.Stream, l.Consumer = retry.Stream, retry.Consumer
	}
}
