package crontab_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/scheduling/crontab"
)

var newYear = time.Date(2024, time.January, 1, 12, 0, 0, 0, time.UTC)

func parse(t *testing.T, when, zone string) crontab.Table {
	t.Helper()
	table, err := crontab.Parse(when, zone)
	require.NoError(t, err)
	return table
}

func TestSkippedTicks(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		when, zone string
		want       []string
	}{
		{"0 30 2 * * *", "Europe/Berlin", []string{"2024-03-31 01:30"}},
		{"0 0,45 2 * * sun", "America/New_York", []string{"2024-03-10 07:00", "2024-03-10 07:45"}},
		{"@daily", "America/Santiago", []string{"2024-09-08 04:00"}},
		{"0 30 2 * * mon", "Europe/Berlin", nil},
		{"0 0 2,3 * * *", "Europe/Berlin", nil}, // 03:00 ticks anyway
		{"0 0 9 * * *", "Europe/Berlin", nil},
		{"0 30 * * * *", "Europe/Berlin", nil},
		{"0 */15 2 * * *", "Europe/Berlin", nil},
		{"0 30 2 * * *", "", nil},
	} {
		var got []string
		for _, tick := range parse(t, c.when, c.zone).Skipped(newYear, newYear.AddDate(1, 0, 0)) {
			got = append(got, tick.UTC().Format("2006-01-02 15:04"))
		}
		assert.Equal(t, c.want, got, "%s in %s", c.when, c.zone)
	}
}

func TestEachTimeOfDayTicksOnceADay(t *testing.T) {
	t.Parallel()
	for zone, days := range map[string][]string{
		"Europe/Berlin":    {"2024-03-31", "2024-10-27", "2040-12-31"}, // the last ends a leap year
		"Europe/London":    {"2024-03-31", "2024-10-27"},
		"America/New_York": {"2041-03-10", "2041-11-03"},
		"Australia/Sydney": {"2024-04-07", "2024-10-06"},
	} {
		location, err := time.LoadLocation(zone)
		require.NoError(t, err)
		for _, date := range days {
			day, err := time.ParseInLocation(time.DateOnly, date, location)
			require.NoError(t, err)
			from, until := day.AddDate(0, 0, -1), day.AddDate(0, 0, 2)
			for when, perDay := range map[string]int{"0 30 1 * * *": 1, "0 30 2 * * *": 1, "0 10,40 2 * * *": 2, "0 0 9,10 * * *": 2} {
				table := parse(t, when, zone)
				count := len(table.Skipped(from, until))
				for tick := table.Next(from); tick.Before(until); tick = table.Next(tick) {
					if !crontab.IsRepeat(table.Next(tick)) {
						count++
					}
				}
				assert.Equal(t, 3*perDay, count, "%s in %s around %s", when, zone, date)
			}
		}
	}
}

func TestTroubledDay(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ when, zone, want string }{
		{"0 0 9 * * *", "Australia/Lord_Howe", "2024-04-07"},
		{"0 50 2 * * *", "Pacific/Chatham", "2024-04-07"},
		{"0 0 9 * * mon", "America/Santiago", "2024-09-08"},
		{"0 0 9 * * *", "America/Santiago", ""},
		{"0 30 2 * * mon", "Europe/Berlin", ""},
		{"@every 60s", "", ""},
	} {
		got := ""
		if day, isTroubled := parse(t, c.when, c.zone).TroubledDay(newYear); isTroubled {
			got = day.Format(time.DateOnly)
		}
		assert.Equal(t, c.want, got, "%s in %s", c.when, c.zone)
	}
}

func TestFollowingKeepsAnIntervalsRhythm(t *testing.T) {
	t.Parallel()
	table := parse(t, "@every 60s", "")
	for after, want := range map[time.Duration]time.Duration{-time.Hour: 0, 0: time.Minute, 150 * time.Second: 3 * time.Minute} {
		assert.Equal(t, newYear.Add(want), table.Following(newYear, newYear.Add(after)))
	}
}
