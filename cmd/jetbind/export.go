package main

import (
	"errors"
	"fmt"
	"io"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/nack"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/provisioning/terraform"
)

type exportCommand struct {
	Format string    `arg:"" enum:"terraform,nack,nats,permissions,plan" help:"One of ${enum}."`
	Plans  planFlags `embed:"" group:"The service"`

	JSON     bool     `help:"Print permissions as JSON, not as a block of the server's config."`
	Caller   []string `placeholder:"SERVICE" help:"For permissions: who calls the service's commands in JetStream mode."`
	Replicas *int     `placeholder:"N" help:"The replicas of each stream whose num_replicas is not stated: 3 by default, 1 for a single server."`
}

func (*exportCommand) Help() string {
	return `The formats terraform, nack and nats hold every stream and consumer; several plans give one file, with a shared stream once. The format permissions is the least that the service's user needs, and plan is the plan file of a --config.

Examples:

  jetbind export terraform --plan orders.plan.json > orders.tf
  jetbind export terraform --plan orders.plan.json --replicas 1 > staging.tf
  jetbind export nack --plan orders.plan.json --plan billing.plan.json > streams.yaml
  jetbind export permissions --plan orders.plan.json --json
  jetbind export plan --config orders.yaml --event order.created > orders.plan.json`
}

// maxReplicas is the most that a server allows.
const maxReplicas = 5

var exporters = map[string]func(io.Writer, plan.Connection) error{
	"terraform": terraform.Export,
	"nack":      nack.Export,
	"nats":      natsconf.Export,
}

func (c *exportCommand) Run(t *terminal) error {
	switch {
	case c.JSON && (c.Format == "terraform" || c.Format == "nack"):
		return fmt.Errorf("the %s export has no JSON form", c.Format)
	case len(c.Caller) > 0 && c.Format != "permissions":
		return errors.New("--caller is for the export of permissions")
	case c.Replicas != nil && exporters[c.Format] == nil:
		return errors.New("--replicas is for the exports terraform, nack and nats")
	case c.Replicas != nil && (*c.Replicas < 1 || *c.Replicas > maxReplicas):
		return fmt.Errorf("--replicas must be from 1 to %d", maxReplicas)
	case c.Format == "plan":
		return c.exportPlan(t)
	}
	s, err := c.Plans.system(t)
	if err != nil {
		return err
	}
	if c.Format == "permissions" {
		return c.exportPermissions(t, s)
	}
	return c.exportStreams(t, s)
}

func (c *exportCommand) exportStreams(t *terminal, s system) error {
	err := s.conflicts()
	if err != nil {
		return err
	}
	needs := s.needs()
	if c.Replicas != nil {
		needs = iac.WithReplicas(needs, *c.Replicas)
	}
	streams, err := iac.Streams(needs)
	if err != nil {
		return err
	}
	if len(streams) == 0 {
		t.note("no stream is needed by %s", s.services())
	}
	for _, stream := range streams {
		if stream.Config.Retention == natsjs.InterestPolicy {
			t.note("stream %s has interest retention: it keeps a message only until the consumers that exist have handled it, "+
				"so keep has no effect, and a service's consumer must exist before the first message that it needs", stream.Name())
		}
	}
	return exporters[c.Format](t.stdout, needs)
}

func (c *exportCommand) exportPlan(t *terminal) error {
	plans, err := c.Plans.plans(t)
	if err != nil {
		return err
	}
	if len(plans) > 1 {
		return errors.New("a plan file is of one service")
	}
	// The file keeps every connection, but a misspelt one would misplace the handlers.
	p := plans[0]
	_, err = choose(plans, c.Plans.Connection)
	if err != nil {
		return err
	}
	return provisioning.WritePlan(t.stdout, p)
}

func (c *exportCommand) exportPermissions(t *terminal, s system) error {
	if len(s.plans) > 1 {
		return errors.New("permissions are those of one service's user; give one plan")
	}
	for _, caller := range c.Caller {
		err := wire.ValidateName(caller)
		if err != nil {
			return fmt.Errorf("--caller %q is not a service's name: %w", caller, err)
		}
	}
	permissions := natsconf.PermissionsFor(s.plans[0], s.needs(), natsconf.Options{Callers: c.Caller})
	if c.JSON {
		return t.printJSON(permissions, "  ")
	}
	return t.print(permissions.String())
}
