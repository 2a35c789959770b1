package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/jetbind/jetbind/provisioning/status"
)

func statusTables(t *terminal, report status.Report) string {
	if len(report.Streams) == 0 {
		return "no streams\n"
	}
	streams := [][]string{{"STREAM", "MESSAGES", "SIZE", "FILL", "STATE"}}
	consumers := [][]string{{"CONSUMER", "LAG", "IN FLIGHT", "REDELIVERED", "OLDEST WAITING", "STATE"}}
	partitions := [][]string{{"IN ORDER", "PARTITION", "HELD BY", "STANDING BY"}}
	var problems strings.Builder
	for _, s := range report.Streams {
		streams = append(streams, streamRow(t, s))
		for _, c := range s.Consumers {
			consumers = append(consumers, consumerRow(t, s.Name, c))
			if c.Order != nil {
				partitions = append(partitions, partitionRow(s.Name, c))
			}
		}
		for _, p := range s.Problems {
			fmt.Fprintf(&problems, "%s: %s\n", paintMark(t, p.Cause), safe(p.Text))
		}
	}
	sections := []string{table(streams)}
	if len(consumers) > 1 {
		sections = append(sections, table(consumers))
	}
	if len(partitions) > 1 {
		sections = append(sections, table(partitions))
	}
	if problems.Len() > 0 {
		sections = append(sections, problems.String())
	}
	return strings.Join(sections, "\n")
}

func paintMark(t *terminal, mark string) string { return t.paint(markColour(mark), mark) }

func streamRow(t *terminal, s status.Stream) []string {
	if s.Fault != "" {
		return []string{safe(s.Name), "?", "?", "?", paintMark(t, markUnavailable) + ": " + safe(s.Fault)}
	}
	var marks []string
	for _, mark := range streamMarks(s) {
		marks = append(marks, paintMark(t, mark))
	}
	return []string{safe(s.Name), humanize.Comma(int64(s.Messages)), humanize.IBytes(s.Bytes), fill(s), strings.Join(marks, ", ")}
}

func consumerRow(t *terminal, stream string, c status.Consumer) []string {
	name, state := safe(stream+"/"+c.Name), paintMark(t, string(c.State))
	if c.State == status.Unavailable {
		return []string{name, "?", "?", "?", "?", state}
	}
	return []string{name, humanize.Comma(int64(c.Lag)), humanize.Comma(int64(c.InFlight)), humanize.Comma(int64(c.Redelivered)), oldestWaiting(c), state}
}

func partitionRow(stream string, c status.Consumer) []string {
	holder := cmp.Or(c.Order.Holder, "no replica answers")
	return []string{safe(stream + "/" + c.Name), fmt.Sprint(c.Order.Partition, " of ", c.Order.Partitions), safe(holder), fmt.Sprint(len(c.Order.Standby))}
}

func fill(s status.Stream) string {
	if s.MaxBytes == 0 && s.MaxMessages == 0 {
		return "no limit"
	}
	return fmt.Sprintf("%d%%", int(100*s.Fill))
}

func oldestWaiting(c status.Consumer) string {
	switch {
	case c.Lag == 0:
		return "-"
	case c.OldestWaiting == 0:
		return "?"
	}
	return c.OldestWaiting.Round(time.Second).String()
}
