package vitals

import (
	"context"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

// sampledHolders bounds the search for overdue messages, since the server cannot
// list holders by their time and each takes a read.
const sampledHolders = 64

// holderPatterns returns patterns for the subjects of a stream's holders. A holder
// is a stored message that makes the server publish another later, and is meant for
// no consumer. The prefix of its subject is unknown here, so there is a pattern for
// each length up to that of the stream's longest subject, and at least up to four.
func holderPatterns(config natsjs.StreamConfig) []string {
	longest := 4
	for _, name := range config.Subjects {
		longest = max(longest, strings.Count(name, ".")+1)
	}
	var patterns []string
	for length := 1; length <= longest; length++ {
		prefix := strings.Repeat("*.", length)
		patterns = append(patterns, prefix+"_sch.>", prefix+"_cron.>")
	}
	return patterns
}

// checkOverdue looks among the oldest holders for a delayed message that was not
// delivered at its time. Only a survey does so, as a running service watches its own.
func (e *examination) checkOverdue(ctx context.Context) {
	stream := e.report.Stream
	if !e.Survey || !stream.Config.AllowMsgSchedules || stream.State.Msgs == 0 {
		return
	}
	for _, pattern := range holderPatterns(stream.Config) {
		var after uint64
		for range sampledHolders {
			holder, err := e.api.Get(ctx, e.Stream, link.Query{Sequence: after + 1, Next: pattern})
			if err != nil {
				e.couldNotRead("the schedules", err)
				return
			}
			if holder == nil {
				break
			}
			late := lateness(holder, stream.TimeStamp)
			if late > e.Patience {
				e.add(Overdue, "the delayed message %s in stream %s was due %v ago: the server drops what falls due while its storage is full, "+
					"and the stream's service arms it again once there is room", holder.Subject, e.Stream, late.Round(time.Second))
				return
			}
			after = holder.Sequence
		}
	}
}

// lateness is how long ago a one-shot holder should have fired, and 0 for any other message.
func lateness(holder *link.Stored, now time.Time) time.Duration {
	when, isOneShot := strings.CutPrefix(holder.Header.Get(natsjs.ScheduleHeader), "@at ")
	due, err := time.Parse(time.RFC3339, when)
	if !isOneShot || err != nil {
		return 0
	}
	// One that was stored with a time in the past is due from then.
	return min(now.Sub(due), now.Sub(holder.Time))
}
