// Package schedule describes when a recurring schedule ticks.
package schedule

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/jetbind/jetbind/internal/wire"
)

// Spec says when a recurring schedule ticks.
type Spec struct {
	// When is a cron expression of five fields, or of six with the seconds first;
	// one of @yearly, @monthly, @weekly, @daily and @hourly; "@every 90s", in
	// whole seconds; or "@at 2030-01-02T15:04:05Z", for a single tick.
	When string
	// Zone is the IANA time zone of a cron expression or alias. The default is UTC.
	Zone string
	// TickTTL is how long a tick waits to be handled before the server deletes
	// it, so that an outage leaves no pile of ticks. The default is the shortest
	// time between ticks, and no limit for "@at". A negative value is no limit.
	TickTTL time.Duration
}

// Entry is a recurring schedule that a server holds.
type Entry struct {
	// ID is the one that it was set with. It is empty if it is declared in code.
	ID string
	// Pattern is what its ticks are handled as.
	Pattern string
	Spec    Spec
	// Data is the encoded payload of its ticks.
	Data []byte
	// SetAt is when it was last written.
	SetAt time.Time
}

const (
	year = 365 * 24 * time.Hour
	// longest keeps a due time within the server's clock, which wraps in 2262.
	longest = 100 * year
)

// cronField is stricter than the parsers, which read "*-5" as "*", and search
// five years, second by second, for a tick of ",".
var cronField = regexp.MustCompile(`^([*?]|\w+(-\w+)?)(/\d+)?(,([*?]|\w+(-\w+)?)(/\d+)?)*$`)

var parser = cron.NewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

// Normalize returns the spec as the server takes it, with its TickTTL resolved,
// or says what is wrong with it.
func (s Spec) Normalize() (Spec, error) {
	normal, gap, err := s.parse()
	switch {
	case err != nil:
		return Spec{}, fmt.Errorf("schedule %q: %w", s.When, err)
	case s.TickTTL > 0 && s.TickTTL%time.Second != 0, s.TickTTL > longest:
		return Spec{}, fmt.Errorf("schedule %q: TickTTL is %v, and must be whole seconds, up to 100 years", s.When, s.TickTTL)
	case s.TickTTL == 0:
		normal.TickTTL = gap
	}
	normal.TickTTL = max(normal.TickTTL, -1)
	return normal, nil
}

// parse also returns the shortest time between ticks, or -1 for a single one.
func (s Spec) parse() (Spec, time.Duration, error) {
	words := strings.Fields(strings.ToLower(strings.TrimPrefix(s.When, "\ufeff")))
	if len(words) == 0 {
		return s, 0, errors.New("it is empty")
	}
	argument := strings.Join(words[1:], " ")
	switch {
	case (words[0] == "@every" || words[0] == "@at") && s.Zone != "":
		return s, 0, fmt.Errorf("%s takes no time zone", words[0])
	case words[0] == "@every":
		interval, err := time.ParseDuration(argument)
		if err != nil || interval < time.Second || interval > longest || interval%time.Second != 0 {
			return s, 0, errors.New("the interval must be whole seconds, such as 90s or 1h30m, up to 100 years")
		}
		s.When = fmt.Sprintf("@every %ds", interval/time.Second)
		return s, interval, nil
	case words[0] == "@at":
		at, err := time.Parse(time.RFC3339, strings.ToUpper(argument))
		if err != nil || at.UTC().Year() < 2000 || at.UTC().Year() > 2200 {
			return s, 0, errors.New("the time must be written as 2030-01-02T15:04:05Z, in the years 2000 to 2200")
		}
		s.When = "@at " + wire.Time(at)
		return s, -1, nil
	case strings.Contains(words[0], "tz="):
		return s, 0, errors.New("give the time zone as Zone")
	case !strings.HasPrefix(words[0], "@"):
		var err error
		if words, err = sixFields(words); err != nil {
			return s, 0, err
		}
	}
	s.When = strings.Join(words, " ")
	gap, err := s.shortestGap()
	return s, gap, err
}

func sixFields(fields []string) ([]string, error) {
	if len(fields) == 5 {
		fields = append([]string{"0"}, fields...)
	}
	if len(fields) != 6 {
		return nil, fmt.Errorf("a cron expression has 5 or 6 fields, not %d", len(fields))
	}
	for _, field := range fields {
		if !cronField.MatchString(field) {
			return nil, fmt.Errorf("%q is not a cron field such as *, 5, 1-5, */15 or mon,fri", field)
		}
	}
	return fields, nil
}

func (s Spec) shortestGap() (time.Duration, error) {
	zone, err := time.LoadLocation(s.Zone)
	if err != nil || zone == time.Local {
		return 0, fmt.Errorf("%q is not a known IANA time zone (a program without the system's zones can import time/tzdata)", s.Zone)
	}
	ticks, err := parser.Parse(s.When)
	if err != nil {
		return 0, err
	}
	gap, tick := year, ticks.Next(time.Now().In(zone))
	if tick.IsZero() {
		return 0, errors.New("it never ticks")
	}
	for range 9 {
		next := ticks.Next(tick)
		if next.IsZero() {
			break
		}
		gap, tick = min(gap, next.Sub(tick)), next
	}
	return gap, nil
}
