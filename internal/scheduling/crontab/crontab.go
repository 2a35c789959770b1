// Package crontab works out when a repeating schedule ticks, and what a change of
// the clocks does to it. It takes schedules in the form that the server does.
package crontab

import (
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

var parser = cron.NewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

// timesOfDay matches a schedule that lists its seconds and minutes and has no
// wildcard for the hour, or an alias for midnight.
var timesOfDay = regexp.MustCompile(`^([\d,]+ [\d,]+ \d|@(yearly|annually|monthly|weekly|daily|midnight))`)

// Table is a repeating schedule: a cron expression in a zone, or an interval.
type Table struct {
	// Interval is that of an "@every" schedule, and zero for any other.
	Interval time.Duration

	fields          *cron.SpecSchedule
	zone            *time.Location
	namesTimesOfDay bool
}

// Parse reads six cron fields, an alias such as "@daily", or "@every 90s".
func Parse(when, zone string) (Table, error) {
	location, err := time.LoadLocation(zone)
	if err != nil || location == time.Local {
		return Table{}, fmt.Errorf("%q is not a known IANA time zone (a program without the system's zones can import time/tzdata)", zone)
	}
	if strings.Contains(when, "TZ=") { // the parser would take it for a zone, or panic
		return Table{}, errors.New("a schedule cannot name its own time zone")
	}
	parsed, err := parser.Parse(when)
	if err != nil {
		return Table{}, err
	}
	table := Table{zone: location}
	switch parsed := parsed.(type) {
	case cron.ConstantDelaySchedule:
		table.Interval = parsed.Delay
	case *cron.SpecSchedule:
		table.fields = parsed
		table.namesTimesOfDay = timesOfDay.MatchString(when) && bits.OnesCount64(parsed.Hour) < 24
	}
	return table, nil
}

// Next returns the first tick after t, or the zero time if there is none. An
// interval is taken to start at t.
func (c Table) Next(t time.Time) time.Time {
	if c.Interval > 0 {
		return t.Round(time.Second).Add(c.Interval)
	}
	return c.fields.Next(t.In(c.zone))
}

// Following returns the first tick after t, given the time of any one tick. If that
// one is after t, it is the answer.
func (c Table) Following(tick, t time.Time) time.Time {
	switch {
	case tick.After(t):
		return tick
	case c.Interval > 0:
		return tick.Add(t.Sub(tick).Truncate(c.Interval) + c.Interval)
	}
	return c.Next(t)
}

// ShortestGap returns the interval, or the shortest time between the next ten
// ticks after t, which is a year at most.
func (c Table) ShortestGap(t time.Time) time.Duration {
	if c.Interval > 0 {
		return c.Interval
	}
	gap, tick := year, c.Next(t)
	for range 9 {
		next := c.Next(tick)
		if tick.IsZero() || next.IsZero() {
			break
		}
		gap, tick = min(gap, next.Sub(tick)), next
	}
	return gap
}
