package wire

import (
	"fmt"
	"time"
)

// Headers that a retry from the DLQ adds, so that the copy can be told for the
// message that it was. A second retry leaves them as they are.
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

// String has the time in milliseconds, as nestjs-jetstream's letters have no more.
func (p Position) String() string {
	return fmt.Sprintf("%s %d %d", p.Stream, p.Sequence, p.StoredAt.UnixMilli())
}

// ParsePosition reads what [Position.String] wrote.
func ParsePosition(s string) (Position, bool) {
	var p Position
	var millis int64
	if _, err := fmt.Sscanf(s, "%s %d %d", &p.Stream, &p.Sequence, &millis); err != nil {
		return Position{}, false
	}
	p.StoredAt = time.UnixMilli(millis).UTC()
	return p, true
}
