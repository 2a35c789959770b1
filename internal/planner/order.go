package planner

import (
	"fmt"
	"maps"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/keymark"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	// maxPartitions is low because every partition reads every message.
	maxPartitions = 64
	// keyedAckWait is how long the keys of a dead replica wait, and a little more than a
	// living one may stall without losing them.
	keyedAckWait = 5 * time.Second
	// pinTimeout is shorter, so that the pin is free by then.
	pinTimeout = 2 * time.Second
)

func (s *subscription) keepsOrder() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.handlers)), func(h Handler) bool { return h.Keyed })
}

// partitions returns the plan of the subscription or, if it keeps order, of each of
// its partitions.
func (s *subscription) partitions(bucket string) []plan.Subscription {
	if !s.keepsOrder() {
		return []plan.Subscription{s.plan(bucket)}
	}
	all := make([]plan.Subscription, max(s.config.Partitions, 1))
	for i := range all {
		all[i] = s.plan(bucket)
		all[i].Policy.Order = &plan.Order{Partition: i, Partitions: len(all)}
		s.pin(all[i])
		for r := range all[i].Routes {
			if i > 0 { // A handler announces itself once.
				all[i].Routes[r].Announcement = ""
			}
		}
	}
	if len(all) > 1 {
		marks := s.keyMarks().String()
		for _, partition := range all {
			config := &partition.Consumer.Config
			config.Metadata = withEntry(config.Metadata, wire.KeyMarks, marks)
		}
	}
	return all
}

// pin makes a partition's consumer one that can give the order.
func (s *subscription) pin(partition plan.Subscription) {
	config, order := &partition.Consumer.Config, partition.Policy.Order
	config.Durable = wire.PartitionConsumer(config.Durable, order.Partition, order.Partitions)
	config.PriorityPolicy, config.PriorityGroups, config.PinnedTTL = natsjs.PriorityPolicyPinned, []string{wire.OrderGroup}, pinTimeout
	// Each takeover is a delivery, so the service counts the attempts itself.
	config.MaxDeliver, partition.Consumer.MinAttempts = -1, 0
	if !s.stated.has("ack_wait") {
		config.AckWait = keyedAckWait
	}
}

// keyMarks calls the key functions, to tell them from those of other versions.
func (s *subscription) keyMarks() keymark.Marks {
	marks := keymark.Marks{}
	for pattern, h := range s.handlers {
		mark := keymark.Unkeyed
		if h.Keyed {
			mark = keymark.Of(s.prefix, pattern, h.KeyOf)
		}
		marks[s.prefix+pattern] = mark
	}
	return marks
}

// checkOrder refuses what cannot go together with order per key.
func (s *subscription) checkOrder(problems *configfile.Problems, c *connection, path string) {
	keepsOrder, hasBatches := s.keepsOrder(), false
	for _, h := range s.handlers {
		hasBatches = hasBatches || h.BatchSize > 0
	}
	isQueue := s.stream.management == plan.Auto && s.stream.plan().Config.Retention == natsjs.WorkQueuePolicy
	partitioned := s.config.Partitions > 1
	_, _, looksLikePartition := wire.SplitConsumer(s.consumer(nil).Name())
	report(problems, path, []rule{
		{s.config.Partitions > maxPartitions, ".partitions", fmt.Sprint("must be at most ", maxPartitions, ", since each partition reads every message")},
		{partitioned && !keepsOrder && len(s.handlers) > 0, ".partitions", "has no effect, since no handler of the subscription has OrderBy"},
		{partitioned && keepsOrder && isQueue, ".partitions",
			"more than one takes a log, since each partition reads every message and a workqueue gives a message to one consumer only; use a topic"},
		{keepsOrder && hasBatches, "", "a batch handler cannot have OrderBy, or share a subscription with a handler that has it"},
		{keepsOrder && isQueue && c.DLQ.Disabled, "",
			"OrderBy on a workqueue needs the DLQ, or a message that has failed for good would hold up its key for ever"},
		{keepsOrder && looksLikePartition > 1, "", "the name of its consumer ends like that of a partition, as in _1of2; choose another"},
	})
}
