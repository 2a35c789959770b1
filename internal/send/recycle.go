package send

import (
	"sync"

	"github.com/nats-io/nats.go"
)

// An envelope and its header map are half of the memory that a publish allocates, so
// those of stored messages are used again. Each in the pool is empty, and has a map.
var spareEnvelopes = sync.Pool{New: func() any { return &Envelope{Msg: nats.Msg{Header: nats.Header{}}} }}

// recycle gives up an envelope whose message a stream has confirmed. That of a failed
// message must be left alone, since a try at it may still wait to be written.
func (e *Envelope) recycle() {
	// Middleware and a diversion's store are given the header, and may keep it.
	if e.To.Middleware != nil || e.To.Diversion != nil {
		return
	}
	header := e.Msg.Header
	clear(header)
	*e = Envelope{Msg: nats.Msg{Header: header}}
	spareEnvelopes.Put(e)
}
