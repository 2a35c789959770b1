package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
)

type showCommand struct {
	ID      string     `arg:"" help:"The case."`
	JSON    bool       `xor:"form" help:"Print JSON, with the payload in base64."`
	Payload bool       `xor:"form" help:"Write only the payload, byte for byte, to a file or a pipe."`
	Access  deskAccess `embed:""`
}

func (*showCommand) Help() string {
	return `Examples:

  jetbind dlq show nejxtbefajtj5vpv-mjx08agz
  jetbind dlq show nejxtbefajtj5vpv-mjx08agz --payload > order.json`
}

func (c *showCommand) Run(ctx context.Context, t *terminal) error {
	return c.Access.use(ctx, t, func(desk *dlq.Desk) error {
		done := t.progress("reading the cases")
		detail, err := desk.Get(ctx, c.ID)
		done()
		t.warn(detail.Warnings)
		switch {
		case err != nil:
			return err
		case c.JSON:
			return t.printJSON(detail, "  ")
		case !c.Payload:
			return t.print(describe(detail))
		case detail.Unread != "":
			return fmt.Errorf("the payload cannot be read: %s", detail.Unread)
		case t.liveOut:
			return fmt.Errorf("a terminal could act on the payload's bytes; redirect them, as in --payload > %s.bin", detail.ID)
		}
		return t.print(string(detail.Data))
	})
}

func describe(d dlq.Detail) string {
	var facts, headers, timeline [][]string
	for _, fact := range [][2]any{
		{"case", d.ID}, {"status", d.Status}, {"cause", d.Cause}, {"type", d.Type}, {"reason", display.Headline(d.Reason)}, {"group", d.Group},
		{"attempts", d.Attempts}, {"redrives", d.Redrives}, {"retry of", d.RetryOf}, {"payload unread", d.Unread},
		{"subject", d.Subject}, {"service", d.Service}, {"stream", d.Stream}, {"consumer", d.Consumer}, {"sequence", sequencesOf(d.Case)},
	} {
		value := fmt.Sprint(fact[1])
		if value != "" && value != "0" {
			facts = append(facts, []string{fmt.Sprint(fact[0], ":"), safe(value)})
		}
	}
	for _, later := range d.FailedAgain {
		facts = append(facts, []string{"failed again:", later.ID})
	}
	for _, name := range slices.Sorted(maps.Keys(d.Header)) {
		for _, value := range d.Header[name] {
			headers = append(headers, []string{safe(name) + ":", safe(value)})
		}
	}
	for _, m := range d.Timeline {
		what := safe(m.What)
		if m.Actor != "" {
			what += strings.TrimSuffix(" (by "+safe(m.Actor)+": "+display.Prose(m.Note), ": ") + ")"
		}
		when := utc(m.Time)
		for line := range strings.SplitSeq(what, "\n") {
			timeline = append(timeline, []string{when, line})
			when = ""
		}
	}
	payload, whole := display.Payload(d.Readable())
	size := humanize.IBytes(uint64(len(d.Data)))
	if d.Decoded != nil {
		size += " of MessagePack, shown as JSON"
	}
	if !whole {
		size += "; --payload writes all of it"
	}
	_, stack := display.Reason(d.Reason)
	text := table(facts) + section("stack", stack) + section("headers", table(headers)) + section("payload ("+size+")", payload)
	for _, advisory := range d.Advisories {
		advisory, _ = display.Payload([]byte(advisory))
		text += section("advisory", advisory)
	}
	return text + section("timeline (UTC)", table(timeline))
}

// section indents its body, so that no payload can pass for a part of the case.
func section(title, body string) string {
	if body == "" {
		return ""
	}
	return "\n" + title + ":\n  " + strings.ReplaceAll(strings.TrimSuffix(body, "\n"), "\n", "\n  ") + "\n"
}
