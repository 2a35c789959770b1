package wire

import (
	"fmt"
	"time"
)

// Headers that a retry from the DLQ adds, to say which message the copy was made
// from. A second retry leaves them as they are.
const (
	// FirstStored holds the [Position] of the message that first failed.
	FirstStored = "x-first-stored"
	// FirstSource holds what that message had in [StreamSource].
	FirstSource = "x-first-source"
)

// StreamSource is the server's note of where a sourced message came from.
const StreamSource = "Nats-Stream-Source"

// Position is where and when a message was stored. The time tells the sequences
// of a recreated stream from the old ones.
type Position struct {
	Stream   string
	Sequence uint64
	StoredAt time.Time
}

// String gives the time in milliseconds, which is all that nestjs-jetstream records.
func (p Position) String() string {
	return fmt.Sprintf("%s %d %d", p.Stream, p.Sequence, p.StoredAt.UnixMilli())
}

// ParsePosition reads what [Position.String] wrote.
func ParsePosition(s string) (Position, bool) {
	var p Position
	var millis int64
	_, err := fmt.Sscanf(s, "%s %d %d", &p.Stream, &p.Sequence, &millis)
	if err != nil {
		return Position{}, false
	}
	p.StoredAt = time.UnixMilli(millis).UTC()
	return p, true
}
