package console

import (
	"slices"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/wire"
)

// minBars keeps a short spell of failures from being drawn as a few huge bars.
const minBars = 36

// chart is failures over time. Its bars are measured in percent.
type chart struct {
	Bars       []bar
	Peak       int
	Step       string
	Start, End time.Time
}

type bar struct {
	X, Y, Width, Height float64
	Count               int
	Start               time.Time
	Link                string
}

func chartOf(s dlq.Summary) chart {
	if s.Total == 0 {
		return chart{}
	}
	slots := max(len(s.Counts), minBars)
	c := chart{Peak: slices.Max(s.Counts), Step: wire.Duration(s.Step), End: s.Start.Add(time.Duration(len(s.Counts)) * s.Step)}
	c.Start = c.End.Add(-time.Duration(slots) * s.Step)
	width := 100 / float64(slots)
	for i, count := range s.Counts {
		if count == 0 {
			continue
		}
		start, height := s.Start.Add(time.Duration(i)*s.Step).UTC(), max(100*float64(count)/float64(c.Peak), 2)
		c.Bars = append(c.Bars, bar{
			X: float64(slots-len(s.Counts)+i) * width, Y: 100 - height, Width: 0.8 * width, Height: height, Count: count, Start: start,
			Link: queryOf(nil).With("cases", "status", "all", "since", start.Format(time.RFC3339), "until", start.Add(s.Step).Format(time.RFC3339)),
		})
	}
	return c
}
