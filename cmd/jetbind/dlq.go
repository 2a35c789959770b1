package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

type dlqCommand struct {
	Capture captureCommand  `cmd:"" help:"Make the stream through which other clients' failures are seen."`
	List    listCommand     `cmd:"" help:"List cases, newest first."`
	Show    showCommand     `cmd:"" help:"Show one case with its message and timeline."`
	Retry   retryCommand    `cmd:"" help:"Publish the messages of cases again."`
	Resolve resolveCommand  `cmd:"" help:"Close cases without a retry."`
	Reopen  reopenCommand   `cmd:"" help:"Open closed cases again."`
	Purge   purgeCommand    `cmd:"" help:"Delete closed cases, with their dead letters, advisories and statuses."`
	Tidy    tidyCommand     `cmd:"" help:"Delete the advisories and statuses that no case needs."`
	Audit   auditCommand    `cmd:"" help:"Show who did what, newest first."`
	Plan    deskPlanCommand `cmd:"" help:"Write the plan of these commands' own streams, for export and check."`
}

func (*dlqCommand) Help() string {
	return `A case is one failure, however many dead letters and advisories report it.

Examples:

  jetbind dlq list --status open --summary
  jetbind dlq retry --all --reason "connection refused" --rate 50
  jetbind dlq audit`
}

type captureCommand struct {
	MaxAge   ageLimit   `placeholder:"AGE" help:"How long advisories are kept, those of open cases too. By default they do not expire."`
	MaxBytes sizeLimit  `placeholder:"SIZE" help:"The stream's size limit, such as 1GiB. The default is 256MiB."`
	Access   deskAccess `embed:""`
}

func (*captureCommand) Help() string {
	return `If the stream exists, it gets the limits and replicas that are given. If one of another name captures the advisories already, that is checked and left as it is.

Examples:

  jetbind dlq capture
  jetbind dlq capture --capture-stream ADVISORIES --max-age 30d --replicas 3`
}

func (c *captureCommand) Run(ctx context.Context, t *terminal) error {
	cfg := c.Access.Desk.config()
	cfg.Capture.Management = provisioning.Auto
	if c.Access.Desk.Manual {
		cfg.Capture.Management = provisioning.Manual
	}
	cfg.Capture.MaxAge, cfg.Capture.MaxBytes = time.Duration(c.MaxAge), int64(c.MaxBytes)
	return c.Access.useWith(ctx, t, cfg, func(_ *dlq.Desk, server connection) error { return describeCapture(ctx, t, server) })
}

func describeCapture(ctx context.Context, t *terminal, server connection) error {
	js, err := server.jetStream()
	if err != nil {
		return err
	}
	name, err := js.StreamNameBySubject(ctx, wire.MaxDeliveries+">")
	if err != nil {
		return err
	}
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	return t.print(fmt.Sprintf("stream %s captures every consumer's failures: max_age %s, max_bytes %s, replicas %d\n",
		safe(name), natsconfig.Format("max_age", config.MaxAge), natsconfig.Format("max_bytes", config.MaxBytes), config.Replicas))
}

type deskPlanCommand struct {
	Plan   []string  `short:"p" placeholder:"FILE" sep:"none" help:"The plan of a service whose cases are to be retried and purged. Repeat it for several."`
	Domain string    `name:"js-domain" placeholder:"NAME" help:"The JetStream domain."`
	Desk   deskFlags `embed:"" group:"The desk"`
}

func (*deskPlanCommand) Help() string {
	return `Examples:

  jetbind dlq plan --manual --replicas 3 | jetbind export terraform --plan -
  jetbind dlq plan --manual --plan orders.plan.json | jetbind export permissions --plan -`
}

func (c *deskPlanCommand) Run(t *terminal) (err error) {
	services := make([]provisioning.Plan, len(c.Plan))
	for i, path := range c.Plan {
		services[i], err = readFile(t, path, provisioning.ReadPlan)
		if err != nil {
			return err
		}
	}
	cfg := c.Desk.config()
	cfg.Domain = c.Domain
	if !c.Desk.Manual {
		cfg.Capture.Management = provisioning.Auto // for "dlq capture"
	}
	plan, err := cfg.Plan(services...)
	if err != nil {
		return err
	}
	return provisioning.WritePlan(t.stdout, plan)
}
