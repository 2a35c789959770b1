package crontab

import (
	"math/bits"
	"time"
)

// change is a moment at which a zone's clocks are set forward or back.
type change struct {
	// at is in the offset that held until then.
	at time.Time
	// shift is positive if the clocks go forward.
	shift time.Duration
}

// changes returns those of the table's zone between two times.
func (c Table) changes(from, until time.Time) []change {
	var changes []change
	for t := from.In(c.zone); t.Before(until); {
		_, end := t.ZoneBounds()
		switch {
		case end.IsZero() || end.After(until):
			return changes
		case !end.After(t): // ZoneBounds can do this on the last day of a leap year
			t = t.Add(day)
			continue
		}
		shift := offset(end) - offset(t)
		if shift != 0 {
			before := time.FixedZone("", int(offset(t).Seconds()))
			changes = append(changes, change{at: end.In(before), shift: shift})
		}
		t = end
	}
	return changes
}

func offset(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

// FollowsWallClock reports whether the table names times of day outside UTC, each
// of which should tick once on the day of a clock change too. One that ticks every
// hour, or every few minutes, just goes on through a change.
func (c Table) FollowsWallClock() bool { return c.namesTimesOfDay && c.zone != time.UTC }

// Skipped returns the ticks between two times that the server leaves out because
// the clocks jump over them. Each is put where it would be without the jump, so
// 02:30 becomes 03:30, unless the table has a tick of its own there.
func (c Table) Skipped(from, until time.Time) []time.Time {
	if !c.FollowsWallClock() {
		return nil
	}
	var skipped []time.Time
	for _, jump := range c.changes(from.Add(-day), until) {
		end := jump.at.Add(jump.shift)
		for tick := c.fields.Next(jump.at.Add(-time.Second)); !tick.IsZero() && tick.Before(end); tick = c.fields.Next(tick) {
			isRegular := c.Next(tick.Add(-time.Second)).Equal(tick)
			if tick.After(from) && !isRegular {
				skipped = append(skipped, tick)
			}
		}
	}
	return skipped
}

// IsRepeat reports whether the clocks of t's zone show t for the second time,
// having been set back.
func IsRepeat(t time.Time) bool {
	start, _ := t.ZoneBounds()
	if start.IsZero() {
		return false
	}
	setBack := offset(start.Add(-time.Second)) - offset(t)
	return t.Before(start.Add(setBack))
}

// TroubledDay returns the first day in the year after t whose clock change misleads
// the server about other ticks than those that it skips or repeats. The server looks
// for a tick in steps of whole hours and from midnight to midnight, so it loses its
// way if the change splits an hour, or if a day has no midnight.
func (c Table) TroubledDay(t time.Time) (time.Time, bool) {
	if c.fields == nil {
		return time.Time{}, false
	}
	// The parser marks a wildcard with the top bit of its field.
	const wildcard = 1 << 63
	isEveryHour := bits.OnesCount64(c.fields.Hour) >= 24
	isEveryDay := c.fields.Dom&c.fields.Dow&c.fields.Month&wildcard != 0
	for _, change := range c.changes(t, t.Add(year)) {
		skipsMidnight := change.shift > 0 && change.at.Hour() == 0
		splitsHour := change.shift%time.Hour != 0 || change.at.Minute() != 0
		if splitsHour && !isEveryHour || skipsMidnight && !isEveryDay {
			return change.at, true
		}
	}
	return time.Time{}, false
}
