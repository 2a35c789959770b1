package e2e

import (
	"context"
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
)

// DeskVerb is an action of the desk, such as Retry.
type DeskVerb = func(context.Context, dlq.Filter, dlq.Action) (dlq.Tally, error)

// Act has the actor "on-call" apply verb to the cases that match.
func (w *World) Act(verb DeskVerb, f dlq.Filter, edits ...func(*dlq.Action)) dlq.Tally {
	w.T.Helper()
	action := dlq.Action{Actor: "on-call"}
	for _, edit := range edits {
		edit(&action)
	}
	tally, err := verb(w.T.Context(), f, action)
	require.NoError(w.T, err)
	return tally
}

// Desk opens a dead letter desk, which closes with the test.
func (w *World) Desk(cfg dlq.Config) *dlq.Desk {
	w.T.Helper()
	d, err := dlq.Open(w.T.Context(), w.Conn(), cfg)
	require.NoError(w.T, err)
	w.T.Cleanup(d.Close)
	return d
}

// Cases returns the cases that match, newest first.
func (w *World) Cases(d *dlq.Desk, f dlq.Filter) []dlq.Case {
	w.T.Helper()
	listing, err := d.List(w.T.Context(), f, dlq.Page{})
	require.NoError(w.T, err)
	return listing.Cases
}

// AwaitCases returns the cases, newest first, once there are exactly n.
func (w *World) AwaitCases(d *dlq.Desk, n int) (cases []dlq.Case) {
	w.T.Helper()
	Eventually(w.T, fmt.Sprint("there are ", n, " cases"), func() bool {
		cases = w.Cases(d, dlq.Filter{})
		return len(cases) == n
	})
	return cases
}
