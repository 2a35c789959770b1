package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/nack"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type checkCommand struct {
	Plans  planFlags   `embed:"" group:"The service"`
	Code   codeFlags   `embed:"" group:"Infrastructure code"`
	Server serverFlags `embed:"" group:"The server"`
	Report reportFlags `embed:""`

	Offline  bool `help:"Check several plans only against each other."`
	ReadOnly bool `help:"The credentials are a reader's, not the service's: do not require that they may pull and ack."`
}

func (*checkCommand) Help() string {
	return `The findings are those of a boot, and nothing is changed. Several plans are also checked against each other, as are their contracts. With both --nack and a server, it also reports where the server differs from the manifests.

Examples:

  jetbind check --plan orders.plan.json --server nats://localhost:4222
  terraform show -json tfplan | jetbind check --plan orders.plan.json --terraform -
  jetbind check --plan orders.plan.json --plan billing.plan.json --nack deploy/
  jetbind check --plan orders.plan.json --nack deploy/ --nack-mode control-loop --context production
  jetbind check --config orders.yaml --event order.created,order.cancelled --context staging`
}

func (c *checkCommand) Run(ctx context.Context, t *terminal) error {
	comparesManifests := c.Code.Nack != "" && c.Server.named()
	if several(c.Code.given(), c.Server.named() && !comparesManifests, c.Offline) {
		return errors.New("check against one thing: a server, --terraform, --nack or --offline; only --nack can go with a server")
	}
	err := c.Code.check()
	if err != nil {
		return err
	}
	if c.Offline {
		return c.checkOffline(t)
	}
	s, err := c.Plans.system(t)
	if err != nil {
		return err
	}
	var snapshot plan.Snapshot
	source := c.Code.name()
	switch {
	case comparesManifests:
		snapshot, source, err = c.compare(ctx, t, s)
	case c.Code.given():
		snapshot, err = c.Code.read(t)
	default:
		snapshot, source, err = c.inspect(ctx, t, s)
	}
	if err != nil {
		return err
	}
	s.noteUnchecked(t)
	noteUnprovisioned(t, iac.Merged(s.needs()), snapshot)
	return c.Report.show(t, s.check(snapshot), fmt.Sprintf("checked %s against %s", s.services(), source))
}

// several reports whether more than one of the conditions holds.
func several(conditions ...bool) bool {
	return len(slices.DeleteFunc(conditions, func(holds bool) bool { return !holds })) > 1
}

func (c *checkCommand) checkOffline(t *terminal) error {
	systems, err := c.Plans.systems(t)
	if err != nil {
		return err
	}
	report := binder.Report{Findings: []binder.Finding{}}
	var scopes []string
	for _, s := range systems {
		if len(s.plans) > 1 {
			report.Findings = append(report.Findings, s.checkTogether(nil).Findings...)
			s.noteUnchecked(t)
			scopes = append(scopes, s.services())
		}
	}
	if len(scopes) == 0 {
		return errors.New("--offline needs two plans that share a NATS system; if they name it differently, give both names to --connection")
	}
	return c.Report.show(t, report, "checked "+strings.Join(slices.Compact(scopes), "; ")+" against each other")
}

func (c *checkCommand) inspect(ctx context.Context, t *terminal, s system) (_ plan.Snapshot, host string, err error) {
	needs, flags := iac.Merged(s.needs()), c.Server
	flags.Domain = cmp.Or(flags.Domain, needs.Domain)
	if !c.ReadOnly {
		flags.InboxPrefix = cmp.Or(flags.InboxPrefix, needs.InboxPrefix)
	}
	server, err := flags.connect(t)
	if err != nil {
		return plan.Snapshot{}, "", err
	}
	defer server.Close()
	defer t.progress("reading " + server.host)()
	needs.Domain = server.domain
	snapshot, err := provision.Inspect(ctx, server.Conn, needs)
	if c.ReadOnly {
		excuseReader(&snapshot)
	}
	return snapshot, server.host, err
}

// compare reads the manifests, with each way in which the server differs from them.
func (c *checkCommand) compare(ctx context.Context, t *terminal, s system) (_ plan.Snapshot, source string, err error) {
	flags := c.Server
	flags.Domain = cmp.Or(flags.Domain, s.needs().Domain)
	live, host, err := flags.survey(ctx, t)
	if err != nil {
		return plan.Snapshot{}, "", err
	}
	snapshot, err := c.Code.read(t, nack.ComparedWith(live))
	return snapshot, c.Code.name() + " and " + host, err
}

// excuseReader keeps only the denials that left something unread.
func excuseReader(snapshot *plan.Snapshot) {
	snapshot.Denied = slices.DeleteFunc(snapshot.Denied, func(d plan.Denial) bool {
		return strings.HasPrefix(d.Subject, "$JS.ACK.") || strings.Contains(d.Subject, ".API.CONSUMER.MSG.NEXT.")
	})
	for name, stream := range snapshot.Streams {
		stream.Unreadable = false
		snapshot.Streams[name] = stream
	}
}

// noteUnprovisioned explains why an Auto entity that is absent is no finding.
func noteUnprovisioned(t *terminal, needs plan.Connection, snapshot plan.Snapshot) {
	var absent []string
	for _, change := range diff.Changes(needs, snapshot) {
		if change.Action == plan.Created {
			absent = append(absent, change.Entity())
		}
	}
	if len(absent) > 0 && len(snapshot.Denied) == 0 {
		t.note("not there, but Auto, so created at boot:\n  %s", strings.Join(absent, "\n  "))
	}
}

func (s system) check(snapshot plan.Snapshot) binder.Report {
	snapshots := map[string]plan.Snapshot{s.name: snapshot}
	if len(s.plans) == 1 {
		return binder.Check(s.plans[0], snapshots)
	}
	report := s.checkTogether(snapshots)
	// These concern the user whom the command logged in as, or the code, and not each service.
	common := []binder.Code{binder.CodePermissionDenied, binder.CodeRefused, binder.CodeNotApplied}
	seen := map[binder.Finding]bool{}
	kept := report.Findings[:0]
	for _, f := range report.Findings {
		if slices.Contains(common, f.Code) {
			f.Service = ""
		}
		if !seen[f] {
			kept = append(kept, f)
		}
		seen[f] = true
	}
	return binder.Report{Findings: kept}
}
