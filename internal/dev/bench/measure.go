//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"runtime/metrics"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
)

// sample is one run of one contestant.
type sample struct {
	messages     int
	elapsed, cpu time.Duration
	allocations  uint64
	peakBytes    uint64
	goroutines   int
	latencies    []time.Duration
}

func processCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// readMemory returns what the process holds of the system's memory, and how
// many objects it has ever allocated.
func readMemory() (held, allocations uint64) {
	read := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
		{Name: "/gc/heap/allocs:objects"}, {Name: "/gc/heap/tiny/allocs:objects"},
	}
	metrics.Read(read)
	return read[0].Value.Uint64() - read[1].Value.Uint64(), read[2].Value.Uint64() + read[3].Value.Uint64()
}

func measure(ctx context.Context, messages int, work func() error) (sample, error) {
	debug.FreeOSMemory()
	s := sample{messages: messages}
	_, allocated := readMemory()
	began, used := time.Now(), processCPU()
	done := make(chan error)
	// Labelled, so that a profile can be narrowed to what is measured.
	go pprof.Do(ctx, pprof.Labels("phase", "measured"), func(context.Context) { done <- work() })
	ticker := time.NewTicker(20 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			held, _ := readMemory()
			s.peakBytes = max(s.peakBytes, held)
		case err := <-done:
			held, allocations := readMemory()
			s.elapsed, s.cpu = time.Since(began), processCPU()-used
			s.allocations, s.peakBytes = allocations-allocated, max(s.peakBytes, held)
			return s, err
		}
	}
}

// column is a figure of a sample.
type column struct {
	title string
	of    func(sample) float64
}

var (
	rate        = column{"Messages/s", func(s sample) float64 { return float64(s.messages) / s.elapsed.Seconds() }}
	cpu         = column{"Client µs/message", func(s sample) float64 { return 1e6 * s.cpu.Seconds() / float64(s.messages) }}
	allocations = column{"Allocations/message", func(s sample) float64 { return float64(s.allocations) / float64(s.messages) }}
	median      = column{"p50 µs", func(s sample) float64 { return 1e6 * quantile(s.latencies, 0.5).Seconds() }}
	tail        = column{"p99 µs", func(s sample) float64 { return 1e6 * quantile(s.latencies, 0.99).Seconds() }}
	memory      = column{"MiB", func(s sample) float64 { return float64(s.peakBytes) / (1 << 20) }}
	duration    = column{"ms", func(s sample) float64 { return 1e3 * s.elapsed.Seconds() }}
	cpuTime     = column{"CPU s", func(s sample) float64 { return s.cpu.Seconds() }}
	idleCPU     = column{"CPU ms/s", func(s sample) float64 { return 1e3 * s.cpu.Seconds() / s.elapsed.Seconds() }}
	goroutines  = column{"Goroutines", func(s sample) float64 { return float64(s.goroutines) }}
)

func quantile[T float64 | time.Duration](values []T, q float64) T {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

func (r race) print(out io.Writer, samples [][]sample) {
	head := []string{r.title}
	for _, c := range r.columns {
		head = append(head, c.title, "First ÷ this")
	}
	rows := [][]string{head, append([]string{"---"}, slices.Repeat([]string{"--:"}, len(head)-1)...)}
	for i, who := range r.contestants {
		row := []string{who.name}
		for _, c := range r.columns {
			figures := c.all(samples[i])
			middle, ratio := quantile(figures, 0.5), ""
			if i > 0 {
				ratio = fmt.Sprintf("%.2f", medianRatio(c.all(samples[0]), figures))
			}
			spread := (quantile(figures, 0.75) - quantile(figures, 0.25)) / 2 / middle
			row = append(row, fmt.Sprintf("%s ±%.0f%%", format(middle), 100*spread), ratio)
		}
		rows = append(rows, row)
	}
	_, _ = fmt.Fprintln(out)
	for _, row := range rows {
		_, _ = fmt.Fprintf(out, "| %s |\n", strings.Join(row, " | "))
	}
}

func (c column) all(samples []sample) []float64 {
	figures := make([]float64, len(samples))
	for i, s := range samples {
		figures[i] = c.of(s)
	}
	return figures
}

// medianRatio divides the figures round by round. The speed of a shared machine drifts,
// and the runs of one round meet much the same speed.
func medianRatio(dividends, divisors []float64) float64 {
	ratios := make([]float64, len(dividends))
	for round := range ratios {
		ratios[round] = dividends[round] / divisors[round]
	}
	return quantile(ratios, 0.5)
}

func format(figure float64) string {
	if figure < 100 {
		return fmt.Sprintf("%.1f", figure)
	}
	return humanize.Comma(int64(figure + 0.5))
}
