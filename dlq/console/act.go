package console

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/jetbind/jetbind/dlq"
)

// An action takes three steps. The confirmation is a page like any other, and has
// the desk's proposal in its form. Sending that form starts the proposal's one run,
// and leads to the run's own page. So no page does anything when it is loaded again.

const maxFormBytes = 256 << 10

var (
	allVerbs = []dlq.Verb{dlq.VerbRetry, dlq.VerbResolve, dlq.VerbReopen, dlq.VerbPurge}
	// choiceKeys say what the user has chosen to do, and to which cases.
	choiceKeys = slices.Concat(placeKeys, []string{"verb", "id", "all"})
	runKeys    = slices.Concat(placeKeys, []string{"run"})
)

// wording is how the pages speak of a verb.
type wording struct{ Order, Ongoing, Past, Effect string }

var wordings = map[dlq.Verb]wording{
	dlq.VerbRetry:   {"Retry", "Retrying", "Retried", "Each message is published again, and its case is closed."},
	dlq.VerbResolve: {"Resolve", "Resolving", "Resolved", "Each case is closed without a retry. Nothing is deleted."},
	dlq.VerbReopen:  {"Reopen", "Reopening", "Reopened", "Each case is open again. Nothing is published."},
	dlq.VerbPurge:   {"Purge", "Purging", "Purged", "Each case and its dead letter are deleted for good. The audit keeps its records."},
}

// mayWork reports whether the verb is worth offering for a case of that status.
func mayWork(verb dlq.Verb, status dlq.Status) bool {
	switch verb {
	case dlq.VerbRetry:
		return status != dlq.StatusRetried && status != dlq.StatusUnavailable
	case dlq.VerbResolve:
		return slices.Contains(unresolved, status)
	}
	return !slices.Contains(unresolved, status)
}

func (v *visit) confirm() error { return v.ask(http.StatusOK, "") }

// ask shows what the chosen action would do. If an earlier answer came to nothing,
// fault says why, and what the user had typed is still there.
func (v *visit) ask(status int, fault string) error {
	f, err := v.query.filter()
	if !v.query.Has("all") {
		f, err = dlq.Filter{IDs: v.query.Values["id"]}, nil
		if f.IDs == nil {
			return &problem{http.StatusBadRequest, "No case is ticked", "Tick some cases, or choose all that match."}
		}
	}
	if err != nil {
		return err
	}
	verb := dlq.Verb(v.query.Get("verb"))
	preview, err := v.Preview(v.r.Context(), verb, f)
	if err != nil {
		return err
	}
	const maxCauses, maxCases = 8, 10
	page := map[string]any{
		"Verb": verb, "Preview": preview, "Action": v.query.With("act"), "Typed": v.r.PostForm, "MaxNote": dlq.MaxNoteLength,
		"Gone": max(len(f.IDs)-preview.Selected, 0),
	}
	if f.IDs == nil {
		page["Filter"] = v.query.only(filterKeys)
	}
	if preview.Done <= maxCases || f.IDs != nil {
		page["Cases"] = preview.Cases
	} else {
		page["Groups"] = preview.Groups[:min(len(preview.Groups), maxCauses)]
		page["Rarer"] = max(len(preview.Groups)-maxCauses, 0)
	}
	shown := v.frame(wordings[verb].Order, page, preview.Sight)
	shown.Fault = fault
	return v.render(status, "confirm.html", shown)
}

// act starts the run that the user has confirmed.
func (v *visit) act() error {
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxFormBytes)
	err := v.r.ParseForm()
	if err != nil {
		return &problem{http.StatusBadRequest, "Nothing was done", "The form cannot be read: " + err.Error()}
	}
	id, err := v.start()
	if err != nil {
		return v.ask(problemOf(err).Status, "Nothing was done: "+err.Error())
	}
	place := v.query.only(placeKeys)
	if v.query.Has("all") { // The action changes every page of the list, so go back to the first.
		place = v.query.only(filterKeys)
	}
	return v.redirect(place.With("run", "run", id))
}

func (v *visit) start() (id string, err error) {
	form := v.r.PostForm
	action := dlq.Action{Actor: v.user.Name, Note: form.Get("note"), Force: form.Has("force")}
	if form.Get("rate") != "" {
		action.Rate, err = strconv.ParseFloat(form.Get("rate"), 64)
		if err != nil || !(action.Rate > 0) {
			return "", fmt.Errorf("%w: the rate must be a number above 0", dlq.ErrInvalidAction)
		}
	}
	return v.Start(v.r.Context(), dlq.Proposal(form.Get("proposal")), action)
}

// exception is a case that a run did not do, with the last word on it by someone else.
type exception struct {
	dlq.Record
	Last dlq.Moment
}

func (v *visit) run() error {
	run, err := v.Run(v.r.Context(), v.query.Get("run"))
	if err != nil {
		return err
	}
	exceptions := make([]exception, len(run.Exceptions))
	for i, record := range run.Exceptions {
		exceptions[i].Record = record
		if !record.Changed || !v.user.may(ReadAudit) || run.State == dlq.RunActive {
			continue
		}
		history, _ := v.History(v.r.Context(), record.Case) // If it cannot be read, the record is shown alone.
		if len(history) > 0 {
			exceptions[i].Last = history[len(history)-1]
		}
	}
	if !v.user.may(ReadAudit) {
		run.Actor, run.StoppedBy = "", ""
	}
	page := map[string]any{"Run": run, "Exceptions": exceptions, "Stop": v.query.With("stop")}
	shown := v.frame(wordings[run.Verb].Order, page, dlq.Sight{})
	shown.Live = run.State == dlq.RunActive
	return v.render(http.StatusOK, "run.html", shown)
}

func (v *visit) stop() error {
	err := v.Stop(v.r.Context(), v.query.Get("run"), v.user.Name)
	if err != nil {
		return err
	}
	return v.redirect(v.query.With("run"))
}
