package jetstreamtest

import (
	"os"
	"slices"
	"testing"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// readIfValid returns the plan in a file, or nil if there is none.
func readIfValid(path string) *plan.Plan {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	earlier, err := provisioning.ReadPlan(file)
	if err != nil {
		return nil
	}
	return &earlier
}

// tellBreaks reports what the way from the earlier plan to m's would break.
func tellBreaks(t testing.TB, m *jetstream.Module, path string, earlier *plan.Plan) {
	t.Helper()
	present, err := m.Plan()
	if err != nil || earlier == nil || earlier.Service != present.Service {
		return
	}
	report := binder.CheckContracts([]plan.Plan{present}, []plan.Plan{*earlier})
	isBreak := func(f binder.Finding) bool {
		// Under provisioning.strict this is an error too, but it is no fault of the change.
		return f.Severity == binder.SeverityError && f.Code != binder.CodeContractUnchecked
	}
	switch {
	case slices.ContainsFunc(report.Findings, isBreak):
		t.Errorf("%s: this change can break other services; before you commit it, run \"jetbind contracts --since\" with their plans: %s", path, report)
	case len(report.Findings) > 0:
		t.Logf("%s: %s", path, report)
	}
}
