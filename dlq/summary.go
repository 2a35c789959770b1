package dlq

import (
	"cmp"
	"slices"
	"time"
)

// Summary counts the cases that a filter selects.
type Summary struct {
	Total    int            `json:"total"`
	Statuses map[Status]int `json:"statuses"`
	// Groups are largest first.
	Groups []Group `json:"groups"`
	// Counts has the failures in each of up to 48 periods of length Step, of which
	// the first begins at Start. They span the filter's Since and Until, if it has them.
	Counts []int         `json:"counts"`
	Start  time.Time     `json:"start,omitzero"`
	Step   time.Duration `json:"step,omitempty"`
	Sight
}

// Group is the cases that one service or consumer gave up on for one cause. Their
// reasons differ only in particulars such as numbers, IDs and quoted text. Hosts and
// status codes are not particulars.
type Group struct {
	// ID is the same in every desk. [Filter.Group] takes it.
	ID string `json:"id"`
	// Service is the service or, for another client, the consumer.
	Service string `json:"service,omitempty"`
	// Reason is that of the first failure.
	Reason string    `json:"reason"`
	Count  int       `json:"count"`
	First  time.Time `json:"first"`
	Last   time.Time `json:"last"`
}

const maxPeriods = 48

var steps = []time.Duration{time.Minute, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute, time.Hour, 6 * time.Hour, 24 * time.Hour}

// summarize takes rows that are newest first. Its periods span the time from since
// to until, or that of the failures where those are zero.
func summarize(rows []*row, since, until time.Time) Summary {
	s := Summary{Total: len(rows), Statuses: map[Status]int{}, Groups: groupsOf(rows), Counts: []int{}}
	if len(rows) == 0 {
		return s
	}
	last := rows[0].main.failedAt.time()
	if !until.IsZero() {
		last = until.Add(-time.Nanosecond)
	}
	s.Start, s.Step = periods(cmp.Or(since, rows[len(rows)-1].main.failedAt.time()), last)
	s.Counts = make([]int, last.Sub(s.Start)/s.Step+1)
	for _, r := range rows {
		s.Statuses[r.status()]++
		s.Counts[max(r.main.failedAt.time().Sub(s.Start)/s.Step, 0)]++
	}
	return s
}

// groupsOf takes rows that are newest first, and returns the largest group first.
func groupsOf(rows []*row) []Group {
	groups, places := []Group{}, map[groupID]int{}
	for _, r := range rows {
		at, known := places[r.group]
		if !known {
			at = len(groups)
			places[r.group] = at
			groups = append(groups, Group{ID: r.group.String(), Service: r.party(), Last: r.main.failedAt.time()})
		}
		g := &groups[at]
		g.Count++
		g.First, g.Reason = r.main.failedAt.time(), r.main.reason
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(b.Count, a.Count) })
	return groups
}

// periods chooses the shortest step whose periods span the failures.
func periods(first, last time.Time) (start time.Time, step time.Duration) {
	for _, step = range steps {
		if last.Sub(first.Truncate(step))/step < maxPeriods {
			break
		}
	}
	// A letter can claim any time; the first period takes what is older still.
	for step < 365*24*time.Hour && last.Sub(first.Truncate(step))/step >= maxPeriods {
		step *= 2
	}
	earliest := last.Truncate(step).Add(-(maxPeriods - 1) * step)
	if first.Before(earliest) {
		return earliest, step
	}
	return first.Truncate(step), step
}
