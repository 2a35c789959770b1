package binder

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func (e entity) checkConsumer() {
	if e.denied(e.Stream.Name, e.Consumer.Durable) {
		return
	}
	found, exists := e.snapshot.Consumer(e.Stream.Name, e.Consumer.Durable)
	if !exists && e.Action == plan.Bound {
		e.fail(Finding{
			Code:    CodeConsumerMissing,
			Problem: "the consumer is externally managed and does not exist",
			Fix:     e.create(),
		})
		return
	}
	e.checkChange()
	e.checkOwner(found)
	e.checkProtocol()
	e.checkFilters()
	e.checkHolders()
	e.checkTiming(found)
	e.checkRetries()
	_, hasStream := e.streams[e.Stream.Name]
	if hasStream {
		e.checkAttempts()
		e.checkLoop()
		e.checkRivals()
		e.checkFormerPartitions(found.Delivered.Consumer == 0)
		e.checkBackfills()
	}
	if e.subscription.Policy.Order != nil {
		e.checkOrder()
		e.checkOrderOnStream()
		e.checkKeys(found.Config)
	}
}

// checkOwner keeps two services from sharing a consumer because their names for it
// happen to be the same.
func (e entity) checkOwner(found plan.FoundConsumer) {
	ours, theirs := e.subscription.Consumer.Config.Metadata[wire.Owner], found.Config.Metadata[wire.Owner]
	if ours != "" && theirs != "" && ours != theirs {
		e.fail(Finding{
			Code:    CodeFilterClaimed,
			Problem: "it belongs to service " + theirs + ", so each would get some of the other's messages",
			Fix:     "rename the subscription, or set " + e.Key("durable_name"),
		})
	}
}

func (e entity) checkProtocol() {
	c := e.Consumer
	if c.AckPolicy != natsjs.AckExplicitPolicy {
		e.fail(Finding{
			Code:    CodeAckPolicy,
			Problem: "a message would count as handled without an ack of its own",
			Wanted:  "ack_policy explicit", Found: e.show("ack_policy"),
			Fix: e.editConsumer(func(c *natsjs.ConsumerConfig) { c.AckPolicy = natsjs.AckExplicitPolicy }),
		})
	}
	if c.DeliverSubject != "" {
		e.fail(Finding{
			Code:    CodePushConsumer,
			Problem: "it is a push consumer, and the service pulls",
			Found:   e.show("deliver_subject"),
			Fix:     e.editConsumer(func(c *natsjs.ConsumerConfig) { c.DeliverSubject, c.DeliverGroup = "", "" }),
		})
	}
	if c.HeadersOnly {
		e.fail(Finding{
			Code:    CodeHeadersOnly,
			Problem: "it delivers no payloads",
			Fix:     e.editConsumer(func(c *natsjs.ConsumerConfig) { c.HeadersOnly = false }),
		})
	}
}

func (e entity) checkFilters() {
	filters, handled := natsconfig.Filters(*e.Consumer), e.subscription.Subjects()
	missing := subject.SetOf(filters...).Uncovered(handled)
	if len(missing) > 0 {
		problem := "the filter misses subjects that the service handles"
		if e.Action == plan.Bound && e.Stream.Retention == natsjs.LimitsPolicy {
			problem += "; a wider one does not go back for the messages that are stored on them, which takes jetbind replay"
		}
		e.fail(Finding{
			Code: CodeFilterUncovered, Problem: problem,
			Wanted: list(missing), Found: list(filters),
			Fix: e.setFilters(slices.Concat(filters, missing)),
		})
	}
	unhandled := slices.DeleteFunc(slices.Clone(filters), func(filter string) bool {
		return subject.AnyOverlap(handled, filter)
	})
	if len(unhandled) > 0 {
		fix := "add handlers for them or, once no replica has any, set provisioning.prune_filters"
		if e.Action == plan.Bound {
			kept := slices.DeleteFunc(slices.Clone(filters), func(f string) bool { return slices.Contains(unhandled, f) })
			fix = "add handlers for them, or: " + e.setFilters(slices.Concat(kept, handled))
		}
		e.warn(Finding{
			Code:    CodeFilterWider,
			Problem: "it receives subjects that no handler takes; they are retried and then dead-lettered",
			Found:   list(unhandled), Fix: fix,
		})
	}
	a, b, clash := subject.PartialOverlap(filters)
	if clash && e.Action != plan.Bound {
		e.needsServer(12, fmt.Sprintf("a pair of filters that partly overlap (%s and %s)", a, b))
	}
}

func (e entity) setFilters(filters []string) string {
	return e.editConsumer(func(c *natsjs.ConsumerConfig) { natsconfig.SetFilters(c, subject.Minimize(filters)) })
}

func (e entity) checkHolders() {
	holders := e.subscription.Holders
	isInUse := slices.Contains(e.planned.Holders, holders)
	filter, _, consumed := subject.FirstOverlap(natsconfig.Filters(*e.Consumer), []string{holders})
	if holders == "" || !consumed || !isInUse && !e.Stream.AllowMsgSchedules {
		return
	}
	f := Finding{
		Code:    CodeHoldersConsumed,
		Problem: "it would receive the holders of schedules, and acking a holder deletes its schedule",
		Wanted:  "no overlap with " + holders, Found: filter,
		Fix: e.setFilters(e.subscription.Subjects()),
	}
	if isInUse {
		e.fail(f)
	} else {
		e.warn(f)
	}
}

// shortestAckWait leaves room for a keep-alive's round trip. NACK's default is 1ns.
const shortestAckWait = 50 * time.Millisecond

func (e entity) checkTiming(found plan.FoundConsumer) {
	c, interval := e.Consumer, e.subscription.Policy.KeepAlive
	wait := c.AckWait
	if len(c.BackOff) > 0 {
		wait = c.BackOff[0]
	}
	switch {
	case wait <= 0:
	case wait < shortestAckWait:
		e.warn(Finding{
			Code:    CodeAckWaitShort,
			Problem: "ack_wait is over before an ack can arrive, so messages are delivered again while they are handled",
			Wanted:  "at least " + shortestAckWait.String(), Found: wait.String(),
			Fix: e.editConsumer(func(c *natsjs.ConsumerConfig) {
				c.AckWait, c.BackOff = max(e.subscription.Consumer.Config.AckWait, 3*interval, time.Second), nil
			}),
		})
	case wait < interval:
		e.warn(Finding{
			Code:    CodeAckWaitShort,
			Problem: "ack_wait is shorter than ack_extension.interval, so the service extends more often than configured",
			Wanted:  "at least " + interval.String(), Found: wait.String(),
			Fix: "lower ack_extension.interval, or: " + e.editConsumer(func(c *natsjs.ConsumerConfig) { c.AckWait, c.BackOff = 3*interval, nil }),
		})
	}
	if c.InactiveThreshold > 0 {
		e.warn(Finding{
			Code:    CodeConsumerExpires,
			Problem: "the server deletes it, and its position, if the service is away for that long",
			Found:   e.show("inactive_threshold"),
			Fix:     e.editConsumer(func(c *natsjs.ConsumerConfig) { c.InactiveThreshold = 0 }),
		})
	}
	if found.Paused && c.PauseUntil != nil {
		e.warn(Finding{
			Code:    CodeConsumerPaused,
			Problem: "it delivers nothing until " + c.PauseUntil.Format(time.RFC3339),
			Fix:     e.editConsumer(func(c *natsjs.ConsumerConfig) { c.PauseUntil = nil }),
		})
	}
}

func (e entity) checkRetries() {
	needed := e.subscription.Consumer.MinAttempts
	if e.Consumer.MaxDeliver > 0 && e.Consumer.MaxDeliver < needed {
		e.warn(Finding{
			Code:    CodeRetriesUnused,
			Problem: "its max_deliver ends a message's attempts before the last of the retry delays",
			Wanted:  fmt.Sprint("at least ", needed), Found: e.show("max_deliver"),
			Fix: "remove some delays, or: " + e.editConsumer(func(c *natsjs.ConsumerConfig) { c.MaxDeliver = needed }),
		})
	}
}

func (e entity) checkAttempts() {
	if e.subscription.Policy.Order != nil {
		return // The service counts them, and checkOrder sees to it that the server does not.
	}
	workqueue := e.Stream.Retention == natsjs.WorkQueuePolicy
	if e.Consumer.MaxDeliver > 0 {
		e.checkLastAttempt(workqueue)
		return
	}
	_, hasDLQ := e.connection.DLQ()
	if !hasDLQ || !workqueue || e.subscription.Policy.Relays {
		return
	}
	f := Finding{
		Code:    CodeUnlimitedDeliveries,
		Problem: "max_deliver is unlimited, and so is the config's: a failing message is retried for ever",
		Fix:     "set consumer.max_deliver",
	}
	own := e.subscription.Policy.Attempts
	if own > 0 {
		f.Problem = fmt.Sprintf("max_deliver is unlimited; the service itself dead-letters a message after %d attempts", own)
		f.Fix = e.editConsumer(func(c *natsjs.ConsumerConfig) { c.MaxDeliver = own })
	}
	e.warn(f)
}

// checkLastAttempt makes sure that a message is found after the server has given up on
// it: by sweeping, which is reading what is left in a workqueue, or by a stored advisory.
func (e entity) checkLastAttempt(workqueue bool) {
	captures, _ := e.snapshot.TakersOf(wire.MaxDeliveries + e.Stream.Name + "." + e.Consumer.Durable)
	if len(captures) > 0 || workqueue && !e.snapshot.Streams[e.Stream.Name].Unreadable {
		return
	}
	f := Finding{
		Code:    CodeExhaustedUnseen,
		Problem: "a crash on the last attempt could go unnoticed: only a workqueue can be swept, and no stream captures the max-deliveries advisory",
		Found:   e.show("max_deliver"),
		Fix:     "let the service count the attempts: " + e.editConsumer(func(c *natsjs.ConsumerConfig) { c.MaxDeliver = -1 }),
	}
	if workqueue {
		f.Problem = "a crash on the last attempt could go unnoticed: the service may not sweep the stream, and no stream captures the max-deliveries advisory"
		f.Fix = fmt.Sprintf("add %q to the user's publish permissions", "$JS.API.STREAM.MSG.GET."+e.Stream.Name)
	}
	e.warn(f)
}

// checkLoop follows the dead letters, to see whether they come back to the consumer.
func (e entity) checkLoop() {
	dlq, hasDLQ := e.connection.DLQ()
	if !hasDLQ {
		return
	}
	name := dlq.Name()
	letters := e.follow(name).into(e.Stream.Name)
	r := e.streams[name].RePublish
	if r != nil {
		republished := e.follow(name).transform(subject.SetOf(name), cmp.Or(r.Source, ">"), r.Destination)
		for _, again := range republished.Patterns() {
			letters = append(letters, e.follow(again).into(e.Stream.Name)...)
		}
	}
	filter, letter, loops := subject.FirstOverlap(natsconfig.Filters(*e.Consumer), letters.Patterns())
	if loops {
		fix := "keep the dead letters in a stream that does not feed this one"
		if !subject.AnyOverlap(e.subscription.Subjects(), letters.Patterns()...) {
			fix += ", or: " + e.setFilters(e.subscription.Subjects())
		}
		e.fail(Finding{
			Code:    CodeDLQLoop,
			Problem: fmt.Sprintf("it would receive the service's own dead letters, as %s", letter),
			Found:   "filter " + filter,
			Fix:     fix,
		})
	}
}

// checkRivals looks for other consumers of a workqueue that have the same subjects:
// those that exist, and those that the service is about to create or widen.
func (e entity) checkRivals() {
	if e.Stream.Retention != natsjs.WorkQueuePolicy {
		return
	}
	filters := natsconfig.Filters(*e.Consumer)
	checkRival := func(name string, config natsjs.ConsumerConfig) {
		ours, theirs, clash := subject.FirstOverlap(filters, natsconfig.Filters(config))
		if clash && name != e.Consumer.Durable {
			e.fail(Finding{
				Code:    CodeFilterClaimed,
				Problem: fmt.Sprintf("consumer %s already receives %s, and a workqueue gives each subject to one consumer", name, ours),
				Wanted:  ours, Found: name + " with filter " + theirs,
				Fix: "narrow one of the two filters, or share that consumer with consumer.durable_name: " + name,
			})
		}
	}
	for _, rival := range e.snapshot.Consumers[e.Stream.Name] {
		if !hasUnknownFilter(rival) {
			checkRival(rival.Name, rival.Config)
		}
	}
	for _, sibling := range e.siblings {
		if sibling.Consumer.Durable == e.Consumer.Durable {
			break // a clash with a later one is reported on that one
		}
		if sibling.Writes() {
			checkRival(sibling.Consumer.Durable, *sibling.Consumer)
		}
	}
}
