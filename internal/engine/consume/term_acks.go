package consume

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/engine/order"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// barrier changes nothing, and is answered once the server has stored all that was sent
// before it. A replicated consumer answers a keep-alive at once, even from a leader that
// was cut off, so there it is an ack, for the sequence 0 that no message has. A workqueue
// on one server would not answer that, and needs no more than a keep-alive.
func (t *term) barrier() ack {
	consumer := t.Binding().Consumer
	if consumer.Cluster != nil && len(consumer.Cluster.Replicas) > 0 {
		return ack{wire.AckSubject(consumer.Stream, consumer.Name, 0), Ack}
	}
	return ack{wire.AckSubject(consumer.Stream, consumer.Name, link.UnusedSequence), inProgress}
}

// isDirect reports whether the consumer is on a single server, to which api is connected.
func isDirect(api link.API, b *Binding) bool {
	home := b.Stream.Cluster
	return b.Consumer.Cluster == nil && api.Domain == "" && home != nil && home.Leader == api.Conn.ConnectedServerName()
}

func (t *term) sendSettlements(tasks []*task) {
	if len(tasks) == 0 {
		return
	}
	acks := make([]ack, len(tasks))
	for i, settled := range tasks {
		acks[i] = ack{settled.delivery.Reply, settled.settlement}
	}
	t.receipts.send(&burst{tasks: tasks, direct: t.direct}, acks, t.acks.currentRoute())
}

// renew keeps the held messages alive, and repeats the acks that were not confirmed.
func (t *term) renew(at instant) {
	t.receipts.forget(at - ackWait(t.config))
	if !t.API.Conn.IsConnected() {
		return
	}
	alive, unconfirmed := t.state.Renewals(at)
	t.sendSettlements(tasksOf(unconfirmed))

	var tasks []*task
	var acks []ack
	for _, held := range tasksOf(alive) {
		if t.isOverdue(held, at) {
			continue
		}
		tasks = append(tasks, held)
		acks = append(acks, ack{held.delivery.Reply, inProgress})
	}
	if len(tasks) > 0 {
		t.receipts.send(&burst{tasks: tasks, renews: true, direct: t.direct}, append(acks, t.barrier()), t.acks.currentRoute())
	}
}

// isOverdue reports, and logs, whether a handler has run for too long to be waited for.
func (t *term) isOverdue(running *task, at instant) bool {
	began := instant(running.began.Load())
	if began == 0 || at-began < t.MaxKeepAlive {
		return false
	}
	t.Log.Warn("a handler outlasted ack_extension.max_duration; its partition will be taken over, and its message run again",
		"subject", running.delivery.Subject, "sequence", running.Sequence, "max_duration", t.MaxKeepAlive)
	return true
}

func tasksOf(messages []*order.Message[*task]) []*task {
	tasks := make([]*task, len(messages))
	for i, m := range messages {
		tasks[i] = m.Body
	}
	return tasks
}

func (t *term) takeReceipts(at instant) {
	for _, b := range t.receipts.take() {
		for _, confirmed := range b.tasks {
			if b.renews {
				t.state.Renewed(&confirmed.Message, b.sent, at)
			} else {
				t.state.Settled(&confirmed.Message)
			}
		}
	}
}

// leaveCrashNote lets the other replicas know how many attempts the held messages have used.
func (t *term) leaveCrashNote(at instant) {
	if at-t.notedAt < crashNoteInterval {
		return
	}
	t.notedAt = at
	note, hasNews := t.state.CrashNote(at)
	if hasNews {
		t.keyed.Seat.Leave(note)
	}
}

// handOver leaves the consumer so that the next term can open its fence at once. If
// any step fails, that term waits for ack_wait or for the pin to expire instead.
func (t *term) handOver() error {
	held, note := t.state.HandBack(now())
	consumer := t.Binding().Consumer
	if !t.API.Conn.IsConnected() {
		if len(held) == 0 {
			return nil
		}
		return fmt.Errorf("consumer %s: %d messages were not handed back, and will be delivered again after ack_wait: %w",
			consumer.Name, len(held), link.ErrDisconnected)
	}
	route := t.acks.currentRoute()
	for _, m := range held {
		_ = t.API.Conn.Publish(route.Confine(m.Body.delivery.Reply), []byte(handBack))
	}
	t.keyed.Seat.Leave(note)
	if t.pin == "" {
		return nil
	}

	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	barrier := t.barrier()
	_, _ = t.API.Request(ctx, &nats.Msg{Subject: route.Confine(barrier.subject), Data: []byte(barrier.body)}, link.AckTimeout)
	// The server would as readily drop the pin of another replica.
	info, err := t.API.Consumer(ctx, consumer.Stream, consumer.Name)
	if err == nil && pinOf(info) == t.pin {
		err = t.API.Call(ctx, "CONSUMER.UNPIN."+consumer.Stream+"."+consumer.Name, map[string]string{"group": info.PriorityGroups[0].Group}, nil)
	}
	if err != nil {
		t.Log.Debug("the pin was not given up; it will expire", "consumer", consumer.Name, "error", err)
	}
	return nil
}
