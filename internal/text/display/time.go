// Package display reads times as operators type them, and shows them payloads.
package display

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jetbind/jetbind/internal/text/units"
)

var layouts = []string{time.RFC3339Nano, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// ParseTime reads either a time, which is in UTC unless it has an offset, or an age
// such as "2h", which counts back from now. Empty text is the zero time.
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
	for _, layout := range layouts {
		t, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1))
		if err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.80q is neither a time, such as 2030-01-02 15:04, nor an age, such as 2h or 7d", text)
}
