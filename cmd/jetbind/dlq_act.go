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
)

// maxTold is how many refused or failed cases are named.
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
	Force  bool        `help:"Retry also where that reaches other consumers, as on a broadcast or a limits stream."`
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
	return c.Action.run(ctx, t, verb{"retry", "retried", (*dlq.Desk).Retry}, c.Force)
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
	return c.Action.run(ctx, t, verb{"resolve", "resolved", (*dlq.Desk).Resolve}, false)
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
	return c.Action.run(ctx, t, verb{"purge", "purged", (*dlq.Desk).Purge}, false)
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
	name, past string
	do         func(*dlq.Desk, context.Context, dlq.Filter, dlq.Action) (dlq.Tally, error)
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
	action := dlq.Action{Actor: f.Actor, Note: f.Note, DryRun: f.DryRun, Force: force, Rate: f.Rate}
	if action.Actor == "" {
		me, err := user.Current()
		if err != nil {
			return fmt.Errorf("give --actor: %w", err)
		}
		action.Actor = me.Username
	}
	return f.Access.use(ctx, t, func(desk *dlq.Desk) error {
		err := f.settle(ctx, t, desk, &filter)
		if err != nil {
			return err
		}
		if f.All && !f.Yes && !f.DryRun {
			trial := action
			trial.DryRun = true
			tally, err := v.apply(ctx, t, desk, filter, trial)
			if err != nil || tally.Done == 0 {
				return f.conclude(t, v, tally, err)
			}
			err = t.confirm(fmt.Sprintf("%s %d of the %d selected cases?", v.name, tally.Done, tally.Selected))
			if err != nil {
				return err
			}
		}
		tally, err := v.apply(ctx, t, desk, filter, action)
		return f.conclude(t, v, tally, err)
	})
}

// settle makes sure that named cases exist, and keeps later failures out of a filter.
func (f actionFlags) settle(ctx context.Context, t *terminal, desk *dlq.Desk, filter *dlq.Filter) error {
	newest, err := listCases(ctx, t, desk, *filter, dlq.Page{Limit: 1})
	if err != nil {
		return err
	}
	if f.All && newest.Total > 0 {
		filter.Until = newest.Cases[0].FailedAt.Add(time.Nanosecond)
	}
	if newest.Total < len(f.IDs) {
		for _, id := range f.IDs {
			_, err := desk.Get(ctx, id)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// apply lets the cases in hand finish when it is interrupted.
func (v verb) apply(ctx context.Context, t *terminal, desk *dlq.Desk, f dlq.Filter, a dlq.Action) (dlq.Tally, error) {
	ctx, stop := untilInterrupted(ctx)
	defer stop()
	shown := time.Now()
	a.Progress = func(r dlq.Record, tally dlq.Tally) {
		exception := r.Result == dlq.ResultRefused || r.Result == dlq.ResultFailed
		if exception && tally.Refused+tally.Failed <= maxTold || r.Result == dlq.ResultSkipped && len(f.IDs) > 0 {
			t.note("%s %s: %s", r.Case, r.Result, r.Detail)
		}
		if time.Since(shown) >= t.beat {
			shown = time.Now()
			t.note("%d of %d", tally.Done+tally.Refused+tally.Failed+tally.Skipped, tally.Selected)
		}
	}
	return v.do(desk, ctx, f, a)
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
	left := tally.Selected - tally.Done - tally.Refused - tally.Failed - tally.Skipped
	if err != nil && left > 0 {
		t.note("it was cut short with %d left, and can be run again", left)
	}
	err = errors.Join(err, printErr)
	if err == nil && (tally.Refused+tally.Failed > 0 || tally.Done < len(f.IDs)) {
		return errFindings
	}
	return err
}

func (t *terminal) confirm(question string) error {
	_, _ = fmt.Fprintf(t.stderr, "%s [y/N] ", question)
	answer, _ := bufio.NewReader(t.stdin).ReadString('\n') // no answer is no
	if slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
		return nil
	}
	return errors.New("nothing was done; answer yes, or give --yes")
}
