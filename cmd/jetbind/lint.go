package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type lintCommand struct {
	Plans  planFlags   `embed:"" group:"The service"`
	Code   codeFlags   `embed:"" group:"Infrastructure code"`
	Server serverFlags `embed:"" group:"The server"`
	Report reportFlags `embed:""`
}

func (*lintCommand) Help() string {
	return `It reads a server, Terraform, NACK or a plan. All advice is warnings, so it fails only under --strict, or for code that would not apply.

Examples:

  jetbind lint --context production
  jetbind lint --nack deploy/ --strict
  jetbind lint --plan orders.plan.json`
}

func (c *lintCommand) Run(ctx context.Context, t *terminal) error {
	if several(c.Plans.given(), c.Code.given(), c.Server.named()) {
		return errors.New("lint one thing: a server, --terraform, --nack or a service's plan")
	}
	err := c.Code.check()
	if err != nil {
		return err
	}
	snapshot, source, err := c.read(ctx, t)
	if err != nil {
		return err
	}
	consumers := 0
	for _, of := range snapshot.Consumers {
		consumers += len(of)
	}
	scope := fmt.Sprintf("linted %s and %s of %s", plural(len(snapshot.Streams), "stream"), plural(consumers, "consumer"), source)
	return c.Report.show(t, binder.Lint(snapshot), scope)
}

func (c *lintCommand) read(ctx context.Context, t *terminal) (snapshot plan.Snapshot, source string, err error) {
	if c.Code.given() {
		snapshot, err = c.Code.read(t)
		return snapshot, c.Code.name(), err
	}
	if c.Plans.given() {
		s, err := c.Plans.system(t)
		if err != nil {
			return snapshot, "", err
		}
		return diff.Planned(iac.Merged(s.needs())), s.services(), nil
	}
	return c.Server.survey(ctx, t)
}
