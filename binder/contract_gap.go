package binder

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/internal/contract"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// checkDescribed reports each plan that has messages but says nothing of their payloads.
func (c *contractChecker) checkDescribed(n *contract.Network) {
	var places []contract.Place
	note := func(place contract.Place, payload plan.Payload) {
		_, isNoted := c.described[place.Plan]
		if !isNoted {
			places = append(places, place)
		}
		c.described[place.Plan] = c.described[place.Plan] || payload != plan.Payload{}
	}
	for _, h := range n.Handlers {
		note(h.Place, h.Payload)
	}
	for _, s := range n.Senders {
		note(s.Place, s.Payload)
	}
	for _, place := range places {
		if !c.described[place.Plan] {
			c.add(place, Finding{
				Code: CodeContractUnchecked, Severity: SeverityWarning,
				Problem: fmt.Sprintf("the plan of %s has no schemas, so none of its payloads was checked", c.party(place, plan.Payload{})),
				Fix:     "write the plan file from the service's code with this version of jetbind, and declare what it sends with Publishes and Sends",
			})
		}
	}
}

// gap is a reason why some payloads of a service cannot be checked.
type gap struct {
	place       contract.Place
	reason, fix string
}

// hasSchema reports whether a party's schema is known, and notes the gap if it is not.
func (c *contractChecker) hasSchema(p party, subject string) bool {
	switch {
	case p.schema() != nil:
		return true
	case !c.described[p.Plan]: // The plan as a whole has been reported.
	case p.GoType == "":
		c.addGap(p, subject, "only its config names them, not their types", "declare them with Sends or Publishes")
	default:
		reason := fmt.Sprintf("%s has no schema: %s", p.GoType, cmp.Or(p.Unknown, "the plan lacks it"))
		c.addGap(p, subject, reason, "mend what is named, or check these payloads in a test of your own")
	}
	return false
}

func (c *contractChecker) addRawGap(p party, subject string) {
	c.addGap(p, subject, "they are written as a []byte, which may hold anything", "give the contract the type that the bytes hold")
}

func (c *contractChecker) addGap(p party, subject, reason, fix string) {
	g := gap{p.Place, reason, fix}
	if c.gaps[g] == nil {
		c.gapOrder = append(c.gapOrder, g)
	}
	if !slices.Contains(c.gaps[g], subject) {
		c.gaps[g] = append(c.gaps[g], subject)
	}
}

// reportGaps gives one finding for each reason. A gap that an earlier plan shares with
// the present one is told once.
func (c *contractChecker) reportGaps() {
	told := map[[4]string]bool{}
	for _, g := range c.gapOrder {
		subjects := list(slices.Sorted(slices.Values(c.gaps[g])))
		key := [...]string{g.place.Plan.Service, g.place.System, g.reason, subjects}
		if told[key] {
			continue
		}
		told[key] = true
		c.add(g.place, Finding{
			Code: CodeContractUnchecked, Severity: SeverityWarning,
			Problem: fmt.Sprintf("some payloads of %s were not checked, since %s", c.party(g.place, plan.Payload{}), g.reason),
			Found:   subjects, Fix: g.fix,
		})
	}
}
