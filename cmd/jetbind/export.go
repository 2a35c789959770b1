package main

import (
	"errors"
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/asyncapi"
	"github.com/jetbind/jetbind/provisioning/mermaid"
	"github.com/jetbind/jetbind/provisioning/nack"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/provisioning/terraform"
)

type exportCommand struct {
	Format string    `arg:"" enum:"terraform,nack,nats,permissions,plan,asyncapi,mermaid" help:"One of ${enum}."`
	Plans  planFlags `embed:"" group:"The service"`

	JSON     bool     `help:"Print permissions or asyncapi as JSON."`
	Caller   []string `placeholder:"SERVICE" help:"For permissions: who calls the service's commands in JetStream mode."`
	Replicas *int     `placeholder:"N" help:"The replicas of each stream whose num_replicas is not stated: 3 by default, 1 for a single server."`

	Shared       string    `enum:"include,omit,only" default:"include" help:"What to do with the streams that services share: include them, omit them, or write only them."`
	SharedStream []string  `placeholder:"NAME" help:"A stream to count as shared, besides those that every service uses."`
	NackMode     nack.Mode `placeholder:"MODE" help:"For nack: how NACK runs, legacy or control-loop. Only a JetStream domain needs it."`
	MovedFrom    term      `placeholder:"FILE" help:"For terraform: the output of \"terraform show -json\" for a state that has the resources under other labels. Adds the blocks that move them."`
}

func (*exportCommand) Help() string {
	return `The formats terraform, nack and nats hold every stream and consumer; several plans give one file, with a shared stream once. The format permissions is the least that the service's user needs, and plan is the plan file of a --config. The format asyncapi describes one service's messages, and mermaid draws who sends what to whom.

Examples:

  jetbind export terraform --plan orders.plan.json > orders.tf
  jetbind export terraform --plan orders.plan.json --replicas 1 > staging.tf
  jetbind export nack --plan orders.plan.json --plan billing.plan.json > streams.yaml
  jetbind export nack --plan orders.plan.json --shared omit > orders.yaml
  jetbind export nack --plan orders.plan.json --plan billing.plan.json --shared only > shared.yaml
  jetbind export permissions --plan orders.plan.json --json
  jetbind export plan --config orders.yaml --event order.created > orders.plan.json
  jetbind export asyncapi --plan orders.plan.json > orders.asyncapi.yaml
  jetbind export mermaid --plan orders.plan.json --plan billing.plan.json > system.mmd`
}

// maxReplicas is the most that a server allows.
const maxReplicas = 5

// streamFormats are the formats that hold streams and consumers.
var streamFormats = []string{"terraform", "nack", "nats"}

// checkFlags refuses a flag that the format would ignore.
func (c *exportCommand) checkFlags() error {
	holdsStreams := slices.Contains(streamFormats, c.Format)
	switch {
	case c.JSON && (c.Format == "terraform" || c.Format == "nack" || c.Format == "mermaid"):
		return fmt.Errorf("the %s export has no JSON form", c.Format)
	case len(c.Caller) > 0 && c.Format != "permissions":
		return errors.New("--caller is for the export of permissions")
	case c.NackMode != "" && c.Format != "nack":
		return errors.New("--nack-mode is for the export nack")
	case c.MovedFrom != "" && c.Format != "terraform":
		return errors.New("--moved-from is for the export terraform")
	case c.Shared != "include" && !holdsStreams:
		return errors.New("--shared is for the exports terraform, nack and nats")
	case len(c.SharedStream) > 0 && c.Shared == "include":
		return errors.New("--shared-stream goes with --shared omit or --shared only")
	case c.Replicas != nil && !holdsStreams:
		return errors.New("--replicas is for the exports terraform, nack and nats")
	case c.Replicas != nil && (*c.Replicas < 1 || *c.Replicas > maxReplicas):
		return fmt.Errorf("--replicas must be from 1 to %d", maxReplicas)
	}
	return nil
}

func (c *exportCommand) Run(t *terminal) error {
	err := c.checkFlags()
	if err != nil {
		return err
	}
	switch c.Format {
	case "plan":
		return c.exportPlan(t)
	case "asyncapi", "mermaid":
		return c.exportContracts(t)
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
	needs, err := c.choosePart(s.needs())
	if err != nil {
		return err
	}
	streams, err := iac.Streams(needs)
	if err != nil {
		return err
	}
	if len(streams) == 0 {
		t.note("there is no stream to write for %s", s.services())
	}
	for _, stream := range streams {
		if stream.Config.Retention == natsjs.InterestPolicy {
			t.note("stream %s has interest retention: it keeps a message only until the consumers that exist have handled it, "+
				"so keep has no effect, and a service's consumer must exist before the first message that it needs", stream.Name())
		}
	}
	switch c.Format {
	case "terraform":
		return c.exportTerraform(t, needs)
	case "nack":
		return nack.Export(t.stdout, needs, nack.InMode(c.NackMode))
	}
	return natsconf.Export(t.stdout, needs)
}

// choosePart returns what the flags ask to be written.
func (c *exportCommand) choosePart(needs plan.Connection) (plan.Connection, error) {
	if c.Replicas != nil {
		needs = iac.WithReplicas(needs, *c.Replicas)
	}
	for _, name := range c.SharedStream {
		i := slices.IndexFunc(needs.Streams, func(s plan.Stream) bool { return s.Name() == name })
		if i < 0 {
			return needs, fmt.Errorf("--shared-stream: no plan has a stream %s", name)
		}
		needs.Streams[i].Shared = true
	}
	switch c.Shared {
	case "omit":
		return iac.WithoutShared(needs), nil
	case "only":
		return iac.OnlyShared(needs), nil
	}
	return needs, nil
}

func (c *exportCommand) exportTerraform(t *terminal, needs plan.Connection) error {
	if c.MovedFrom == "" {
		return terraform.Export(t.stdout, needs)
	}
	state, err := t.open(string(c.MovedFrom))
	if err != nil {
		return err
	}
	defer closeInput(state)
	return terraform.ExportOver(t.stdout, needs, state)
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
