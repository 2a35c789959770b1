package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
	"github.com/jetbind/jetbind/internal/wire"
)

// listFlags say how much of a list is printed, and how.
type listFlags struct {
	Limit *uint32 `placeholder:"N" help:"Print at most this many; 0 is all. The default is 100, or all with --json."`
	JSON  bool    `help:"Print JSON, one line for each."`
}

func (f listFlags) page() dlq.Page {
	switch {
	case f.Limit != nil:
		return dlq.Page{Limit: int(*f.Limit)}
	case f.JSON:
		return dlq.Page{}
	}
	return dlq.Page{Limit: 100}
}

func printList[T any](t *terminal, f listFlags, items []T, total int, heading []string, row func(T) []string) error {
	if len(items) < total {
		defer t.note("%d of %d are shown; --limit 0 shows all", len(items), total)
	}
	rows := [][]string{heading}
	for _, item := range items {
		if !f.JSON {
			rows = append(rows, row(item))
			continue
		}
		err := t.printJSON(item, "")
		if err != nil {
			return err
		}
	}
	if total == 0 {
		t.note("none were found")
	}
	if len(rows) == 1 {
		return nil
	}
	return t.print(table(rows))
}

func (t *terminal) warn(warnings []string) {
	for _, warning := range warnings {
		t.note("warning: %s", warning)
	}
}

// unlessIncomplete makes a finding of a list that may lack cases, so that no script
// takes it for the whole.
func unlessIncomplete(sight dlq.Sight, err error) error {
	if err == nil && sight.Incomplete {
		return errFindings
	}
	return err
}

func utc(t time.Time) string { return t.UTC().Format(time.DateTime) }

// inline puts a note on one line of a table.
func inline(note string) string { return strings.ReplaceAll(display.Prose(note), "\n", `\n`) }

func brief(text string) string { return cmp.Or(wire.Line(text, 100), "-") }

type listCommand struct {
	List    listFlags   `embed:""`
	Summary bool        `help:"Print the counts by status and by cause instead."`
	Filter  filterFlags `embed:"" group:"The filter"`
	Access  deskAccess  `embed:""`
}

func (*listCommand) Help() string {
	return `The exit status is 1 if a stream does not answer or may not be read, so that cases may be missing.

Examples:

  jetbind dlq list --status open,failed --since 2h
  jetbind dlq list --status open --summary
  jetbind dlq list --path '$.customer.id' --value 42 --json`
}

func (c *listCommand) Run(ctx context.Context, t *terminal) error {
	f, err := c.Filter.filter()
	if err != nil {
		return err
	}
	return c.Access.use(ctx, t, func(desk *dlq.Desk) error {
		if c.Summary {
			return c.summarize(ctx, t, desk, f)
		}
		listing, err := listCases(ctx, t, desk, f, c.List.page())
		if err != nil {
			return err
		}
		heading := []string{"ID", "STATUS", "FAILED (UTC)", "CONSUMER", "SUBJECT", "REASON"}
		err = printList(t, c.List, listing.Cases, listing.Total, heading, func(c dlq.Case) []string {
			if c.Type == dlq.TypeExpired { // the subjects went with the messages
				c.Subject = "(sequences " + sequencesOf(c) + ")"
			}
			return []string{c.ID, safe(string(c.Status)), utc(c.FailedAt), brief(c.Receiver()), brief(c.Subject), brief(display.Headline(c.Reason))}
		})
		return unlessIncomplete(listing.Sight, err)
	})
}

func sequencesOf(c dlq.Case) string {
	if c.Type == dlq.TypeExpired {
		return fmt.Sprintf("%d to %d", c.Sequence, c.LastSequence)
	}
	return strconv.FormatUint(c.Sequence, 10)
}

func listCases(ctx context.Context, t *terminal, desk *dlq.Desk, f dlq.Filter, page dlq.Page) (dlq.Listing, error) {
	done := t.progress("reading the cases")
	listing, err := desk.List(ctx, f, page)
	done()
	t.warn(listing.Warnings)
	return listing, err
}

func (c *listCommand) summarize(ctx context.Context, t *terminal, desk *dlq.Desk, f dlq.Filter) error {
	done := t.progress("reading the cases")
	summary, err := desk.Summarize(ctx, f)
	done()
	if err != nil {
		return err
	}
	t.warn(summary.Warnings)
	if c.List.JSON {
		return unlessIncomplete(summary.Sight, t.printJSON(summary, ""))
	}
	for _, status := range slices.Sorted(maps.Keys(summary.Statuses)) {
		err := t.print(fmt.Sprintf("%s: %d\n", safe(string(status)), summary.Statuses[status]))
		if err != nil {
			return err
		}
	}
	groups := summary.Groups[:min(len(summary.Groups), cmp.Or(c.List.page().Limit, len(summary.Groups)))]
	heading := []string{"CASES", "GROUP", "FIRST (UTC)", "LAST (UTC)", "CONSUMER", "FIRST REASON"}
	err = printList(t, c.List, groups, len(summary.Groups), heading, func(g dlq.Group) []string {
		return []string{strconv.Itoa(g.Count), g.ID, utc(g.First), utc(g.Last), brief(g.Service), safe(display.Headline(g.Reason))}
	})
	return unlessIncomplete(summary.Sight, err)
}

type auditCommand struct {
	List   listFlags  `embed:""`
	Access deskAccess `embed:""`
}

func (*auditCommand) Help() string {
	return `Examples:

  jetbind dlq audit --limit 20
  jetbind dlq audit --json > audit.jsonl`
}

func (c *auditCommand) Run(ctx context.Context, t *terminal) error {
	return c.Access.use(ctx, t, func(desk *dlq.Desk) error {
		trail, err := desk.Audit(ctx, c.List.page())
		if err != nil {
			return err
		}
		heading := []string{"TIME (UTC)", "ACTOR", "ACTION", "RESULT", "CASE", "DETAIL", "NOTE"}
		return printList(t, c.List, trail.Records, trail.Total, heading, func(r dlq.Record) []string {
			return []string{utc(r.Time), brief(r.Actor), brief(string(r.Action)), brief(string(r.Result)), brief(r.Case), cmp.Or(safe(r.Detail), "-"), inline(r.Note)}
		})
	})
}
