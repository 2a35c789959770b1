package console

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/jetbind/jetbind/dlq"
)

const (
	maxFormBytes = 64 << 10
	// maxExceptions is how many cases that were not done a page names.
	maxExceptions = 20
	progressEvery = 500 * time.Millisecond
)

var actionKeys = []string{"verb", "id", "all", "note", "rate", "force", "confirm"}

var verbs = map[string]struct {
	title, past string
	do          func(*dlq.Desk, context.Context, dlq.Filter, dlq.Action) (dlq.Tally, error)
}{
	"retry":   {"Retry", "Retried", (*dlq.Desk).Retry},
	"resolve": {"Resolve", "Resolved", (*dlq.Desk).Resolve},
	"purge":   {"Purge", "Purged", (*dlq.Desk).Purge},
}

// outcome is what an action did, or would do.
type outcome struct {
	Verb, Title, Past string
	dlq.Tally
	Exceptions []dlq.Record
	Fault      string
	// Form asks for the same again, and Back is where it was asked from.
	Form url.Values
	Back string
}

// act shows what an action would do and, once that is confirmed, does it.
func (v *visit) act() error {
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxFormBytes)
	err := v.r.ParseForm()
	if err != nil {
		return badRequest("The form cannot be read: " + err.Error())
	}
	form := v.r.PostForm
	for key := range form { // a filter that is misspelt would select too much
		if !slices.Contains(filterKeys, key) && !slices.Contains(actionKeys, key) {
			return badRequest("The form has an unknown field: " + key)
		}
	}
	verb, known := verbs[form.Get("verb")]
	if !known {
		return badRequest("The action must be retry, resolve or purge.")
	}
	o := &outcome{Verb: form.Get("verb"), Title: verb.title, Past: verb.past}
	f, err := v.selection(form, o)
	if err != nil {
		return err
	}
	action := dlq.Action{Actor: v.user.Name, Note: form.Get("note"), Force: form.Has("force"), DryRun: !form.Has("confirm"), Progress: o.note}
	text := form.Get("rate")
	if text != "" {
		action.Rate, err = strconv.ParseFloat(text, 64)
		if err != nil || !(action.Rate > 0) {
			return badRequest("The rate must be a number above 0.")
		}
	}
	do := func(a dlq.Action) (dlq.Tally, error) { return verb.do(v.Desk, v.r.Context(), f, a) }
	if !action.DryRun {
		return v.perform(o, action, do)
	}
	o.Tally, err = do(action)
	if err != nil {
		return err
	}
	return v.render(http.StatusOK, "confirm.html", v.frame(o.Title, o))
}

// selection reads which cases are meant, and keeps that in o.Form.
func (v *visit) selection(form url.Values, o *outcome) (dlq.Filter, error) {
	q := queryOf(form)
	o.Form, o.Back = q.Values, q.With("cases")
	if !form.Has("all") {
		o.Form["id"] = form["id"]
		if len(form["id"]) == 0 {
			return dlq.Filter{}, badRequest("No case is selected. Go back and tick some.")
		}
		return dlq.Filter{IDs: form["id"]}, nil
	}
	f, err := q.filter()
	if err != nil {
		return f, err
	}
	// What fails after the operator has looked is not what they agreed to.
	newest, err := v.List(v.r.Context(), f, dlq.Page{Limit: 1})
	if err == nil && newest.Total == 0 {
		err = badRequest("No case matches the filter any more.")
	}
	if err != nil {
		return f, err
	}
	f.Until = newest.Cases[0].FailedAt.Add(time.Nanosecond)
	o.Form.Set("all", "on")
	o.Form.Set("until", f.Until.UTC().Format(time.RFC3339Nano))
	return f, nil
}

func (o *outcome) note(r dlq.Record, _ dlq.Tally) {
	if (r.Result == dlq.ResultRefused || r.Result == dlq.ResultFailed) && len(o.Exceptions) < maxExceptions {
		o.Exceptions = append(o.Exceptions, r)
	}
}

// perform sends the page as the work goes on, once that has taken a while. Each
// bar hides the one before it.
func (v *visit) perform(o *outcome, action dlq.Action, do func(dlq.Action) (dlq.Tally, error)) error {
	page, response := v.frame(o.Title, o), http.NewResponseController(v.w)
	_ = response.SetWriteDeadline(time.Time{}) // not every writer has one
	shown, streaming := time.Now(), false
	action.Progress = func(r dlq.Record, tally dlq.Tally) {
		o.note(r, tally)
		if time.Since(shown) < progressEvery {
			return
		}
		shown = time.Now()
		if !streaming {
			streaming = v.render(http.StatusOK, "head", page) == nil
		}
		// A browser that has left cancels the request, and with it the action.
		_ = templates.ExecuteTemplate(v.w, "progress", []int{tally.Done + tally.Refused + tally.Failed + tally.Skipped, tally.Selected})
		_ = response.Flush()
	}
	var err error
	o.Tally, err = do(action)
	if err != nil {
		o.Fault = err.Error()
	}
	switch {
	case streaming:
		_ = templates.ExecuteTemplate(v.w, "result", page)
		return nil
	case err != nil && o.Selected == 0:
		return err
	case err != nil:
		return v.render(problemOf(err).Status, "result.html", page)
	}
	return v.render(http.StatusOK, "result.html", page)
}
