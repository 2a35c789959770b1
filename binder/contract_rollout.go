package binder

import (
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/internal/contract"
	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// rollout compares each service with its own earlier plan. That finds what is gone, and
// what has changed for the services whose plans are not given.
type rollout struct {
	*contractChecker
	senders  map[end]*contract.Sender
	handlers map[end]*contract.Handler
	// places has the present connections, and feeders the senders, present or earlier,
	// that reach each handler, present or earlier.
	places  map[end]contract.Place
	feeders map[*contract.Handler][]*contract.Sender
}

// end identifies a sender, a handler or a connection in every version of its service.
type end struct{ service, system, consumer, subject string }

func placeEnd(p contract.Place) end { return end{service: p.Plan.Service, system: p.System} }

func senderEnd(s *contract.Sender) end { return end{s.Plan.Service, s.System, "", s.Subject} }

func handlerEnd(h *contract.Handler) end {
	return end{h.Plan.Service, h.System, consumerOf(h.Subscription), h.Subject}
}

// consumerOf is what stays the same when a subscription is renamed and keeps its messages.
func consumerOf(s *plan.Subscription) string {
	if s.Consumer == nil {
		return s.Name
	}
	return s.Consumer.Name()
}

func (c *contractChecker) checkRollout() {
	if len(c.earlier) == 0 {
		return
	}
	r := newRollout(c)
	for _, old := range c.before.Senders {
		s := r.senders[senderEnd(old)]
		if s != nil {
			r.checkSender(old, s)
		}
	}
	for _, old := range c.before.Handlers {
		h := r.handlers[handlerEnd(old)]
		if h != nil {
			r.checkHandler(old, h)
		} else {
			r.checkRemoved(old)
		}
		isFirstOfSubscription := old.Pattern == old.Subscription.Routes[0].Pattern
		if isFirstOfSubscription {
			r.checkConsumer(old.Place, old.Subscription)
		}
	}
}

func newRollout(c *contractChecker) rollout {
	r := rollout{c, map[end]*contract.Sender{}, map[end]*contract.Handler{}, map[end]contract.Place{}, map[*contract.Handler][]*contract.Sender{}}
	for _, s := range c.now.Senders {
		r.senders[senderEnd(s)] = s
	}
	for _, h := range c.now.Handlers {
		r.handlers[handlerEnd(h)] = h
	}
	for _, place := range c.now.Places {
		r.places[placeEnd(place)] = place
	}
	for _, s := range slices.Concat(c.now.Senders, c.before.Senders) {
		for _, h := range slices.Concat(c.now.Receivers(s), c.before.Receivers(s)) {
			r.feeders[h] = append(r.feeders[h], s)
		}
	}
	return r
}

// isAlone reports whether the only plan that is given is that of the changed service.
func (r rollout) isAlone() bool { return len(r.plans) == 1 }

// presentConnection returns what has become of an earlier connection. It is empty if it is gone.
func (r rollout) presentConnection(old contract.Place) plan.Connection {
	place, remains := r.places[placeEnd(old)]
	if !remains {
		return plan.Connection{}
	}
	return *place.Connection
}

func (r rollout) checkSender(old, s *contract.Sender) {
	// That a service reads its own topic does not show that nobody else does.
	isMet := slices.ContainsFunc(r.now.Receivers(s), func(h *contract.Handler) bool { return !s.Shared || h.Plan != s.Plan })
	if isMet {
		return
	}
	isSure := r.isAlone() || !s.Shared
	r.checkStillWritten(exchange{writer: r.party(s.Place, s.Payload), reader: r.party(old.Place, old.Payload), subject: s.Subject}, isSure)
	if s.Replies {
		r.checkStillRead(r.party(old.Place, old.Reply), r.party(s.Place, s.Reply), s.Subject)
	}
}

func (r rollout) checkHandler(old, h *contract.Handler) {
	isMet := slices.ContainsFunc(r.feeders[h], func(s *contract.Sender) bool { return s.Shared || s.Plan.Service != h.Plan.Service })
	if !isMet && h.Subscription.Policy.Replies {
		r.checkStillWritten(exchange{writer: r.party(h.Place, h.Reply), reader: r.party(old.Place, old.Reply), subject: h.Subject, isReply: true}, r.isAlone())
	}
	if len(r.feeders[h]) == 0 {
		r.checkStillRead(r.party(old.Place, old.Payload), r.party(h.Place, h.Payload), h.Subject)
	}
}

// checkStillWritten is for a payload whose readers are not known. The earlier writer
// stands in for them. Unless isSure, other plans were given and may be all that there
// are, so what is found is only a warning.
func (r rollout) checkStillWritten(x exchange, isSure bool) {
	if x.writer.Encoding == plan.Raw || x.reader.Encoding == plan.Raw {
		r.addRawGap(x.writer, x.subject)
		return
	}
	x.reading.NeedsAll = true
	r.checkExchange(x, func(x exchange, found Finding) {
		if !isSure {
			found.Severity = SeverityWarning
		}
		r.report(x, found)
	})
}

// checkStillRead is for a payload whose writers are not known. If the reader asks for more
// than it did, nothing shows that they write it.
func (r rollout) checkStillRead(old, reader party, subject string) {
	if reader.Encoding == plan.Raw || !r.hasSchema(old, subject) || !r.hasSchema(reader, subject) {
		return
	}
	// The earlier reader stands in for the writer. Validates makes a mismatch of a field
	// that was optional there and is needed now.
	reading := schema.Reading{AnyCase: reader.Encoding == plan.JSON, Validates: true}
	if old.Encoding != reader.Encoding || len(r.comparer.Compare(old.schema(), reader.schema(), reading)) > 0 {
		r.addGap(reader, subject, "it reads them differently than before, and no plan of their writer is given", "check with the writer's plan too")
	}
}

// checkRemoved looks at a handler that is no longer in its subscription.
func (r rollout) checkRemoved(old *contract.Handler) {
	present := r.presentConnection(old.Place)
	stream, _ := old.Connection.Stream(old.Subscription.Stream)
	// In a stream that others read too, a service may stop listening. It only goes on
	// getting the messages if its consumer stays and keeps the filter.
	isShared := stream.Shared || stream.Foreign
	if isShared && !keepsFilter(present, old.Subscription) {
		return
	}
	var handled []string
	for _, s := range present.Subscriptions {
		if consumerOf(&s) == consumerOf(old.Subscription) || !isShared && s.Stream == old.Subscription.Stream {
			handled = append(handled, s.Subjects()...)
		}
	}
	covered := subject.SetOf(handled...)
	f := Finding{Code: CodeHandlerRemoved, Severity: SeverityWarning, Subject: old.Subject, Reader: old.Plan.Service}
	f.Fix = "keep the handler until 1. no deployed service sends these messages; 2. those that are stored are handled"
	if isShared {
		f.Fix = "set provisioning.prune_filters, so that its consumer stops taking these messages; or " + f.Fix
	}
	if len(r.feeders[old]) == 0 && r.isAlone() && !covered.Covers(old.Subject) {
		f.Problem = fmt.Sprintf("%s no longer handles these messages, and no other plan is given to show that nobody sends them", f.Reader)
		r.add(old.Place, f)
	}
	r.reportSenders(old, covered, f)
}

// reportSenders gives f for each service that sends what only a removed handler took.
func (r rollout) reportSenders(old *contract.Handler, covered subject.Set, f Finding) {
	var told []string
	for _, s := range r.feeders[old] {
		common, _ := subject.Intersect(s.Subject, old.Subject)
		if covered.Covers(common) || slices.Contains(told, s.Plan.Service) {
			continue
		}
		told = append(told, s.Plan.Service)
		f.Writer = s.Plan.Service
		f.Severity = SeverityError
		f.Problem = fmt.Sprintf("%s no longer handles these messages, and %s still sends them", f.Reader, f.Writer)
		if r.earlier[s.Plan] {
			f.Severity = SeverityWarning
			f.Problem = fmt.Sprintf("%s no longer handles these messages, and %s sends them until it is deployed with this change", f.Reader, f.Writer)
		}
		r.add(old.Place, f)
	}
}

// keepsFilter reports whether the consumer of an earlier subscription will go on taking all that it took.
func keepsFilter(present plan.Connection, old *plan.Subscription) bool {
	heir, hasHeir := heirOf(present, old)
	return hasHeir && heir.Consumer.Management == plan.Auto && !present.PruneFilters
}

// heirOf returns the subscription that uses the durable consumer of an earlier one.
func heirOf(present plan.Connection, old *plan.Subscription) (plan.Subscription, bool) {
	for _, s := range present.SubscriptionsOn(old.Stream) {
		if s.Consumer != nil && old.Consumer != nil && s.Consumer.Name() == old.Consumer.Name() {
			return s, true
		}
	}
	return plan.Subscription{}, false
}

// checkConsumer warns of a consumer that nothing will read, in a log that keeps each
// message until every consumer has had it.
func (r rollout) checkConsumer(place contract.Place, old *plan.Subscription) {
	present := r.presentConnection(place)
	stream, _ := place.Connection.Stream(old.Stream)
	_, hasHeir := heirOf(present, old)
	if old.Consumer == nil || hasHeir || !stream.Serves(plan.Log) {
		return
	}
	consumer := old.Consumer.Name()
	f := Finding{
		Code: CodeConsumerAbandoned, Severity: SeverityWarning, Stream: old.Stream, Consumer: consumer,
		Problem: fmt.Sprintf("subscription %s is gone, and its consumer will hold the stream back until that is full", old.Name),
		Fix:     fmt.Sprintf("once the change is deployed, run: nats consumer rm %s %s", quote(old.Stream), quote(consumer)),
	}
	for _, s := range present.SubscriptionsOn(old.Stream) {
		overlaps := subject.AnyOverlap(s.Subjects(), old.Subjects()...)
		_, isOld := heirOf(*place.Connection, &s)
		if overlaps && !isOld && s.Consumer != nil {
			f.Problem = fmt.Sprintf("subscription %s moves to consumer %s, which will handle the stored messages again, while the old consumer "+
				"holds the stream back until that is full", old.Name, s.Consumer.Name())
			f.Fix = fmt.Sprintf("set %s.consumer.durable_name to %s; or, %s", s.ConfigKey, consumer, f.Fix)
			break
		}
	}
	r.add(place, f)
}
