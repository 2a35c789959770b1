package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/contract"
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
