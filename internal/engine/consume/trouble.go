package consume

import (
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/order"
)

// fullPatience is how long a key may fill a term before health names it.
const fullPatience = time.Second

// trouble puts into words what has held up a term for too long.
type trouble struct {
	fencedSince instant
	fullSince   instant // 0 unless the term is full
}

// describe returns "" if nothing has.
func (tr *trouble) describe(phase order.Phase, load order.Load, consumer natsjs.ConsumerConfig, at instant) string {
	if phase == order.Fenced && at-tr.fencedSince > 2*ackWait(consumer) {
		return "nothing starts until the messages that were delivered earlier have come again; " +
			"another client still holds some, or gave them a retry delay before order was turned on"
	}
	if !load.Full || load.Queued < 2 {
		tr.fullSince = 0
		return ""
	}
	if tr.fullSince == 0 {
		tr.fullSince = at
	}
	if at-tr.fullSince < fullPatience {
		return ""
	}
	limit := fmt.Sprintf("max_ack_pending (%d)", consumer.MaxAckPending)
	if load.Heavy {
		limit = "the memory for waiting messages"
	}
	return fmt.Sprintf("the messages of key %.200q have filled %s, so other keys wait too", load.Key, limit)
}
