package units

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDurations(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{
		"0": 0, "6m": 6 * time.Minute, "500MS": 500 * time.Millisecond, "7D": 7 * 24 * time.Hour, "2w": 14 * 24 * time.Hour,
		"1.5d": 36 * time.Hour, "1H30M": 90 * time.Minute, "1M30S": 90 * time.Second,
	} {
		got, err := ParseDuration(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]error{
		"6M": ErrMonths, "1M15d": ErrMonths, "0.5M": ErrMonths,
		"": errDuration, "10": errDuration, "6mo": errDuration, "1y": errDuration, "1,5h": errDuration, "200000d": errDuration,
	} {
		_, err := ParseDuration(text)
		assert.Equal(t, want, err, text)
	}
}

func TestSizes(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]int64{
		"0": 0, "1024": 1024, "1GB": 1e9, "1GiB": 1 << 30, "1Gi": 1 << 30, "512 mib": 512 << 20, "1.5GiB": 3 << 29, "0.5KB": 500,
	} {
		got, err := ParseSize(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]error{
		"1,5GB": errComma, "1,000": errComma, "0.5": errFraction, "1.000": errFraction, "1.5 B": errFraction, "0.0001KB": errFraction,
		"": errSize, "-5": errSize, "1e9": errSize, "1 000": errSize, "9EiB": errTooLarge,
	} {
		_, err := ParseSize(text)
		assert.Equal(t, want, err, text)
	}
}
