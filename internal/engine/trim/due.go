package trim

import (
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
)

// This file finds the messages that are due for removal, whether or not they have
// been handled. Every time in it is the server's.

// A log that is fuller than crowdedFill is trimmed down to roomyFill, even if that
// takes messages which are younger than its keep time. The last quarter of the log
// is room for what is published while the trimming is under way.
const (
	crowdedFill = 0.75
	roomyFill   = 0.5
)

// keepOf returns how long a stream keeps a handled message. It reports false for a
// stream that must not be trimmed: one that lacks the mark, or is being migrated.
func keepOf(config natsjs.StreamConfig) (time.Duration, bool, error) {
	mark, marked := config.Metadata[wire.Keep]
	if !marked || config.Retention != natsjs.LimitsPolicy || migrate.IsHeld(config) {
		return 0, false, nil
	}
	keep, err := time.ParseDuration(mark)
	if err != nil || keep < 0 {
		return 0, false, fmt.Errorf("its metadata %s is %q; set it to a duration such as 1h", wire.Keep, mark)
	}
	return keep, true, nil
}

func isCrowded(stream *natsjs.StreamInfo) bool { return vitals.NextFill(stream) > crowdedFill }

// roomyStart returns the sequence at which a crowded log would have to start to be
// roomy, if only messages from first on can go. It takes all messages to be of one
// size. Where they are not, the next pass makes up for it.
func roomyStart(stream *natsjs.StreamInfo, first uint64) uint64 {
	end := stream.State.LastSeq + 1
	kept := uint64(float64(end-first) * roomyFill / vitals.NextFill(stream))
	return end - kept
}

// slack is how much longer than keep a message may stay. Without it, every replica
// would remove a few messages at every pass.
func slack(keep time.Duration) time.Duration { return min(max(keep/10, time.Second), time.Minute) }

// wantedStart returns the sequence at which the log would start if every message
// were handled. Nothing is due unless that is after first.
func (t *trimmer) wantedStart(ctx context.Context, first uint64, keep time.Duration) (uint64, error) {
	state, now := t.stream.State, t.stream.TimeStamp
	switch {
	case state.Msgs == 0 || first > state.LastSeq:
		return first, nil
	case isCrowded(t.stream):
		return roomyStart(t.stream, first), nil
	case now.Sub(state.FirstTime)-slack(keep) < keep || now.Before(t.heldUntil):
		return first, nil
	}
	if first > state.FirstSeq {
		// The stream begins with a schedule's holder, whose age says nothing of the rest.
		oldest, err := t.api.Get(ctx, t.Stream, link.Query{Sequence: first, Next: ">"})
		if err != nil || oldest == nil || now.Sub(oldest.Time)-slack(keep) < keep {
			return first, err
		}
	}
	return t.firstStoredAfter(ctx, first, now.Add(-keep))
}

// firstStoredAfter returns the first sequence from low on that was stored after
// cutoff. It bisects, since not every server can look a message up by its time.
func (t *trimmer) firstStoredAfter(ctx context.Context, low uint64, cutoff time.Time) (uint64, error) {
	end := t.stream.State.LastSeq + 1
	for high := end; low < high; {
		middle := low + (high-low)/2
		m, err := t.api.Get(ctx, t.Stream, link.Query{Sequence: middle, Next: ">"})
		if err != nil {
			return 0, err
		}
		if m == nil || m.Time.After(cutoff) {
			high = middle
		} else {
			low = m.Sequence + 1
		}
	}
	return min(low, end), nil
}
