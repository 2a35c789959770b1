// Package units reads durations and sizes as people type them, in a config file,
// a flag or a form. It refuses what could mean two things.
//
// An error does not quote the text, which may have come from a secret. It is worded
// so that the caller can put the text, or the name of its key, in front of it.
package units

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

// ErrMonths is the error for a duration such as "6M".
var ErrMonths = errors.New("could be months or minutes: write minutes as 6m, and months in days, as 180d")

var (
	errDuration = errors.New("is not a duration such as 500ms, 30s or 7d")
	errSize     = errors.New("is not a size such as 512MiB")
	errComma    = errors.New("is not a size: a comma could mark decimals or thousands, so write 1.5GB or 1500MB")
	errFraction = errors.New("is not a size: it has a fraction of a byte, so it may lack a unit, as in 1.5GiB")
	errTooLarge = errors.New("is not a size in range")
)

var (
	// capitalM matches the unit M, but not the start of MS.
	capitalM = regexp.MustCompile(`M([^sS]|$)`)
	// clockMinutes matches an M whose neighbour shows that it means minutes.
	clockMinutes = regexp.MustCompile(`[hH][\d.]+M|M[\d.]+[sS]`)
	// fractionOfBytes matches a number with a point and no unit above a byte.
	fractionOfBytes = regexp.MustCompile(`\.\d*\s*[bB]?\s*$`)
)

// ParseDuration reads what [time.ParseDuration] does, and days (d) and weeks (w),
// in either letter case.
func ParseDuration(text string) (time.Duration, error) {
	duration, err := str2duration.ParseDuration(strings.ToLower(text))
	if err != nil {
		return 0, errDuration
	}
	if capitalM.MatchString(text) && !clockMinutes.MatchString(text) {
		return 0, ErrMonths
	}
	return duration, nil
}

// ParseSize reads a number of bytes. KB, MB and so on are powers of 1000, and KiB
// and MiB powers of 1024.
func ParseSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	switch {
	case err != nil:
		return 0, errSize
	case strings.Contains(text, ","):
		return 0, errComma
	case fractionOfBytes.MatchString(text), size == 0 && strings.ContainsAny(text, "123456789"):
		// Rounded down to 0, such a limit would be no limit at all.
		return 0, errFraction
	case size > math.MaxInt64:
		return 0, errTooLarge
	}
	return int64(size), nil
}
