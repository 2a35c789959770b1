package binder

import (
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/keymark"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// checkOrder refuses a consumer that cannot keep order per key.
func (e entity) checkOrder() {
	c, wanted := e.Consumer, e.subscription.Consumer.Config
	e.needsServer(11, "OrderBy")
	if c.PriorityPolicy != natsjs.PriorityPolicyPinned {
		e.fail(Finding{
			Code:    CodeOrderUnsafe,
			Problem: "it would give messages to several replicas at once",
			Wanted:  "priority_policy pinned_client", Found: e.show("priority_policy"),
			Fix: e.editConsumer(func(c *natsjs.ConsumerConfig) {
				natsconfig.Copy(c, wanted, "priority_policy", "priority_groups", "priority_timeout")
			}),
		})
	}
	if c.MaxDeliver > 0 {
		e.fail(Finding{
			Code:    CodeOrderUnsafe,
			Problem: "each takeover is a delivery, and the server would give up on a message and let its key go on; the service counts the attempts itself",
			Wanted:  "max_deliver unlimited", Found: e.show("max_deliver"),
			Fix: e.editConsumer(func(c *natsjs.ConsumerConfig) { c.MaxDeliver = -1 }),
		})
	}
	if len(c.BackOff) > 0 {
		e.fail(Finding{
			Code:    CodeOrderUnsafe,
			Problem: "with a backoff, the messages of a dead replica would come back at different times, and all keys wait for the last",
			Found:   e.show("backoff"),
			Fix:     e.editConsumer(func(c *natsjs.ConsumerConfig) { c.BackOff = nil }),
		})
	}
	if c.PinnedTTL > max(c.AckWait, wanted.PinnedTTL) && e.Action == plan.Bound {
		e.warn(Finding{
			Code:    CodeTakeoverSlow,
			Problem: "when a replica dies, all keys wait for its pin to expire, which takes longer than ack_wait",
			Wanted:  "priority_timeout " + wanted.PinnedTTL.String(), Found: e.show("priority_timeout"),
			Fix: e.editConsumer(func(c *natsjs.ConsumerConfig) { c.PinnedTTL = wanted.PinnedTTL }),
		})
	}
}

// checkOrderOnStream refuses partitions on a workqueue.
func (e entity) checkOrderOnStream() {
	if e.Stream.Retention != natsjs.WorkQueuePolicy {
		return
	}
	if e.subscription.Partitions() > 1 {
		e.fail(Finding{
			Code:    CodeOrderUnsafe,
			Problem: "each partition reads every message, and a workqueue gives a message to one consumer only",
			Fix:     "remove " + e.subscription.ConfigKey + ".partitions",
		})
	}
	_, hasDLQ := e.connection.DLQ()
	if !hasDLQ {
		e.fail(Finding{
			Code:    CodeOrderUnsafe,
			Problem: "without a DLQ, a message that has failed for good stays in a workqueue, and would hold up its key for ever",
			Fix:     "remove dlq.disabled",
		})
	}
}

// checkKeys refuses to give messages other keys while there are several partitions. Those
// are at different places in the stream, so each could leave a message to the other.
func (e entity) checkKeys(live natsjs.ConsumerConfig) {
	before := keymark.Parse(live.Metadata[wire.KeyMarks])
	after := keymark.Parse(e.subscription.Consumer.Config.Metadata[wire.KeyMarks])
	subjects, isChanged := keymark.Changed(before, after)
	if isChanged {
		e.fail(Finding{
			Code:    CodeRepartition,
			Problem: "the messages on " + subjects + " would move to other partitions, since their handler has gained, lost or changed its OrderBy",
			Fix:     "also change " + e.subscription.ConfigKey + ".partitions; the service then says how to move to the new number",
		})
	}
}

// checkFormerPartitions looks for the subscription's consumers of another number of
// partitions. The two sets must never work at once, and the new one must begin no later
// than where the old one has handled everything.
func (e entity) checkFormerPartitions(isNew bool) {
	whole, _, partitions := wire.SplitConsumer(e.Consumer.Durable)
	var names []string
	var next uint64
	inUse := false
	for _, found := range e.snapshot.Consumers[e.Stream.Name] {
		theirs, _, former := wire.SplitConsumer(found.Name)
		isOurs := slices.ContainsFunc(e.siblings, func(c plan.Change) bool { return c.Consumer.Durable == found.Name })
		if theirs != whole || former == partitions || isOurs || found.Created.IsZero() {
			continue
		}
		start := found.Delivered.Stream + 1
		if found.NumAckPending > 0 {
			start = found.AckFloor.Stream + 1
		}
		if len(names) == 0 || start < next {
			next = start
		}
		names = append(names, found.Name)
		inUse = inUse || isInUse(found.ConsumerInfo)
	}
	if len(names) == 0 {
		return
	}

	key := e.subscription.ConfigKey
	way := fmt.Sprintf("set %s.consumer to {deliver_policy: by_start_sequence, opt_start_seq: %d}", key, next)
	if e.Action == plan.Bound {
		way = fmt.Sprintf("create the new consumers with deliver_policy by_start_sequence and opt_start_seq %d", next)
	}
	switch {
	case inUse:
		e.fail(Finding{
			Code:    CodeRepartition,
			Problem: "replicas with another number of partitions still work on " + list(names),
			Fix:     "stop them all before you start this version, which then says where to go on from",
		})
	case isNew && !e.startsBy(next):
		e.fail(Finding{
			Code:    CodeRepartition,
			Problem: fmt.Sprintf("the number of partitions has changed, and the former consumers have handled everything before sequence %d", next),
			Found:   list(names), Fix: way,
		})
	case !e.subscription.IsFurtherPartition():
		e.warn(Finding{
			Code:    CodeFormerPartitions,
			Problem: "consumers of another number of partitions are left, and keep the stream from being trimmed",
			Found:   list(names), Fix: "delete each, as with: " + e.command("consumer rm", []string{e.Stream.Name, names[0]}),
		})
	}
}

// isInUse reports whether a replica pulls from a consumer, or keeps its messages alive.
func isInUse(c natsjs.ConsumerInfo) bool {
	isPinned := len(c.PriorityGroups) > 0 && c.PriorityGroups[0].PinnedClientID != ""
	isBusy := c.NumAckPending > 0 && c.Delivered.Last != nil && c.TimeStamp.Sub(*c.Delivered.Last) < c.Config.AckWait
	return c.NumWaiting > 0 || isPinned || isBusy
}

// startsBy reports whether someone has chosen a start for the consumer that skips
// nothing from a sequence on.
func (e entity) startsBy(sequence uint64) bool {
	if e.Consumer.DeliverPolicy == natsjs.DeliverByStartSequencePolicy {
		return e.Consumer.OptStartSeq <= sequence
	}
	isChosen := e.Action == plan.Bound || slices.Contains(e.subscription.Consumer.Stated, "deliver_policy")
	return e.Consumer.DeliverPolicy == natsjs.DeliverAllPolicy && (isChosen || sequence == 1)
}
