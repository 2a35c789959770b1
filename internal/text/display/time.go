// Package display reads times as operators type them, and shows them payloads.
package display

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jetbind/jetbind/internal/text/units"
)

// timeOfDay matches the text of a time that has no date.
var timeOfDay = regexp.MustCompile(`^\d\d?:`)

// ParseTime reads either a time, which is in UTC unless it has an offset, or an age
// such as "2h", which counts back from now. A time without a date is today's. Empty
// text is the zero time.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return time.Time{}, nil
	}
	ago, err := units.ParseDuration(text)
	if errors.Is(err, units.ErrMonths) {
		return time.Time{}, fmt.Errorf("%.80q %w", text, err)
	}
	if err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	t, ok := parseMoment(text, now)
	if !ok {
		return t, fmt.Errorf("%.80q is neither a time, such as 14:00 or 2030-01-02 15:04+01:00, nor an age, such as 2h or 7d", text)
	}
	return t, nil
}

func parseMoment(text string, now time.Time) (t time.Time, ok bool) {
	// The date, the time and the zone may each stand apart, as the console shows them.
	text = strings.Replace(strings.ToUpper(text), "UTC", "Z", 1)
	text = strings.Join(strings.Fields(strings.Replace(text, "T", " ", 1)), " ")
	hasDate := !timeOfDay.MatchString(text)
	layouts := []string{"15:04", "15:04:05"}
	if hasDate {
		layouts = []string{time.DateOnly, "2006-01-02 15:04", time.DateTime}
	}
	for _, layout := range layouts {
		for _, zone := range []string{"", "Z07:00", " Z07:00", "Z0700", " Z0700", "Z07"} {
			t, err := time.ParseInLocation(layout+zone, text, time.UTC)
			if err != nil {
				continue
			}
			if !hasDate {
				year, month, day := now.In(t.Location()).Date()
				t = time.Date(year, month, day, t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), t.Location())
			}
			return t, true
		}
	}
	return time.Time{}, false
}
