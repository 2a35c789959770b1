package binder

import (
	"slices"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Unavailable returns the warning for a change to an optional stream that the server has
// refused, unless the connection ignores that warning.
func Unavailable(connection plan.Connection, refused plan.Change) []Finding {
	c := checker{connection: connection}
	c.add(SeverityError, Finding{
		Stream: refused.Stream.Name, Problem: refused.Obstacle,
		Fix: "remove that obstacle and restart the service",
	})
	return c.findings
}

// addOptional is add for a finding about a stream that the service can run without.
// It never fails a boot, strict or not: all the errors become one warning.
func (c *checker) addOptional(severity Severity, f Finding) {
	if severity == SeverityError {
		if f.Code == CodePermissionDenied { // The first denial is only one of several.
			f.Fix = "export the service's permissions again"
		}
		f.Code = CodeRetryQueueUnavailable
		f.Problem = "the service runs without its retry queue, so a retry cannot reach one subscription alone: " + f.Problem
		f.Fix += ", or set retry_queue: false"
	}
	f.Severity, f.Connection = SeverityWarning, c.connection.Name
	isTold := slices.ContainsFunc(c.findings, func(other Finding) bool {
		return other == f || other.Code == CodeRetryQueueUnavailable
	})
	if !isTold && !slices.Contains(c.connection.IgnoreWarnings, string(f.Code)) {
		c.findings = append(c.findings, f)
	}
}
