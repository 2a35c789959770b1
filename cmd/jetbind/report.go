package main

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/fatih/color"

	"github.com/jetbind/jetbind/binder"
)

// reportFlags say how findings are shown, and which of them fail the command.
type reportFlags struct {
	JSON   bool `help:"Print the findings as JSON."`
	Strict bool `help:"Exit with status 1 for warnings too."`
}

// show prints the findings and then, so that a pass is never a blind one, the
// scope of what was looked at.
func (f reportFlags) show(t *terminal, report binder.Report, scope string) error {
	var err error
	if f.JSON {
		err = t.printJSON(report, "  ")
	} else {
		err = t.print(render(t, report, scope))
	}
	if err == nil && (report.Err() != nil || f.Strict && len(report.Findings) > 0) {
		return errFindings
	}
	return err
}

var severityColours = map[binder.Severity]color.Attribute{binder.SeverityError: color.FgRed, binder.SeverityWarning: color.FgYellow}

func render(t *terminal, report binder.Report, scope string) string {
	var text strings.Builder
	count := map[binder.Severity]int{}
	for _, finding := range report.Findings {
		count[finding.Severity]++
		heading, details, _ := strings.Cut(finding.String(), "\n")
		fmt.Fprintf(&text, "%s\n%s\n\n", t.paint(severityColours[finding.Severity], heading), details)
	}
	verdict := t.paint(color.FgGreen, "no findings")
	if len(report.Findings) > 0 {
		verdict = t.paint(color.Bold, plural(count[binder.SeverityError], "error")+", "+plural(count[binder.SeverityWarning], "warning"))
	}
	fmt.Fprintf(&text, "%s: %s\n", safe(scope), verdict)
	return text.String()
}

func plural(n int, noun string) string { return english.Plural(n, noun, "") }
