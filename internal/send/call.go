package send

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// call brings a command's reply back past the middleware, which returns only a
// receipt and an error.
type call struct {
	asError func(rpc.Failure) error
	// reply is nil until the command has succeeded.
	reply *nats.Msg
}

// Call sends a command and decodes its result. asError makes the error that stands
// for an error reply, which middleware sees too.
func Call[Res, Req any, O AnyOption](ctx context.Context, to Target, kind plan.Kind, pattern string, request Req, opts []O, asError func(rpc.Failure) error) (Res, error) {
	var result, none Res
	e, err := prepare(to, kind, pattern, request, opts)
	if err != nil {
		return none, fmt.Errorf("call %q: %w", pattern, err)
	}
	_, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, to.Planned.CallTimeout)
		defer cancel()
	}
	e.call = &call{asError: asError}
	_, err = to.send(ctx, e)
	if err != nil {
		return none, fmt.Errorf("call %s: %w", e.Msg.Subject, err)
	}
	if e.call.reply == nil {
		return none, fmt.Errorf("call %s: middleware returned without sending it", e.Msg.Subject)
	}
	err = payload.Decode(to.Planned.Codec, e.call.reply.Data, &result)
	if err != nil {
		err = to.Conns.CodecFailed(to.Planned.Connection, err)
		return none, fmt.Errorf("call %s: %w: decode the reply: %w", e.Msg.Subject, link.ErrInvalid, err)
	}
	return result, nil
}

// call sends a command and waits for its reply. Only a stored command has an ack.
func (c *Conn) call(ctx context.Context, e *Envelope) (ack link.Ack, err error) {
	var reply *nats.Msg
	if e.Destination.Core {
		reply, err = c.caller.Request(ctx, &e.Msg)
	} else {
		ack, reply, err = c.caller.Store(ctx, &e.Msg)
	}
	if err != nil {
		return ack, err
	}
	if reply.Header[wire.Error] != nil {
		failure := rpc.DecodeFailure(e.To.Planned.Codec, reply.Data)
		return ack, e.call.asError(failure)
	}
	e.call.reply = reply
	return ack, nil
}
