// Package schedule describes when a recurring schedule ticks.
package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jetbind/jetbind/internal/scheduling/crontab"
	"github.com/jetbind/jetbind/internal/text/units"
	"github.com/jetbind/jetbind/internal/wire"
)

// Spec says when a recurring schedule ticks.
type Spec struct {
	// When is a cron expression of five fields, or of six with the seconds first;
	// one of @yearly, @monthly, @weekly, @daily and @hourly; "@every 90s", in
	// whole seconds; or "@at 2030-01-02T15:04:05Z", for a single tick.
	When string
	// Zone is the IANA time zone of a cron expression or alias. The default is UTC.
	// A time of day that a clock change skips or repeats ticks once.
	Zone string
	// TickTTL says what becomes of ticks that wait. By default a tick waits until
	// it is handled or a newer tick of its schedule replaces it, so an outage
	// leaves no pile of ticks. With a positive TickTTL none replaces another, and
	// the server deletes each after that long, handled or not. With a negative one
	// every tick is handled.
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

// longest keeps a due time within the server's clock, which wraps in 2262.
const longest = 100 * 365 * 24 * time.Hour

// cronField is stricter than the cron parsers here and in the server. They read "*-5"
// as "*", and given "," they search five years, second by second, for a tick.
var cronField = regexp.MustCompile(`^([*?]|\w+(-\w+)?)(/\d+)?(,([*?]|\w+(-\w+)?)(/\d+)?)*$`)

// Normalize returns the spec as the server takes it, or says what is wrong with it.
func (s Spec) Normalize() (Spec, error) {
	normal, err := s.parse()
	switch {
	case err != nil:
		return Spec{}, fmt.Errorf("schedule %q: %w", s.When, err)
	case s.TickTTL > 0 && s.TickTTL%time.Second != 0, s.TickTTL > longest:
		return Spec{}, fmt.Errorf("schedule %q: TickTTL is %v, and must be whole seconds, up to 100 years", s.When, s.TickTTL)
	}
	normal.TickTTL = max(normal.TickTTL, -1)
	return normal, nil
}

func (s Spec) parse() (Spec, error) {
	text := strings.TrimPrefix(s.When, "\ufeff")
	words := strings.Fields(strings.ToLower(text))
	if len(words) == 0 {
		return s, errors.New("it is empty")
	}
	argument := strings.Join(strings.Fields(text)[1:], " ")
	var err error
	switch {
	case (words[0] == "@every" || words[0] == "@at") && s.Zone != "":
		return s, fmt.Errorf("%s takes no time zone", words[0])
	case words[0] == "@every":
		s.When, err = normalInterval(argument)
	case words[0] == "@at":
		s.When, err = normalTime(argument)
		s.TickTTL = cmp.Or(s.TickTTL, -1) // no newer tick can come to replace it
	case strings.Contains(words[0], "tz="):
		return s, errors.New("give the time zone as Zone")
	default:
		s.When, err = normalCron(words, s.Zone)
	}
	return s, err
}

func normalInterval(text string) (string, error) {
	interval, err := units.ParseDuration(text)
	if errors.Is(err, units.ErrMonths) {
		return "", fmt.Errorf("%q %w", text, err)
	}
	if err != nil || interval < time.Second || interval > longest || interval%time.Second != 0 {
		return "", errors.New("the interval must be whole seconds, such as 90s or 1h30m, up to 100 years")
	}
	return fmt.Sprintf("@every %ds", interval/time.Second), nil
}

func normalTime(text string) (string, error) {
	at, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	if err != nil || at.UTC().Year() < 2000 || at.UTC().Year() > 2200 {
		return "", errors.New("the time must be written as 2030-01-02T15:04:05Z, in the years 2000 to 2200")
	}
	return "@at " + wire.Time(at), nil
}

// normalCron takes an alias such as "@daily", or the fields of a cron expression.
func normalCron(words []string, zone string) (string, error) {
	var err error
	if !strings.HasPrefix(words[0], "@") {
		words, err = sixFields(words)
		if err != nil {
			return "", err
		}
	}
	when := strings.Join(words, " ")
	table, err := crontab.Parse(when, zone)
	if err == nil && table.Next(time.Now()).IsZero() {
		return "", errors.New("it never ticks")
	}
	return when, err
}

// sixFields checks the fields, and adds the seconds if they are left out.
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
