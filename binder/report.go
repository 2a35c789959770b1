// Package binder proves that infrastructure fits a service's plan.
//
// [Check] is a pure function of a plan and snapshots, so the same checks run at
// boot, before a loop resumes, and offline. It cannot write anything.
package binder

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/jetbind/jetbind/internal/wire"
)

// Targets of [errors.Is] for the error of a [Report].
var (
	// ErrMissing matches when a Manual stream or consumer is absent.
	ErrMissing = errors.New("a stream or consumer is missing")
	// ErrUncovered matches when a stream or filter misses subjects that it needs.
	ErrUncovered = errors.New("subjects are not covered")
)

// Severity says whether a finding stops a boot.
type Severity string

// The severities.
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
)

// Finding is one way in which the infrastructure does not fit.
type Finding struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	// Service is set only by [CheckTogether] and [CheckContracts].
	Service    string `json:"service,omitempty"`
	Connection string `json:"connection,omitempty"`
	// Stream is empty if the finding is about the connection, and Consumer is
	// empty unless it is about a consumer.
	Stream   string `json:"stream,omitempty"`
	Consumer string `json:"consumer,omitempty"`
	// Subject is set for a finding about a contract. Writer and Reader then name the two
	// services, where they are known, and Field is the path to the field, if it is about one.
	Subject string `json:"subject,omitempty"`
	Writer  string `json:"writer,omitempty"`
	Reader  string `json:"reader,omitempty"`
	Field   string `json:"field,omitempty"`
	// Location is where infrastructure code declares the entity, if it was read from code.
	Location string `json:"location,omitempty"`
	// Problem says what is wrong and what would come of it.
	Problem string `json:"problem"`
	// Wanted and Found are the values that differ, where the finding has any.
	Wanted string `json:"wanted,omitempty"`
	Found  string `json:"found,omitempty"`
	// Fix is a command or an edit that mends it.
	Fix string `json:"fix"`
}

// String is the finding on several lines, safe to print to a terminal.
func (f Finding) String() string {
	var place []string
	switch {
	case f.Consumer != "":
		place = append(place, "consumer "+f.Stream+"/"+f.Consumer)
	case f.Stream != "":
		place = append(place, "stream "+f.Stream)
	case f.Subject != "":
		place = append(place, "subject "+f.Subject)
	}
	if f.Connection != "" && (f.Connection != "default" || len(place) == 0) {
		place = append(place, "connection "+f.Connection)
	}
	if f.Service != "" {
		place = append(place, "service "+f.Service)
	}
	lines := []string{strings.TrimSuffix(fmt.Sprintf("%s %s: %s", f.Severity, f.Code, strings.Join(place, ", ")), ": "), "  " + f.Problem}
	for _, detail := range [][2]string{{"at:", f.Location}, {"wanted:", f.Wanted}, {"found:", f.Found}, {"fix:", f.Fix}} {
		if detail[1] != "" {
			lines = append(lines, fmt.Sprintf("  %-7s %s", detail[0], detail[1]))
		}
	}
	for i, line := range lines {
		lines[i] = wire.Line(line, 1<<20)
	}
	return strings.Join(lines, "\n")
}

// Report holds every finding of one check, errors first.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Err returns an [*Error] if any finding is an error, and nil otherwise.
func (r Report) Err() error {
	if r.count(SeverityError) == 0 {
		return nil
	}
	return &Error{Report: r}
}

// String is a count of the findings, followed by each of them.
func (r Report) String() string {
	if len(r.Findings) == 0 {
		return "no findings"
	}
	parts := []string{plural(r.count(SeverityError), "error") + ", " + plural(r.count(SeverityWarning), "warning")}
	for _, f := range r.Findings {
		parts = append(parts, f.String())
	}
	return strings.Join(parts, "\n\n")
}

func (r Report) count(severity Severity) (n int) {
	for _, f := range r.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

func plural(n int, noun string) string { return english.Plural(n, noun, "") }

// Error is a report with at least one error.
type Error struct {
	Report Report
}

// Error includes every finding.
func (e *Error) Error() string {
	return "the infrastructure does not fit the service: " + e.Report.String()
}

// Is matches [ErrMissing], [ErrUncovered] and jetstream.ErrPermissionDenied.
func (e *Error) Is(target error) bool {
	return slices.ContainsFunc(e.Report.Findings, func(f Finding) bool {
		return f.Severity == SeverityError && target != nil && errors.Is(traits[f.Code].sentinel, target)
	})
}
