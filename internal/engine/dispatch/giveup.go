package dispatch

import (
	"context"
	"errors"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// deadLetter gives up on a delivery. The message leaves its stream only once its
// letter is stored.
func (p *Dispatcher) deadLetter(ctx context.Context, d *consume.Delivery, result Result) consume.Settlement {
	result.Outcome = DeadLettered
	l := p.letter(d.Binding, d.Stored(), result)
	if p.Partitioned && (d.KeyErr != nil || result.Pattern == "") {
		l.Reason = letter.InEveryPartition + l.Reason
	}
	if p.Recheck != nil && d.Header["x-dead-letter-reason"] != nil {
		p.Recheck()
	}
	err := p.offer(ctx, l)
	switch {
	case err == nil:
		p.report(result)
		return consume.Term(wire.DeadLettered)
	case errors.Is(err, errNotTaken):
		p.report(result)
		p.givenUp.add(d.Sequence, d.StoredAt)
		return p.leave(d)
	}
	// The retries run off the worker, so that a full DLQ does not hold up the healthy
	// messages. The source waits for this goroutine, as it holds the delivery until then.
	go func() {
		err := p.DeadLetters.Insist(ctx, l)
		if err != nil {
			d.Settle(d.Nak(0))
			return
		}
		p.report(result)
		d.Settle(consume.Term(wire.DeadLettered))
	}()
	return consume.Later
}

// offer makes the first try at storing a letter.
func (p *Dispatcher) offer(ctx context.Context, l letter.Letter) error {
	err := p.DeadLetters.Try(ctx, l)
	if p.Abandoned != nil {
		p.Abandoned(l.Header)
	}
	return err
}

// leave keeps a message in its stream when nothing has taken its dead letter.
func (p *Dispatcher) leave(d *consume.Delivery) consume.Settlement {
	switch {
	case p.Private || d.Binding.Stream.Config.Retention == natsjs.LimitsPolicy:
		return consume.Term("no dead letter stream") // Settling deletes nothing here.
	case d.Binding.Consumer.Config.MaxDeliver > 0:
		return d.Nak(time.Millisecond) // Using up its deliveries frees its place under max_ack_pending.
	}
	return d.Nak(time.Hour)
}

func (p *Dispatcher) letter(b *consume.Binding, m link.Stored, result Result) letter.Letter {
	l := letter.Letter{
		Subject: m.Subject, Header: m.Header, Data: m.Data, Sequence: m.Sequence, StoredAt: m.Time,
		Service: p.Service, Stream: b.Consumer.Stream, Consumer: b.Consumer.Name,
		Reason: Reason(result.Err), Attempts: result.Attempt, FailedAt: time.Now(),
		Terminated: VerdictOf(result.Err) == DeadLettered,
	}
	if p.Partitioned {
		l.Consumer = wire.WholeConsumer(l.Consumer) // A retry goes to whichever partition has the key by then.
	}
	if p.Private {
		l.Consumer = "" // All the replicas fail alike, and that is one case.
	}
	if p.Amend != nil {
		p.Amend(&l)
	}
	return l
}
