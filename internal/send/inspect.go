package send

import (
	"time"

	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/internal/payload"
)

// What middleware can learn of an envelope. One that is nil stands for a message that
// a test of middleware has made by hand, and has the defaults.

// Codec returns the one that encoded the payload.
func (e *Envelope) Codec() payload.Codec {
	if e == nil {
		return jsoncodec.Codec{}
	}
	return e.Destination.Codec
}

// Due returns the time or the delay of a delayed message.
func (e *Envelope) Due() (at time.Time, delay time.Duration) {
	if e == nil {
		return time.Time{}, 0
	}
	return e.at, e.delay
}
