package jetstream

import (
	"context"

	"github.com/jetbind/jetbind/internal/send"
)

// Command is the contract of a request that one replica of one service answers.
type Command[Req, Res any] string

// Handle is as [Event.Handle], except that fn runs once and is never retried.
// Its context has the caller's deadline. A [DeclaredError] or a [*CommandError] that
// it returns reaches the caller; of any other error, or a panic, the caller learns
// only that there was one.
func (c Command[Req, Res]) Handle(m *Module, fn func(context.Context, *Message[Req]) (Res, error), opts ...HandleOption) {
	m.register(KindCommand, string(c), answering(fn), opts)
}

// Call sends the request and waits for its result, until ctx ends or, if that
// has no deadline, for [RPCConfig.Timeout]. If the target answers with an error,
// [errors.As] finds a [*CommandError], and the [DeclaredError] of its code. After a
// timeout the command may have run.
func (c Command[Req, Res]) Call(ctx context.Context, to Target, request Req, opts ...SendOption) (Res, error) {
	return send.Call[Res](ctx, to.route(), KindCommand, string(c), request, opts, receivedError)
}
