package engine

import (
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/send"
)

// These methods serve the messages that are prepared now and sent later.

// Seal puts the setup so far into effect, for a message that is prepared before Start.
func (e *Engine) Seal() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.service.Seal()
}

// SenderNamed is [Engine.Sender] for a connection's name.
func (e *Engine) SenderNamed(name string) (*send.Conn, error) {
	r := e.active()
	if r == nil {
		return nil, send.ErrNotRunning
	}
	index := slices.IndexFunc(r.connections, func(c *connection) bool { return c.Name == name })
	if index < 0 {
		return nil, fmt.Errorf("%w: the service has no connection %q", planner.ErrInvalidConfig, name)
	}
	return e.Sender(index)
}

// MaxSize returns the lowest limit on the size of a message to a stream that the
// latest run has seen, or 0 if it has seen none. It makes no network call.
func (e *Engine) MaxSize(connection int, stream string) int {
	r := e.run.Load()
	if r == nil {
		return 0
	}
	c := r.connections[connection]
	limit := max(int(c.infrastructure.lastSnapshot().Streams[stream].Config.MaxMsgSize), 0)
	open := c.line.Load()
	if open == nil {
		return limit
	}
	ofServer := open.api.MaxPayload()
	if limit == 0 || ofServer > 0 && ofServer < limit {
		return ofServer
	}
	return limit
}
