package console

import (
	"fmt"
	"slices"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/text/display"
	"github.com/jetbind/jetbind/internal/wire"
)

// minBars keeps a short spell of failures from being drawn as a few huge bars.
const minBars = 30

// ranges are those that the chart offers, shortest first. Each but the last is an age.
var ranges = []string{"30m", "6h", "24h", "7d", "30d", "all"}

// chart is failures over time. Its bars are measured in percent.
type chart struct {
	// Range is one of ranges, or empty if the query has times of its own.
	Range       string
	Bars        []bar
	Total, Peak int
	Step        string
	Start, End  time.Time
}

type bar struct {
	X, Y, Width, Height float64
	Count               int
	Start               time.Time
	Link                string
}

// chart draws the failures, of any status, in the range that the query chooses.
func (v *visit) chart(total int) (chart, error) {
	chosen := v.query.Get("range")
	span, err := v.query.filter()
	switch {
	case err != nil:
	case v.query.Has("since") || v.query.Has("until"):
		chosen = ""
	case chosen == "":
		chosen, span, err = v.fittingRange(total)
	default:
		span, err = spanOf(chosen)
	}
	if err != nil {
		return chart{}, err
	}
	span.Statuses = nil
	summary, err := v.Summarize(v.r.Context(), span)
	c := chartOf(summary, span)
	c.Range = chosen
	return c, err
}

// fittingRange returns the shortest range that has nearly all the failures, so that a
// few old ones do not squeeze today's outage into one bar.
func (v *visit) fittingRange(total int) (name string, span dlq.Filter, err error) {
	for _, name = range ranges {
		span, _ = spanOf(name)
		within, err := v.List(v.r.Context(), span, dlq.Page{Limit: 1})
		if err != nil || within.Total > 0 && total-within.Total <= max(total/10, 1) {
			return name, span, err
		}
	}
	return name, span, nil
}

// spanOf returns the filter for a range, which ends with the present minute.
func spanOf(name string) (dlq.Filter, error) {
	if name == "all" {
		return dlq.Filter{}, nil
	}
	until := time.Now().Truncate(time.Minute).Add(time.Minute)
	since, err := display.ParseTime(name, until)
	if err != nil {
		return dlq.Filter{}, fmt.Errorf("%w: range: %w", dlq.ErrInvalidFilter, err)
	}
	return dlq.Filter{Since: since, Until: until}, nil
}

func chartOf(s dlq.Summary, span dlq.Filter) chart {
	if s.Total == 0 {
		return chart{}
	}
	slots := len(s.Counts)
	if span.Since.IsZero() {
		slots = max(slots, minBars)
	}
	c := chart{Total: s.Total, Peak: slices.Max(s.Counts), Step: wire.Duration(s.Step)}
	c.End = s.Start.Add(time.Duration(len(s.Counts)) * s.Step)
	c.Start = c.End.Add(-time.Duration(slots) * s.Step)
	width := 100 / float64(slots)
	for i, count := range s.Counts {
		if count == 0 {
			continue
		}
		start := s.Start.Add(time.Duration(i) * s.Step)
		// A link selects just what its bar counts, and the bars at the ends count only
		// what is in the span. The first also takes failures that claim an absurd age.
		since, until := start, start.Add(s.Step)
		if i == 0 {
			since = span.Since
		}
		if i == len(s.Counts)-1 && !span.Until.IsZero() {
			until = span.Until
		}
		height := max(100*float64(count)/float64(c.Peak), 3)
		c.Bars = append(c.Bars, bar{
			X: float64(slots-len(s.Counts)+i) * width, Y: 100 - height, Width: 0.85 * width, Height: height, Count: count, Start: start,
			Link: query{}.With("cases", "status", "all", "since", typed(since), "until", typed(until)),
		})
	}
	return c
}

// typed writes a time as a user would type it into a field, which the zero time leaves empty.
func typed(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02 15:04:05.999999999")
}
