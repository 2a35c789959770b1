package trim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
)

const (
	// The rest between two passes is the time in which a publisher this fast could fill
	// the log, within shortestRest and longestRest. It ends early if the log grows.
	messagesPerSecond = 50_000
	bytesPerSecond    = 50 << 20
	shortestRest      = 250 * time.Millisecond
	longestRest       = 5 * time.Second

	// deniedRest is long, since the server logs each denial.
	deniedRest = 30 * time.Second
	// Trouble gets a warning once it has lasted this long, in a crowded log or in one
	// with room. Shorter trouble is usually an election or a deploy.
	crowdedPatience = time.Second
	roomyPatience   = time.Minute
)

// Run trims the stream until ctx ends.
func Run(ctx context.Context, api link.API, o Options) {
	t := &trimmer{Options: o, api: api}
	retry := backoff.Backoff{Min: 2 * time.Millisecond}
	var troubledSince time.Time
	for ctx.Err() == nil {
		earlier := t.stream
		left, err := t.pass(ctx)

		trouble := cmp.Or(err, t.obstacle)
		if trouble == nil {
			troubledSince = time.Time{}
		} else if troubledSince.IsZero() {
			troubledSince = time.Now()
		}
		if ctx.Err() == nil {
			o.Warn(t.warning(trouble, time.Since(troubledSince)))
		}

		switch {
		case errors.Is(err, link.ErrDenied):
			backoff.Sleep(ctx, deniedRest)
		case err != nil || left == heldBack:
			// Every replica of every service lists the consumers at each try, so the
			// tries are further apart the more consumers there are.
			retry.Max = max(2*time.Second, time.Duration(len(t.claims))*100*time.Millisecond)
			retry.Wait(ctx)
		case left == nothingDue:
			retry.Reset()
			rest(ctx, api.Conn, earlier, t.stream)
		}
	}
}

// warning returns the text for [Options.Warn].
func (t *trimmer) warning(trouble error, lasted time.Duration) string {
	patience := roomyPatience
	if t.stream != nil && isCrowded(t.stream) {
		patience = crowdedPatience
	}
	switch {
	case trouble == nil, link.IsNotFound(trouble), errors.Is(trouble, link.ErrDisconnected):
		return "" // Health already shows a missing stream and a lost connection.
	case errors.Is(trouble, link.ErrDenied):
		return fmt.Sprintf("stream %s is not trimmed, so it will fill up: %v; `jetbind export permissions` writes what the user needs", t.Stream, trouble)
	case lasted < patience:
		return ""
	}
	return fmt.Sprintf("stream %s is not trimmed, so it will fill up: %v", t.Stream, trouble)
}

// rest returns when the stream may have used up a quarter of the room that it had.
// To notice a sudden burst without asking the server, it watches how much the
// connection receives, since the service consumes what the log is sent.
func rest(ctx context.Context, conn *nats.Conn, earlier, stream *natsjs.StreamInfo) {
	messages, bytes := roomIn(stream)
	seconds := min(messages/messagesPerSecond, bytes/bytesPerSecond, longestRest.Seconds())
	longest := max(time.Duration(seconds*float64(time.Second)), shortestRest)
	longest -= rand.N(longest / 4) // Replicas should not all trim at once.
	deadline := time.Now().Add(min(longest, timeToFill(earlier, stream)/4))

	// Conn.Stats would wait for a lock that is held during a dial.
	messagesBefore, bytesBefore := atomic.LoadUint64(&conn.InMsgs), atomic.LoadUint64(&conn.InBytes)
	for backoff.Sleep(ctx, longest/50) && time.Now().Before(deadline) {
		newMessages := atomic.LoadUint64(&conn.InMsgs) - messagesBefore
		newBytes := atomic.LoadUint64(&conn.InBytes) - bytesBefore
		if float64(newMessages) > messages/4 || float64(newBytes) > bytes/4 {
			return
		}
	}
}

// roomIn returns how much more a stream can take. That is infinite if it has no
// limit, or is not to be trimmed, since there is then no reason to hurry.
func roomIn(stream *natsjs.StreamInfo) (messages, bytes float64) {
	_, marked, _ := keepOf(stream.Config)
	room := func(limit int64, used uint64) float64 {
		if !marked || limit <= 0 {
			return math.Inf(1)
		}
		return max(float64(limit)-float64(used), 0)
	}
	return room(stream.Config.MaxMsgs, stream.State.Msgs), room(stream.Config.MaxBytes, stream.State.Bytes)
}

// timeToFill estimates when the stream will be full, from its growth between two
// readings. It returns at most an hour.
func timeToFill(earlier, stream *natsjs.StreamInfo) time.Duration {
	if earlier == nil || stream.State.LastSeq <= earlier.State.LastSeq || stream.State.Msgs == 0 {
		return time.Hour
	}
	messages, bytes := roomIn(stream)
	averageSize := float64(stream.State.Bytes) / float64(stream.State.Msgs)
	spans := min(messages, bytes/averageSize) / float64(stream.State.LastSeq-earlier.State.LastSeq)
	span := max(stream.TimeStamp.Sub(earlier.TimeStamp), time.Millisecond)
	return time.Duration(min(spans*float64(span), float64(time.Hour)))
}
