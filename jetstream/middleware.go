package jetstream

import (
	"context"
	"slices"

	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/subject"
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

// VerdictOf tells middleware and hooks what a handler's error asks for: [Retried]
// for [RetryAfter], [DeadLettered] for [DeadLetter], [Dropped] for [Drop], and ""
// for nil or any other error.
func VerdictOf(err error) Outcome { return Outcome(dispatch.VerdictOf(err)) }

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

// sender returns deliver inside the middleware.
func (m *Module) sender() SendFunc {
	if len(m.wrapSend) == 0 {
		return deliver
	}
	outermost, templates := chain(m.wrapSend, deliver), m.templates()
	return func(ctx context.Context, out *Outgoing) (Receipt, error) {
		if declared := templates[destinationOf(out.Target, out.kind)]; declared != nil {
			out.Template, _ = declared.Find(out.Pattern)
		}
		return outermost(ctx, out)
	}
}

type destination struct {
	service string
	kind    *kind
}

func destinationOf(service string, k *kind) destination {
	if k.shared {
		return destination{kind: k}
	}
	return destination{service, k}
}

// templates gathers the patterns that can be an [Outgoing.Template].
func (m *Module) templates() map[destination]*subject.Tree[string] {
	trees := map[destination]*subject.Tree[string]{}
	put := func(to destination, pattern string) {
		if trees[to] == nil {
			trees[to] = &subject.Tree[string]{}
		}
		trees[to].Put(pattern, pattern)
	}
	for _, h := range m.handlers {
		put(destinationOf(m.service, h.kind), h.pattern)
	}
	for service, target := range m.targets {
		for _, k := range kinds {
			if k.target == nil {
				continue
			}
			for _, pattern := range k.target(target).Patterns {
				put(destinationOf(service, k), pattern)
			}
		}
	}
	return trees
}
