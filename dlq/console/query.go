package console

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
)

const pageSize = 50

var (
	unresolved = []dlq.Status{dlq.StatusOpen, dlq.StatusFailed, dlq.StatusUnavailable}
	statuses   = append(slices.Clip(unresolved), dlq.StatusRetried, dlq.StatusDiscarded)
	types      = []dlq.Type{dlq.TypeMaxDeliveries, dlq.TypeTerminated, dlq.TypeExpired, dlq.TypeMalformed}

	filterKeys = []string{"status", "type", "since", "until", "stream", "consumer", "subject", "group", "reason", "text", "path", "value"}
	pageKeys   = []string{"after", "before"}
	// placeKeys say where the user is in the list of cases. The pages that are reached
	// from there carry them along, so that the user can go back to the same place.
	placeKeys = slices.Concat(filterKeys, pageKeys)
)

// query is that of a URL, without the fields that a form has left empty.
type query struct{ url.Values }

// parseQuery refuses whatever it would have to leave out or guess, since a filter
// that lacks a part selects more than was meant.
func parseQuery(raw string, known []string) (query, error) {
	q := query{url.Values{}}
	values, err := url.ParseQuery(raw)
	if err != nil {
		return q, fmt.Errorf("%w: the address cannot be read (%w); in an address, write %%25 for %% and %%3B for ;", dlq.ErrInvalidFilter, err)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		given := slices.DeleteFunc(values[key], func(value string) bool { return strings.TrimSpace(value) == "" })
		switch {
		case !slices.Contains(known, key):
			return q, fmt.Errorf("%w: this page has no field %.80q", dlq.ErrInvalidFilter, key)
		case len(given) > 1 && key != "status" && key != "id":
			return q, fmt.Errorf("%w: %s: it is given twice", dlq.ErrInvalidFilter, key)
		case len(given) > 0:
			q.Values[key] = given
		}
	}
	return q, nil
}

// only returns the part of the query that has one of the keys.
func (q query) only(keys []string) query {
	part := query{url.Values{}}
	for _, key := range keys {
		if q.Has(key) {
			part.Values[key] = q.Values[key]
		}
	}
	return part
}

// filter selects the unresolved cases unless the query has a status.
func (q query) filter() (f dlq.Filter, err error) {
	word := func(key string) string { return strings.TrimSpace(q.Get(key)) }
	f = dlq.Filter{
		Statuses: unresolved, Type: dlq.Type(strings.ToLower(word("type"))), Stream: word("stream"), Consumer: word("consumer"),
		Subject: word("subject"), Group: word("group"), Reason: q.Get("reason"), Text: q.Get("text"), Path: word("path"), Value: q.Get("value"),
	}
	if q.Has("status") {
		f.Statuses = nil
	}
	for _, status := range q.Values["status"] {
		status = strings.ToLower(strings.TrimSpace(status))
		if status != "all" {
			f.Statuses = append(f.Statuses, dlq.Status(status))
		}
	}
	f.Since, err = q.time("since")
	if err != nil {
		return f, err
	}
	f.Until, err = q.time("until")
	return f, err
}

func (q query) time(key string) (time.Time, error) {
	// An age then means the same for a while, and the desk can reuse its answer.
	now := time.Now().Truncate(10 * time.Second)
	t, err := display.ParseTime(q.Get(key), now)
	if err != nil {
		return t, fmt.Errorf("%w: %s: %w", dlq.ErrInvalidFilter, key, err)
	}
	return t, nil
}

func (q query) page() dlq.Page {
	return dlq.Page{After: q.Get("after"), Before: q.Get("before"), Limit: pageSize}
}

// With returns a link to a page, with the given keys and values in place of the
// query's. An empty value removes its key.
func (q query) With(page string, pairs ...any) string {
	values := url.Values{}
	maps.Copy(values, q.Values)
	for pair := range slices.Chunk(pairs, 2) {
		key, value := fmt.Sprint(pair[0]), fmt.Sprint(pair[1])
		if value == "" {
			values.Del(key)
		} else {
			values.Set(key, value)
		}
	}
	return strings.TrimSuffix(page+"?"+values.Encode(), "?")
}

// Detailed reports whether it uses a field that the form folds away.
func (q query) Detailed() bool {
	return slices.ContainsFunc([]string{"type", "since", "until", "stream", "consumer", "path", "value"}, q.Has)
}

// pager is where a page stands in a list, with the links to its neighbours.
type pager struct {
	First, Last, Total int
	Newer, Older       string
}

func (q query) pager(name string, paging dlq.Paging, shown int) pager {
	p := pager{First: paging.Offset + 1, Last: paging.Offset + shown, Total: paging.Total}
	if paging.Newer != "" {
		p.Newer = q.With(name, "before", paging.Newer, "after", "")
	}
	if paging.Older != "" {
		p.Older = q.With(name, "after", paging.Older, "before", "")
	}
	return p
}
