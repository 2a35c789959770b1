package console

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
)

const pageSize = 50

var (
	unresolved = []dlq.Status{dlq.StatusOpen, dlq.StatusFailed, dlq.StatusUnavailable}
	statuses   = append(slices.Clip(unresolved), dlq.StatusRetried, dlq.StatusDiscarded)
	filterKeys = []string{"status", "type", "since", "until", "stream", "consumer", "subject", "reason", "text", "path", "value"}
)

// query is a filter as a URL has it. Without a status it selects the unresolved cases.
type query struct{ url.Values }

func queryOf(values url.Values) query {
	q := query{url.Values{}}
	for _, key := range filterKeys {
		for _, value := range values[key] {
			if strings.TrimSpace(value) != "" {
				q.Add(key, value)
			}
		}
	}
	return q
}

func (q query) filter() (dlq.Filter, error) {
	word := func(key string) string { return strings.TrimSpace(q.Get(key)) }
	f := dlq.Filter{
		Statuses: unresolved, Type: dlq.Type(strings.ToLower(word("type"))), Stream: word("stream"), Consumer: word("consumer"),
		Subject: word("subject"), Reason: q.Get("reason"), Text: q.Get("text"), Path: word("path"), Value: q.Get("value"),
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
	// An age then means the same for a while, and the desk can reuse its answer.
	now := time.Now().Truncate(10 * time.Second)
	for key, bound := range map[string]*time.Time{"since": &f.Since, "until": &f.Until} {
		var err error
		*bound, err = display.ParseTime(q.Get(key), now)
		if err != nil {
			return f, fmt.Errorf("%w: %s: %w", dlq.ErrInvalidFilter, key, err)
		}
	}
	return f, nil
}

// With returns a link to a page, with the given keys and values in place of the query's.
func (q query) With(page string, pairs ...any) string {
	values := maps.Clone(q.Values)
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

// pager is where a page stands in a list.
type pager struct {
	First, Last, Total int
	Previous, Next     string
}

func pageOf(values url.Values) (dlq.Page, error) {
	number := uint64(1)
	text := values.Get("page")
	if text != "" {
		var err error
		number, err = strconv.ParseUint(text, 10, 24)
		if err != nil || number == 0 {
			return dlq.Page{}, fmt.Errorf("%w: page: %.80q is not a number from 1", dlq.ErrInvalidFilter, text)
		}
	}
	return dlq.Page{Offset: int(number-1) * pageSize, Limit: pageSize}, nil
}

func (q query) pager(name string, page dlq.Page, total int) pager {
	p := pager{First: min(page.Offset+1, total), Last: min(page.Offset+pageSize, total), Total: total}
	number := page.Offset/pageSize + 1
	if number > 1 {
		p.Previous = q.With(name, "page", min(number-1, max(total-1, 0)/pageSize+1))
	}
	if p.Last < total {
		p.Next = q.With(name, "page", number+1)
	}
	return p
}
