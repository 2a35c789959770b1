package planner

import (
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// retryQueue is the preset of the queue through which a retried dead letter reaches one
// subscription alone. Each subscription has a subject there, so the limit for a subject
// keeps a paused one from taking all the places.
var retryQueue = &kind{
	name: plan.KindRetry, key: "retry_queue", token: wire.RetryToken, role: plan.Queue, ackWait: 10 * time.Second,
	defaults: natsjs.StreamConfig{
		Retention: natsjs.WorkQueuePolicy, MaxConsumers: 10,
		MaxBytes: 16 * mib, MaxMsgs: 20_000, MaxMsgsPerSubject: 10_000,
		MaxMsgSize: -1, // A message that another stream has taken must fit here too.
	},
}

// newRetrySubscription returns the retry queue as the config describes it.
func (c *connection) newRetrySubscription() *subscription {
	var b block
	if c.RetryQueue != nil {
		b = *c.RetryQueue
	}
	b = c.withModes(b)
	s := newSubscription(retryQueue, b, newStream(retryQueue, b, c.service, c.name))
	s.defaultDurable = wire.RetryConsumer(c.service)
	s.handlers[">"] = Handler{Pattern: ">"}
	return s
}

// needsRetryQueue takes the rest of the plan. Unless the config asks for the queue, only
// a service that reads a log and provisions its own DLQ gets one. In a workqueue, a
// message that is published again reaches one consumer anyway.
func (c *connection) needsRetryQueue(planned plan.Connection) bool {
	if c.DLQ.Disabled {
		return false
	}
	if c.RetryQueue != nil {
		return !c.RetryQueue.Disabled && slices.ContainsFunc(planned.Subscriptions, plan.Subscription.TakesRetries)
	}
	readsLog := slices.ContainsFunc(planned.Subscriptions, func(s plan.Subscription) bool {
		stream, _ := planned.Stream(s.Stream)
		return s.TakesRetries() && stream.Serves(plan.Log)
	})
	return readsLog && c.Provisioning.Management == plan.Auto && c.dlq.management == plan.Auto
}

// planRetryQueue adds the queue after all the other streams, so that it is the last
// to be given storage.
func (c *connection) planRetryQueue(planned *plan.Connection) {
	if !c.needsRetryQueue(*planned) {
		return
	}
	s := c.newRetrySubscription()
	stream := s.stream.plan()
	stream.Optional = c.RetryQueue == nil

	relay := s.plan(c.bucket())
	relay.Policy = plan.Policy{
		Relays: true, Attempts: relay.Policy.Attempts, Retry: relay.Policy.Retry,
		Concurrency: relay.Policy.Concurrency, OutageLimit: new(time.Duration(0)),
	}
	// Each subscription has its own limit on attempts, so the service counts them.
	relay.Consumer.Config.MaxDeliver, relay.Consumer.MinAttempts = -1, 0
	// The retries that wait for one subscription must leave room for those of the others.
	relay.Consumer.Config.MaxAckPending = int(retryQueue.defaults.MaxMsgs)

	planned.Streams = append(planned.Streams, stream)
	planned.Subscriptions = append(planned.Subscriptions, relay)
	// The service puts back the retries that it has taken and cannot start.
	planned.Publications = append(planned.Publications, plan.Publication{
		Subject: relay.Prefix + ">", Kind: retryQueue.name, Stream: stream.Name(), Own: true,
	})
}

// checkRetryQueue checks a retry_queue that the config asks for.
func (c *connection) checkRetryQueue(problems *configfile.Problems) {
	if c.RetryQueue == nil || c.RetryQueue.Disabled {
		return
	}
	queue, path := c.newRetrySubscription().stream, c.path+retryQueue.key
	queue.check(problems, path+".")
	if c.DLQ.Disabled {
		problems.Add(path, "it needs the DLQ, for a retry that fails again; set dlq: true")
	}
	for _, other := range c.neededStreams() {
		if other.name() == queue.name() {
			problems.Add(path+".stream.name", "%s is also the stream of %s; the retry queue needs one of its own", other.name(), other.key)
		}
	}
}
