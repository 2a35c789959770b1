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
	"github.com/jetbind/jetbind/provisioning"
)

func (e entity) checkConsumer() {
	if e.denied(e.Stream.Name, e.Consumer.Durable) {
		return
	}
	found, exists := e.snapshot.Consumer(e.Stream.Name, e.Consumer.Durable)
	if !exists && e.Action == provisioning.Bound {
		e.fail(Finding{
			Code:    consumerMissing,
			Problem: "the consumer is externally managed and does not exist",
			Fix:     e.create(),
		})
		return
	}
	e.checkChange()
	e.checkProtocol()
	e.checkFilters()
	e.checkHolders()
	e.checkTiming(found)
	e.checkRetries()
	if _, known := e.streams[e.Stream.Name]; known {
		e.checkAttempts()
		e.checkLoop()
		e.checkRivals()
	}
}

func (e entity) checkProtocol() {
	c := e.Consumer
	if c.AckPolicy != natsjs.AckExplicitPolicy {
		e.fail(Finding{
			Code:    ackPolicy,
			Problem: "a message would count as handled without an ack of its own",
			Wanted:  "ack_policy explicit", Found: e.show("ack_policy"),
			Fix: e.editConsumer(func(c *natsjs.ConsumerConfig) { c.AckPolicy = natsjs.AckExplicitPolicy }),
		})
	}
	if c.DeliverSubject != "" {
		e.fail(Finding{
			Code:    pushConsumer,
			Problem: "it is a push consumer, and the service pulls",
			Found:   e.show("deliver_subject"),
			Fix:     e.editConsumer(func(c *natsjs.ConsumerConfig) { c.DeliverSubject, c.DeliverGroup = "", "" }),
		})
	}
	if c.HeadersOnly {
		e.fail(Finding{
			Code:    headersOnly,
			Problem: "it delivers no payloads",
			Fix:     e.editConsumer(func(c *natsjs.ConsumerConfig) { c.HeadersOnly = false }),
		})
	}
}

func (e entity) checkFilters() {
	filters := natsconfig.Filters(*e.Consumer)
	if missing := subject.SetOf(filters...).Uncovered(e.planned.Handled); len(missing) > 0 {
		e.fail(Finding{
			Code:    filterUncovered,
			Problem: "the filter misses subjects that the service handles",
			Wanted:  list(missing), Found: list(filters),
			Fix: e.setFilters(slices.Concat(filters, missing)),
		})
	}
	unhandled := slices.DeleteFunc(slices.Clone(filters), func(filter string) bool {
		_, _, overlaps := subject.FirstOverlap([]string{filter}, e.planned.Handled)
		return overlaps
	})
	if len(unhandled) > 0 {
		fix := "add handlers for them or, once no replica has any, set provisioning.prune_filters"
		if e.Action == provisioning.Bound {
			kept := slices.DeleteFunc(slices.Clone(filters), func(f string) bool { return slices.Contains(unhandled, f) })
			fix = "add handlers for them, or: " + e.setFilters(slices.Concat(kept, e.planned.Handled))
		}
		e.warn(Finding{
			Code:    filterWider,
			Problem: "it receives subjects that no handler takes; they are retried and then dead-lettered",
			Found:   list(unhandled), Fix: fix,
		})
	}
	if a, b, clash := partialOverlap(filters); clash && e.Action != provisioning.Bound {
		e.needsServer(12, fmt.Sprintf("a pair of filters that partly overlap (%s and %s)", a, b))
	}
}

func (e entity) setFilters(filters []string) string {
	return e.editConsumer(func(c *natsjs.ConsumerConfig) { natsconfig.SetFilters(c, subject.Minimize(filters)) })
}

func (e entity) checkHolders() {
	holders := e.planned.Holders
	filter, _, consumed := subject.FirstOverlap(natsconfig.Filters(*e.Consumer), []string{holders})
	if holders == "" || !consumed || !e.planned.Scheduling && !e.Stream.AllowMsgSchedules {
		return
	}
	f := Finding{
		Code:    holdersConsumed,
		Problem: "it would receive the holders of schedules, and acking a holder deletes its schedule",
		Wanted:  "no overlap with " + holders, Found: filter,
		Fix: e.setFilters(e.planned.Handled),
	}
	if e.planned.Scheduling {
		e.fail(f)
	} else {
		e.warn(f)
	}
}

// shortestAckWait leaves room for a keep-alive's round trip. NACK's default is 1ns.
const shortestAckWait = 50 * time.Millisecond

func (e entity) checkTiming(found provisioning.FoundConsumer) {
	c, interval := e.Consumer, e.planned.Consumer.AckExtension
	wait := c.AckWait
	if len(c.BackOff) > 0 {
		wait = c.BackOff[0]
	}
	switch {
	case wait <= 0:
	case wait < shortestAckWait:
		e.warn(Finding{
			Code:    ackWaitShort,
			Problem: "ack_wait is over before an ack can arrive, so messages are delivered again while they are handled",
			Wanted:  "at least " + shortestAckWait.String(), Found: wait.String(),
			Fix: e.editConsumer(func(c *natsjs.ConsumerConfig) {
				c.AckWait, c.BackOff = max(e.planned.Consumer.Config.AckWait, 3*interval, time.Second), nil
			}),
		})
	case wait < interval:
		e.warn(Finding{
			Code:    ackWaitShort,
			Problem: "ack_wait is shorter than ack_extension.interval, so the service extends more often than configured",
			Wanted:  "at least " + interval.String(), Found: wait.String(),
			Fix: "lower ack_extension.interval, or: " + e.editConsumer(func(c *natsjs.ConsumerConfig) { c.AckWait, c.BackOff = 3*interval, nil }),
		})
	}
	if c.InactiveThreshold > 0 {
		e.warn(Finding{
			Code:    consumerExpires,
			Problem: "the server deletes it, and its position, if the service is away for that long",
			Found:   e.show("inactive_threshold"),
			Fix:     e.editConsumer(func(c *natsjs.ConsumerConfig) { c.InactiveThreshold = 0 }),
		})
	}
	if found.Paused && c.PauseUntil != nil {
		e.warn(Finding{
			Code:    consumerPaused,
			Problem: "it delivers nothing until " + c.PauseUntil.Format(time.RFC3339),
			Fix:     e.command("consumer resume", []string{e.Stream.Name, c.Durable}, "--force"),
		})
	}
}

func (e entity) checkRetries() {
	if needed := e.planned.Consumer.MinAttempts; e.Consumer.MaxDeliver > 0 && e.Consumer.MaxDeliver < needed {
		e.warn(Finding{
			Code:    retriesUnused,
			Problem: "its max_deliver ends a message's attempts before the last of the retry delays",
			Wanted:  fmt.Sprint("at least ", needed), Found: e.show("max_deliver"),
			Fix: "remove some delays, or: " + e.editConsumer(func(c *natsjs.ConsumerConfig) { c.MaxDeliver = needed }),
		})
	}
}

func (e entity) checkAttempts() {
	workqueue := e.Stream.Retention == natsjs.WorkQueuePolicy
	if e.Consumer.MaxDeliver <= 0 {
		if _, hasDLQ := e.dlq(); hasDLQ && workqueue {
			f := Finding{
				Code:    unlimitedDeliveries,
				Problem: "max_deliver is unlimited, and so is the config's: a failing message is retried for ever",
				Fix:     "set consumer.max_deliver",
			}
			if own := e.planned.Consumer.Attempts; own > 0 {
				f.Problem = fmt.Sprintf("max_deliver is unlimited; the service itself dead-letters a message after %d attempts", own)
				f.Fix = e.editConsumer(func(c *natsjs.ConsumerConfig) { c.MaxDeliver = own })
			}
			e.warn(f)
		}
		return
	}
	captures, _ := e.snapshot.TakersOf(wire.MaxDeliveries + e.Stream.Name + "." + e.Consumer.Durable)
	if len(captures) > 0 || workqueue && !e.snapshot.Streams[e.Stream.Name].Unreadable {
		return
	}
	f := Finding{
		Code:    exhaustedUnseen,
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

func (c *checker) dlq() (name string, on bool) {
	for _, s := range c.connection.Streams {
		if s.Kind == provisioning.KindDLQ {
			return s.Name(), true
		}
	}
	return "", false
}

func (e entity) checkLoop() {
	name, on := e.dlq()
	if !on {
		return
	}
	letters := e.follow(name).into(e.Stream.Name)
	if r := e.streams[name].RePublish; r != nil {
		republished := e.follow(name).transform(subject.SetOf(name), cmp.Or(r.Source, ">"), r.Destination)
		for _, again := range republished.Patterns() {
			letters = append(letters, e.follow(again).into(e.Stream.Name)...)
		}
	}
	if filter, letter, loops := subject.FirstOverlap(natsconfig.Filters(*e.Consumer), letters.Patterns()); loops {
		fix := "keep the dead letters in a stream that does not feed this one"
		if _, _, handled := subject.FirstOverlap(e.planned.Handled, letters.Patterns()); !handled {
			fix += ", or: " + e.setFilters(e.planned.Handled)
		}
		e.fail(Finding{
			Code:    dlqLoop,
			Problem: fmt.Sprintf("it would receive the service's own dead letters, as %s", letter),
			Found:   "filter " + filter,
			Fix:     fix,
		})
	}
}

func (e entity) checkRivals() {
	if e.Stream.Retention != natsjs.WorkQueuePolicy {
		return
	}
	for _, rival := range e.snapshot.Consumers[e.Stream.Name] {
		ours, theirs, clash := subject.FirstOverlap(natsconfig.Filters(*e.Consumer), natsconfig.Filters(rival.Config))
		if clash && rival.Name != e.Consumer.Durable && !hasUnknownFilter(rival) {
			e.fail(Finding{
				Code:    filterClaimed,
				Problem: fmt.Sprintf("consumer %s already receives %s, and a workqueue gives each subject to one consumer", rival.Name, ours),
				Wanted:  ours, Found: rival.Name + " with filter " + theirs,
				Fix: "narrow one of the two filters, or share that consumer with consumer.durable_name: " + rival.Name,
			})
		}
	}
}
