package binder

import (
	"slices"

	"github.com/jetbind/jetbind/internal/contract"
	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// CheckContracts checks that each handler in the plans can read what any of them sends
// to it, and that each caller can read the reply. It needs no infrastructure.
//
// since may hold earlier plans of some of the services, such as those on the main
// branch. The report then also has what would break on the way from those to these,
// while old replicas still run and old messages are still stored.
//
// Connections of one name are taken to reach one NATS system, as are all connections if
// no plan has more than one.
func CheckContracts(plans, since []plan.Plan) Report {
	severalSystems := contract.HasSeveralSystems(slices.Concat(plans, since))
	c := &contractChecker{
		plans: plans, now: contract.NewNetwork(plans, severalSystems), before: contract.NewNetwork(since, severalSystems),
		described: map[*plan.Plan]bool{}, earlier: map[*plan.Plan]bool{},
		known: map[breach]bool{}, gaps: map[gap][]string{},
	}
	for i := range since {
		c.earlier[&since[i]] = true
	}
	c.checkDescribed(c.now)
	c.checkDescribed(c.before)
	c.checkExchanges(c.now, c.now, c.report)
	// What was broken before is not this change's doing, and must not stop the change that mends it.
	c.checkExchanges(c.before, c.before, c.excuse)
	c.checkExchanges(c.before, c.now, c.report)
	c.checkExchanges(c.now, c.before, c.report)
	c.checkRollout()
	c.reportGaps()
	return newReport(c.findings)
}

type contractChecker struct {
	plans       []plan.Plan
	now, before *contract.Network
	// described has the plans that have schemas, and earlier those of before.
	described, earlier map[*plan.Plan]bool
	comparer           schema.Comparer

	// known has the breaches that need not be reported, or not again.
	known map[breach]bool
	// gaps has the subjects that were not checked, and gapOrder its keys as they arose.
	gaps     map[gap][]string
	gapOrder []gap
	findings []Finding
}

// party is a service as the writer or the reader of a payload.
type party struct {
	contract.Place
	plan.Payload
	// isEarlier says that it is the service as it was before the change.
	isEarlier bool
}

func (c *contractChecker) party(place contract.Place, payload plan.Payload) party {
	return party{place, payload, c.earlier[place.Plan]}
}

func (p party) service() string      { return p.Plan.Service }
func (p party) schema() *plan.Schema { return p.Plan.Schemas[p.Schema] }

// exchange is the way of one payload from its writer to a reader.
type exchange struct {
	writer, reader party
	subject        string
	// subscription is the one that handles the message, of which this may be the reply.
	subscription string
	isReply      bool
	reading      schema.Reading
}

// breach identifies a finding, whichever version of each service it is seen between.
type breach struct {
	code                         Code
	severity                     Severity
	writer, reader, system       string
	subscription, subject, field string
	isReply                      bool
}

func (x exchange) breach(found Finding) breach {
	return breach{found.Code, found.Severity, x.writer.service(), x.reader.service(), x.reader.System, x.subscription, x.subject, found.Field, x.isReply}
}

// checkExchanges compares the senders of one network with the handlers of another.
func (c *contractChecker) checkExchanges(senders, handlers *contract.Network, tell func(exchange, Finding)) {
	for _, s := range senders.Senders {
		for _, h := range handlers.Receivers(s) {
			common, _ := subject.Intersect(s.Subject, h.Subject)
			x := exchange{subject: common, subscription: h.Subscription.Name}
			reply := x
			x.writer = c.party(s.Place, s.Payload)
			x.reader = c.party(h.Place, h.Payload)
			x.reading.Validates = h.Validates
			c.checkExchange(x, tell)
			if s.Replies && h.Subscription.Policy.Replies {
				reply.isReply = true
				reply.writer = c.party(h.Place, h.Reply)
				reply.reader = c.party(s.Place, s.Reply)
				c.checkExchange(reply, tell)
			}
		}
	}
}

func (c *contractChecker) checkExchange(x exchange, tell func(exchange, Finding)) {
	if x.reader.Encoding == plan.Raw {
		return // It takes any bytes.
	}
	if x.writer.Encoding == plan.Raw {
		c.addRawGap(x.writer, x.subject)
		return
	}
	hasWritten, hasRead := c.hasSchema(x.writer, x.subject), c.hasSchema(x.reader, x.subject)
	switch {
	case x.writer.Encoding != x.reader.Encoding && x.writer.Encoding != "" && x.reader.Encoding != "":
		tell(x, x.encodingFinding())
	case hasWritten && hasRead:
		x.reading.AnyCase = x.reader.Encoding == plan.JSON
		for _, mismatch := range c.comparer.Compare(x.writer.schema(), x.reader.schema(), x.reading) {
			tell(x, x.finding(mismatch))
		}
	}
}

func (c *contractChecker) excuse(x exchange, found Finding) { c.known[x.breach(found)] = true }

func (c *contractChecker) report(x exchange, found Finding) {
	if c.known[x.breach(found)] {
		return
	}
	c.excuse(x, found)
	found.Subject = x.subject
	found.Writer = x.writer.service()
	place := x.writer.Place
	if !x.reading.NeedsAll {
		place = x.reader.Place
		found.Reader = x.reader.service()
	}
	c.add(place, found)
}

// add records a finding about a service, under that service's rules for warnings.
func (c *contractChecker) add(place contract.Place, f Finding) {
	if f.Severity == SeverityWarning && slices.Contains(place.Connection.IgnoreWarnings, string(f.Code)) {
		return
	}
	if place.Connection.Strict {
		f.Severity = SeverityError
	}
	f.Service = place.Plan.Service
	f.Connection = place.Connection.Name
	c.findings = append(c.findings, f)
}
