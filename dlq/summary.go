package dlq

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Summary counts the cases that a filter selects.
type Summary struct {
	Total    int            `json:"total"`
	Statuses map[Status]int `json:"statuses"`
	// Groups are largest first.
	Groups []Group `json:"groups"`
	// Counts has the failures in each of up to 48 periods of length Step, of which
	// the first begins at Start.
	Counts []int         `json:"counts"`
	Start  time.Time     `json:"start,omitzero"`
	Step   time.Duration `json:"step,omitempty"`
	// Warnings are as in [Listing].
	Warnings []string `json:"warnings,omitempty"`
}

// Group is the cases whose reasons differ only in numbers, IDs and quoted text,
// as those of one outage do.
type Group struct {
	// Reason has "#" in place of what differs. [Filter.Reason] takes it.
	Reason string    `json:"reason"`
	Count  int       `json:"count"`
	First  time.Time `json:"first"`
	Last   time.Time `json:"last"`
}

const maxPeriods = 48

var steps = []time.Duration{time.Minute, 5 * time.Minute, 30 * time.Minute, time.Hour, 6 * time.Hour, 24 * time.Hour}

// groupOf replaces quoted text, and each word with a digit or an "@" in it. A
// regular expression for that took a quarter of a cold desk's time.
func groupOf(reason string) string {
	reason, _, _ = strings.Cut(reason, `\n`) // the stack of a panic
	group := make([]byte, 0, 128)
	for reason != "" {
		word := reason[:len(reason)-len(strings.TrimLeftFunc(reason, isInWord))]
		n, particular := max(len(word), 1), strings.ContainsAny(word, "0123456789@")
		if particular {
			n = len(strings.TrimRight(word, ".:-"))
		} else if reason[0] == '"' {
			n += strings.IndexByte(reason[1:], '"') + 1
			particular = n > 1
		}
		if particular {
			group = append(group, '#')
		} else {
			group = append(group, reason[:n]...)
		}
		reason = reason[n:]
	}
	return string(group)
}

func isInWord(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_.:@-", r)
}

// summarize takes rows that are newest first.
func summarize(rows []*row) Summary {
	s := Summary{Total: len(rows), Statuses: map[Status]int{}, Groups: []Group{}, Counts: []int{}}
	if len(rows) == 0 {
		return s
	}
	last := rows[0].FailedAt
	s.Start, s.Step = periods(rows[len(rows)-1].FailedAt, last)
	s.Counts = make([]int, last.Sub(s.Start)/s.Step+1)
	groups := map[string]*Group{}
	for _, r := range rows {
		s.Statuses[r.Status]++
		s.Counts[max(r.FailedAt.Sub(s.Start)/s.Step, 0)]++
		g := groups[r.group]
		if g == nil {
			g = &Group{Reason: r.group, Last: r.FailedAt}
			groups[r.group] = g
		}
		g.Count, g.First = g.Count+1, r.FailedAt
	}
	for _, reason := range slices.Sorted(maps.Keys(groups)) {
		s.Groups = append(s.Groups, *groups[reason])
	}
	slices.SortStableFunc(s.Groups, func(a, b Group) int { return cmp.Compare(b.Count, a.Count) })
	return s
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
