package consume

import (
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// caution keeps a message that kills its process from taking others to the DLQ.
//
// Messages that were held together come due together, so a large pull would
// fetch the killer with the same neighbours each time, until all of them had run
// out of attempts. A loop that starts while messages are unsettled may be the
// successor of such a process. It therefore pulls one message at a time, and lets
// one that is short of attempts finish before it pulls the next.
type caution struct {
	// suspects is the sequence up to which messages were out at the start. It is 0
	// once the caution is over, or if there was no reason for it.
	suspects uint64
	// aloneFrom is the first attempt that runs alone.
	aloneFrom int
	// patience is how long after its last sighting a suspect can still come due.
	patience time.Duration
	until    instant
}

// newCaution takes the limit on attempts, which is below 1 if there is none.
func newCaution(info *natsjs.ConsumerInfo, attempts int, at instant) caution {
	if info.NumAckPending == 0 || attempts == 1 {
		return caution{}
	}
	// After a single crash, whose cause is rarely a message, everything comes back as
	// a second attempt. Where attempts can be spared, those run at full concurrency.
	aloneFrom := 3
	if attempts == 2 || attempts == 3 {
		aloneFrom = 2
	}
	patience := 2 * ackWait(info.Config)
	return caution{suspects: info.Delivered.Stream, aloneFrom: aloneFrom, patience: patience, until: at + patience}
}

func (c *caution) active() bool { return c.suspects > 0 }

// waiting reports whether only news of the consumer can end the caution now.
func (c *caution) waiting(at instant) bool { return c.active() && at < c.until }

// screen marks a delivery that must run alone.
func (c *caution) screen(d *Delivery, at instant) {
	if !c.active() {
		return
	}
	d.Alone = d.Attempt >= c.aloneFrom
	switch {
	case d.Attempt > 1 && d.Sequence <= c.suspects:
		c.until = at + c.patience
	case d.Attempt == 1 && at >= c.until:
		// The server prefers redeliveries, so a new message shows that none is due.
		c.suspects = 0
	}
}

// review ends the caution once the suspects are settled, as they soon are when a
// living replica held them.
func (c *caution) review(info *natsjs.ConsumerInfo) {
	if info.NumAckPending == 0 || info.AckFloor.Stream >= c.suspects {
		c.suspects = 0
	}
}
