package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
)

// maxTold is how many of the cases that were not done are named, and how many causes.
const maxTold = 20

// actionFlags are what the actions have in common.
type actionFlags struct {
	IDs    []string    `arg:"" optional:"" name:"id" help:"The cases."`
	All    bool        `help:"Act on every case that the filter selects, after asking."`
	Yes    bool        `short:"y" help:"Do not ask."`
	DryRun bool        `help:"Count what would be done, and change nothing."`
	Rate   float64     `placeholder:"N" help:"Act on at most this many cases a second."`
	Actor  string      `placeholder:"NAME" env:"JETBIND_ACTOR" help:"Who acts, for the audit. The default is your login name."`
	Note   string      `placeholder:"TEXT" help:"Why, for the audit."`
	JSON   bool        `help:"Print the counts as JSON."`
	Filter filterFlags `embed:"" group:"The filter"`
	Access deskAccess  `embed:""`
}

type retryCommand struct {
	Force  bool        `help:"Retry also where that reaches other consumers, as for an ordered message or a service without a retry queue."`
	Action actionFlags `embed:""`
}

func (*retryCommand) Help() string {
	return `A run that was cut short can be run again. The exit status is 1 if a case was refused or failed, or a named one was skipped.

Examples:

  jetbind dlq retry nejxtbefajtj5vpv-mjx08agz
  jetbind dlq retry --all --consumer orders --since 2h --rate 50
  jetbind dlq retry --all --stream LOG --replay 'LOG/mailer=replay.mailer.>' --dry-run`
}

func (c *retryCommand) Run(ctx context.Context, t *terminal) error {
	return c.Action.run(ctx, t, verb{dlq.VerbRetry, "retried"}, c.Force)
}

type resolveCommand struct {
	Action actionFlags `embed:""`
}

func (*resolveCommand) Help() string {
	return `Examples:

  jetbind dlq resolve nejxtbefajtj5vpv-mjx08agz --note "refunded by hand"
  jetbind dlq resolve --all --status unavailable --yes`
}

func (c *resolveCommand) Run(ctx context.Context, t *terminal) error {
	return c.Action.run(ctx, t, verb{dlq.VerbResolve, "resolved"}, false)
}

type reopenCommand struct {
	Action actionFlags `embed:""`
}

func (*reopenCommand) Help() string {
	return `Nothing is published. A retry of a reopened case publishes its message anew.

Examples:

  jetbind dlq reopen nejxtbefajtj5vpv-mjx08agz --note "resolved by mistake"`
}

func (c *reopenCommand) Run(ctx context.Context, t *terminal) error {
	return c.Action.run(ctx, t, verb{dlq.VerbReopen, "reopened"}, false)
}

type purgeCommand struct {
	Action actionFlags `embed:""`
}

func (*purgeCommand) Help() string {
	return `Only retried and discarded cases are purged. The audit keeps its records of them.

Examples:

  jetbind dlq purge --all --until 7d
  jetbind dlq purge --all --consumer orders --status retried --yes`
}

func (c *purgeCommand) Run(ctx context.Context, t *terminal) error {
	return c.Action.run(ctx, t, verb{dlq.VerbPurge, "purged"}, false)
}

type tidyCommand struct {
	Access deskAccess `embed:""`
}

func (*tidyCommand) Help() string {
	return `It never deletes what an unresolved case needs. A purge also tidies, and so does a running console unless its streams are bound.

Examples:

  jetbind dlq tidy`
}

func (c *tidyCommand) Run(ctx context.Context, t *terminal) error {
	return c.Access.use(ctx, t, func(desk *dlq.Desk) error {
		defer t.progress("tidying")()
		return desk.Tidy(ctx)
	})
}

type verb struct {
	name dlq.Verb
	past string
}

func (f actionFlags) run(ctx context.Context, t *terminal, v verb, force bool) error {
	filter, err := f.Filter.filter()
	if err != nil {
		return err
	}
	f.IDs = slices.Compact(slices.Sorted(slices.Values(f.IDs)))
	filter.IDs = f.IDs
	if f.All == (len(f.IDs) > 0) {
		return errors.New("either name the cases, or give --all for every case that the filter selects")
	}
	actor, err := actorOrLogin(f.Actor)
	if err != nil {
		return err
	}
	action := dlq.Action{Actor: actor, Note: f.Note, DryRun: f.DryRun, Force: force, Rate: f.Rate}
	return f.Access.use(ctx, t, func(desk *dlq.Desk) error {
		preview, err := f.preview(ctx, t, desk, v, filter)
		if err != nil {
			return err
		}
		doable := preview.Done
		if force {
			doable += preview.Forceable
		}
		switch {
		case !f.All || f.Yes || f.DryRun:
		case doable == 0: // there is nothing to ask about, and nothing to record
			action.DryRun = true
		default:
			err = t.confirm(preview.Groups, fmt.Sprintf("%s %d of the %d selected cases?", v.name, doable, preview.Selected))
		}
		if err != nil {
			return err
		}
		tally, err := f.perform(ctx, t, desk, preview.Proposal, action)
		return unlessIncomplete(preview.Sight, f.conclude(t, v, tally, err))
	})
}

// preview also makes sure that the named cases exist.
func (f actionFlags) preview(ctx context.Context, t *terminal, desk *dlq.Desk, v verb, filter dlq.Filter) (dlq.Preview, error) {
	done := t.progress("reading the cases")
	preview, err := desk.Preview(ctx, v.name, filter)
	done()
	t.warn(preview.Warnings)
	if err != nil || preview.Selected >= len(f.IDs) {
		return preview, err
	}
	for _, id := range f.IDs {
		_, err := desk.Get(ctx, id)
		if err != nil {
			return preview, err
		}
	}
	return preview, nil
}

// perform lets the cases in hand finish when it is interrupted.
func (f actionFlags) perform(ctx context.Context, t *terminal, desk *dlq.Desk, p dlq.Proposal, a dlq.Action) (dlq.Tally, error) {
	ctx, stop := untilInterrupted(ctx)
	defer stop()
	shown, told := time.Now(), 0
	a.Progress = func(r dlq.Record, tally dlq.Tally) {
		if r.IsException() && told < maxTold || r.Result != dlq.ResultDone && !f.All {
			told++
			t.note("%s: %s", strings.TrimSpace(r.Case+" "+string(r.Result)), r.Detail)
		}
		if time.Since(shown) >= t.beat {
			shown = time.Now()
			t.note("%d of %d", tally.Selected-tally.Left(), tally.Selected)
		}
	}
	return desk.Perform(ctx, p, a)
}

func (f actionFlags) conclude(t *terminal, v verb, tally dlq.Tally, err error) error {
	if err != nil && tally.Selected == 0 {
		return err
	}
	if f.DryRun {
		v.past = "would be " + v.past
	}
	var printErr error
	if f.JSON {
		printErr = t.printJSON(tally, "")
	} else {
		printErr = t.print(fmt.Sprintf("%d %s, %d refused, %d failed, %d skipped, of %d selected\n",
			tally.Done, v.past, tally.Refused, tally.Failed, tally.Skipped, tally.Selected))
	}
	if err != nil && tally.Left() > 0 {
		t.note("it was cut short with %d left, and can be run again", tally.Left())
	}
	err = errors.Join(err, printErr)
	if err == nil && (tally.Refused+tally.Failed > 0 || tally.Done < len(f.IDs)) {
		return errFindings
	}
	return err
}

// confirm names the causes of the cases that the question is about, and asks it.
func (t *terminal) confirm(groups []dlq.Group, question string) error {
	for _, g := range groups[:min(len(groups), maxTold)] {
		t.note("%7d  %s: %s", g.Count, brief(g.Service), brief(display.Headline(g.Reason)))
	}
	if len(groups) > maxTold {
		t.note("and %d more causes", len(groups)-maxTold)
	}
	_, _ = fmt.Fprintf(t.stderr, "%s [y/N] ", question)
	answer, _ := bufio.NewReader(t.stdin).ReadString('\n') // no answer is no
	if slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
		return nil
	}
	return errors.New("nothing was done; answer yes, or give --yes")
}

// actorOrLogin returns the name under which an action goes into the audit.
func actorOrLogin(given string) (string, error) {
	if given != "" {
		return given, nil
	}
	me, err := user.Current()
	if err != nil {
		return "", fmt.Errorf("give --actor: %w", err)
	}
	return me.Username, nil
}
