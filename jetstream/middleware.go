package jetstream

import (
	"context"
	"slices"

	"github.com/jetbind/jetbind/internal/engine/dispatch"
)

// HandlerFunc handles a message whose payload is not yet decoded.
type HandlerFunc func(context.Context, *Message[[]byte]) error

// SendFunc sends a message whose payload is already encoded.
type SendFunc func(context.Context, *Outgoing) (Receipt, error)

// Middleware wraps handling, sending, or both; either field may be nil.
// The wrapping is done at Start, not for each message.
type Middleware struct {
	// Handle wraps each handler call, inside its timeout unless it is a batch's.
	// To change the payload, give the message a new Data slice; a dead letter is made from the old one.
	Handle func(next HandlerFunc) HandlerFunc
	// Send wraps each publish with all its retries, each message of a [Bulk], each
	// call until its reply, and each [Recurring.Set], whose headers and payload the
	// ticks then have. It does not see cancellations or declared schedules.
	// All messages of an atomic batch are inside it at once, so one that limits how
	// many calls of next run together makes a larger batch fail at its deadline.
	Send func(next SendFunc) SendFunc
}

// Use adds middleware. The first to be added is the outermost.
// It panics once the Module has been started.
func (m *Module) Use(middleware Middleware) {
	m.engine.Setup("Use", func() {
		if middleware.Handle != nil {
			m.wrapHandle = append(m.wrapHandle, middleware.Handle)
		}
		if middleware.Send != nil {
			m.sender.add(middleware.Send)
		}
	})
}

// VerdictOf tells middleware and hooks what a handler's error asks for: [Retried]
// for [RetryAfter], [DeadLettered] for [DeadLetter], [Dropped] for [Drop], and ""
// for nil or any other error.
func VerdictOf(err error) Outcome { return Outcome(dispatch.VerdictOf(err)) }

// chain puts innermost inside the wrappers, the first of which is the outermost.
func chain[F any](wrappers []func(F) F, innermost F) F {
	for _, wrap := range slices.Backward(wrappers) {
		innermost = wrap(innermost)
	}
	return innermost
}

// wrapped returns a handler inside the middleware.
func (m *Module) wrapped(invoke invoker, r *reader) invoker {
	if len(m.wrapHandle) == 0 {
		return invoke
	}
	outermost := chain(m.wrapHandle, func(ctx context.Context, msg *Message[[]byte]) error {
		return invoke(ctx, r, *msg)
	})
	return func(ctx context.Context, _ *reader, msg Message[[]byte]) error { return outermost(ctx, &msg) }
}
