package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fatih/color"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/provisioning/status"
)

type statusCommand struct {
	Streams []string    `arg:"" optional:"" name:"stream" help:"The streams to show. The default is all."`
	Server  serverFlags `embed:"" group:"The server"`

	Watch    bool          `short:"w" help:"Read again and again, until interrupted."`
	Interval time.Duration `default:"2s" help:"The time between readings."`
	Patience time.Duration `default:"1m" help:"How long a message may wait before its consumer is behind or stalled."`
	JSON     bool          `help:"Print JSON; with --watch, a line for each reading."`
	Strict   bool          `help:"Exit with status 1 for any mark, not only for what is stalled, overdue or could not be read."`
}

func (*statusCommand) Help() string {
	return `A consumer is behind when its oldest waiting message is older than --patience, falling-behind when its lag also grows, and stalled when for that long it has neither delivered nor had an ack. Below the tables, each problem has a line that says what to do.

Examples:

  jetbind status --watch
  jetbind status ext_orders ext_orders_dlq --context production
  jetbind status --json --patience 5m`
}

func (c *statusCommand) Run(ctx context.Context, t *terminal) error {
	if c.Interval <= 0 || c.Patience <= 0 {
		return errors.New("--interval and --patience must be longer than 0")
	}
	server, err := c.Server.connect(t)
	if err != nil {
		return err
	}
	defer server.Close()
	report, err := c.read(ctx, t, server, status.Report{})
	if err != nil {
		return err
	}
	if c.Watch {
		return c.watch(ctx, t, server, report)
	}
	// Only a second reading tells whether a backlog grows.
	if marksOf(report)[string(status.Behind)] && backoff.Sleep(ctx, c.Interval) {
		report, err = c.read(ctx, t, server, report)
		if err != nil {
			return err
		}
	}
	err = c.show(t, server, report)
	if err != nil {
		return err
	}
	for mark := range marksOf(report) {
		if isFailing(mark) || c.Strict && mark != markOK {
			return errFindings
		}
	}
	return nil
}

func (c *statusCommand) read(ctx context.Context, t *terminal, server connection, earlier status.Report) (status.Report, error) {
	defer t.progress("reading " + server.host)()
	return status.Read(ctx, server.Conn, status.Options{Domain: server.domain, Streams: c.Streams, Patience: c.Patience, Earlier: earlier})
}

// watch goes on after a reading fails, so that it outlasts a server's restart.
func (c *statusCommand) watch(ctx context.Context, t *terminal, server connection, report status.Report) error {
	ctx, stop := untilInterrupted(ctx)
	defer stop()
	shown := c.show(t, server, report)
	for shown == nil && backoff.Sleep(ctx, c.Interval) {
		next, err := c.read(ctx, t, server, report)
		switch {
		case err == nil:
			report = next
			shown = c.show(t, server, report)
		case ctx.Err() == nil:
			t.complain(err)
		}
	}
	return shown
}

func (c *statusCommand) show(t *terminal, server connection, report status.Report) error {
	switch {
	case c.JSON && c.Watch:
		return t.printJSON(report, "")
	case c.JSON:
		return t.printJSON(report, "  ")
	case !c.Watch:
		return t.print(statusTables(t, report))
	}
	text := fmt.Sprintf("%s at %s\n\n%s\n", safe(server.host), report.Time.Format(time.TimeOnly), statusTables(t, report))
	if t.liveOut {
		text = eraseScreen + text
	}
	return t.print(text)
}

// A stream is marked with these or with the causes of its problems, and a
// consumer with its state.
const (
	markOK          = string(status.OK)
	markUnavailable = string(status.Unavailable)
)

func streamMarks(s status.Stream) []string {
	if s.Fault != "" {
		return []string{markUnavailable}
	}
	var marks []string
	for _, p := range s.Problems {
		// A stall marks its consumer, unless that was paused on purpose.
		if p.Cause != vitals.Stalled && !slices.Contains(marks, p.Cause) {
			marks = append(marks, p.Cause)
		}
	}
	if len(marks) == 0 {
		return []string{markOK}
	}
	return marks
}

func marksOf(report status.Report) map[string]bool {
	marks := map[string]bool{}
	for _, s := range report.Streams {
		for _, mark := range streamMarks(s) {
			marks[mark] = true
		}
		for _, c := range s.Consumers {
			marks[string(c.State)] = true
		}
	}
	return marks
}

func markColour(mark string) color.Attribute {
	switch {
	case mark == markOK:
		return color.FgGreen
	case isFailing(mark):
		return color.FgRed
	}
	return color.FgYellow
}

func isFailing(mark string) bool {
	return mark == markUnavailable || mark == vitals.Unseen || mark == vitals.Overdue || mark == string(status.Stalled)
}
