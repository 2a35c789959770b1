package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/contract"
	"github.com/jetbind/jetbind/provisioning/asyncapi"
	"github.com/jetbind/jetbind/provisioning/mermaid"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type contractsCommand struct {
	Plan       []string `short:"p" placeholder:"FILE" sep:"none" help:"A service's plan file, or - for standard input. Repeat it for several services."`
	Since      []string `placeholder:"FILE" sep:"none" help:"An earlier plan of one of the services, such as the main branch's. Repeat it for several."`
	Connection []string `placeholder:"NAME" help:"Which of a plan's connections to take. Give several names if the plans call one NATS system differently."`

	Report reportFlags `embed:""`
}

func (*contractsCommand) Help() string {
	return `It compares what each service writes with what each handler reads, and needs no server. With --since it also finds what would break while old replicas still run and old messages are still stored.

Examples:

  jetbind contracts --plan orders.plan.json --plan payments.plan.json
  jetbind contracts --plan orders.plan.json --since main/orders.plan.json
  git show main:orders.plan.json | jetbind contracts --plan orders.plan.json --plan payments.plan.json --since -`
}

func (c *contractsCommand) Run(t *terminal) error {
	if len(c.Plan) == 0 {
		return errors.New("name the services with --plan FILE")
	}
	plans, err := c.read(t, c.Plan)
	if err != nil {
		return err
	}
	since, err := c.read(t, c.Since)
	if err != nil {
		return fmt.Errorf("--since: %w", err)
	}
	for _, earlier := range since {
		if !slices.ContainsFunc(plans, func(p plan.Plan) bool { return p.Service == earlier.Service }) {
			return fmt.Errorf("--since has a plan of service %s, and no --plan has; give its present plan too, or leave it out", earlier.Service)
		}
	}
	scope := fmt.Sprintf("checked %s in %s", describePairs(plans), plural(len(plans), "plan"))
	if len(since) > 0 {
		scope += fmt.Sprintf(", and the changes to %s", plural(len(since), "plan"))
	}
	return c.Report.show(t, binder.CheckContracts(plans, since), scope)
}

func (c *contractsCommand) read(t *terminal, paths []string) ([]plan.Plan, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	plans, err := planFlags{Plan: paths}.plans(t)
	if err != nil {
		return nil, err
	}
	return choose(plans, c.Connection)
}

// describePairs says how much there was to compare, which is nothing if the plans given
// do not talk to each other.
func describePairs(plans []plan.Plan) string {
	network := contract.NewNetwork(plans, contract.HasSeveralSystems(plans))
	pairs := 0
	for _, s := range network.Senders {
		pairs += len(network.Receivers(s))
	}
	return plural(pairs, "pair") + " of sender and handler"
}

// exportContracts writes the formats that describe messages. They take all of a plan's
// connections, unless --connection names one.
func (c *exportCommand) exportContracts(t *terminal) error {
	plans, err := c.Plans.plans(t)
	if err != nil {
		return err
	}
	plans, err = choose(plans, c.Plans.Connection)
	switch {
	case err != nil:
		return err
	case c.Format == "mermaid":
		return mermaid.Export(t.stdout, plans)
	case len(plans) > 1:
		return errors.New("an AsyncAPI document is of one service; give one plan")
	case c.JSON:
		return asyncapi.ExportJSON(t.stdout, plans[0])
	}
	return asyncapi.Export(t.stdout, plans[0])
}

// checkTogether checks the services against each other, and against any snapshots.
func (s system) checkTogether(snapshots map[string]plan.Snapshot) binder.Report {
	findings := binder.CheckTogether(s.plans, snapshots).Findings
	if s.hasSchemas() {
		findings = append(findings, binder.CheckContracts(s.plans, nil).Findings...)
	}
	slices.SortStableFunc(findings, func(a, b binder.Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return binder.Report{Findings: findings}
}

// hasSchemas reports whether there are contracts to check. Plans that are made from
// configs never have any, and a warning for each would fail every --strict check of them.
func (s system) hasSchemas() bool {
	return slices.ContainsFunc(s.plans, func(p plan.Plan) bool { return len(p.Schemas) > 0 })
}

// noteUnchecked keeps a check that has left out the contracts from passing for a full one.
func (s system) noteUnchecked(t *terminal) {
	if len(s.plans) > 1 && !s.hasSchemas() {
		t.note("contracts were not checked, since none of the plans of %s has schemas", s.services())
	}
}

// withoutPayloads is for a plan whose handlers only stand in for the service's own.
// Their types would pass for readers that take anything.
func withoutPayloads(p plan.Plan) plan.Plan {
	p.Schemas = nil
	for _, c := range p.Connections {
		for _, s := range c.Subscriptions {
			for i := range s.Routes {
				s.Routes[i].Payload = plan.Payload{}
				s.Routes[i].Reply = plan.Payload{}
			}
		}
	}
	return p
}
