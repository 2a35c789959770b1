package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Contract is something that the service's code says it sends.
type Contract struct {
	Kind    plan.Kind
	Pattern string
	Types
}

// sending is a contract and the service that it goes to or, if it is shared, goes through.
type sending struct {
	service string
	kind    plan.Kind
	pattern string
}

// Send records that the service sends a contract to one service, through the connection
// that the config gives that target. [Planner.Plan] reports mistakes.
func (p *Planner) Send(service string, contract Contract) {
	label := fmt.Sprintf("%s %q sent to %.80q", contract.Kind, contract.Pattern, service)
	var problems configfile.Problems
	checkServiceName(&problems, label, service)
	err := subject.ValidatePattern(contract.Pattern)
	if err != nil {
		problems.Add(label, "the pattern is not valid: %v", err)
	}
	if len(problems) > 0 {
		p.mistakes = append(p.mistakes, problems...)
		return
	}
	err = p.connection(p.targets[service].Connection).recordSent(service, contract)
	if err != nil {
		p.mistakes.Add(label, "%v", err)
	}
}

func (c *connection) recordSent(service string, contract Contract) error {
	key := sending{service, contract.Kind, contract.Pattern}
	earlier, isDeclared := c.sent[key]
	if isDeclared && earlier != contract.Types {
		return fmt.Errorf("it is declared twice, with different types: %s and %s", earlier, contract.Types)
	}
	c.sent[key] = contract.Types
	return nil
}

// String gives the types as they stand in a contract's brackets.
func (t Types) String() string {
	if t.Reply == nil {
		return fmt.Sprintf("[%v]", t.Payload)
	}
	return fmt.Sprintf("[%v, %v]", t.Payload, t.Reply)
}

// addressees lists the services that the config or the code says are sent to.
func (p *Planner) addressees() []string {
	services := slices.Collect(maps.Keys(p.targets))
	for _, c := range p.connections {
		for sent := range c.sent {
			services = append(services, sent.service)
		}
	}
	slices.Sort(services)
	return slices.Compact(services)
}

// sentTo lists the patterns of one kind that the config or the code says go to a service
// through its connection.
func (p *Planner) sentTo(service string, k *kind) []string {
	target := p.targets[service]
	return slices.Concat(k.block(target.blocks).Patterns, p.connection(target.Connection).declared(service, k.name))
}

// declared lists the patterns of one kind that the code says go to a service, in no order.
func (c *connection) declared(service string, kind plan.Kind) []string {
	var patterns []string
	for sent := range c.sent {
		if sent.service == service && sent.kind == kind {
			patterns = append(patterns, sent.pattern)
		}
	}
	return patterns
}
