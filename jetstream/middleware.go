package jetstream

import (
	"context"
	"slices"
)

// HandlerFunc handles a message whose payload is not yet decoded.
type HandlerFunc func(context.Context, *Message[[]byte]) error

// SendFunc sends a message whose payload is already encoded.
type SendFunc func(context.Context, *Outgoing) (Receipt, error)

// Middleware wraps handling, sending, or both; either field may be nil.
// The wrapping is done at Start, not for each message.
type Middleware struct {
	// Handle wraps each handler call, inside its timeout. To change the payload,
	// give the message a new Data slice; a dead letter is made from the old one.
	Handle func(next HandlerFunc) HandlerFunc
	// Send wraps each send, with all its retries.
	Send func(next SendFunc) SendFunc
}

// Use adds middleware. The first to be added is the outermost.
// It panics once the Module has been started.
func (m *Module) Use(middleware Middleware) {
	defer m.lockForSetup("Use")()
	if middleware.Handle != nil {
		m.wrapHandle = append(m.wrapHandle, middleware.Handle)
	}
	if middleware.Send != nil {
		m.wrapSend = append(m.wrapSend, middleware.Send)
	}
}

func chain[F any](wrappers []func(F) F, innermost F) F {
	for _, wrap := range slices.Backward(wrappers) {
		innermost = wrap(innermost)
	}
	return innermost
}

// wrapped returns a handler inside the middleware.
func (m *Module) wrapped(h *handler, codec Codec) invoker {
	if len(m.wrapHandle) == 0 {
		return h.invoke
	}
	outermost := chain(m.wrapHandle, func(ctx context.Context, msg *Message[[]byte]) error {
		return h.invoke(ctx, codec, *msg)
	})
	return func(ctx context.Context, _ Codec, msg Message[[]byte]) error { return outermost(ctx, &msg) }
}
