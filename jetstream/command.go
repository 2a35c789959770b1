package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/wire"
)

var defaultCallTimeout = map[RPCMode]time.Duration{RPCCore: 30 * time.Second, RPCJetStream: 3 * time.Minute}

// Command is the contract of a request that one replica of one service answers.
type Command[Req, Res any] string

// Handle is as [Event.Handle], except that fn runs once and is never retried.
// Its context has the caller's deadline. A [*CommandError] that it returns
// reaches the caller; of any other error, or a panic, the caller learns only that
// there was one.
func (c Command[Req, Res]) Handle(m *Module, fn func(context.Context, *Message[Req]) (Res, error), opts ...HandleOption) {
	var invoke invoker
	if fn != nil {
		invoke = func(ctx context.Context, codec Codec, raw Message[[]byte]) error {
			msg := retype[Req](&raw)
			if err := decode(codec, raw.Data, &msg.Data); err != nil {
				return &rpc.Fault{Message: rpc.Undecodable + wire.Line(err.Error(), 1024), Cause: err}
			}
			result, err := fn(ctx, msg)
			if err != nil {
				return err
			}
			body, err := encode(codec, result)
			if err != nil {
				return fmt.Errorf("encode the result: %w", err)
			}
			// Middleware may have replaced the context or the message, but hardly both.
			cmp.Or(raw.reply, dispatch.ReplyIn(ctx)).Give(body)
			return nil
		}
	}
	m.register(commandKind, string(c), invoke, opts)
}

// Call sends the request and waits for its result, until ctx ends or, if that
// has no deadline, for [RPCConfig.Timeout]. If the target answers with an error,
// [errors.As] finds a [*CommandError]. After a timeout the command may have run.
func (c Command[Req, Res]) Call(ctx context.Context, to Target, request Req, opts ...SendOption) (Res, error) {
	var result, none Res
	out, err := prepare(to, commandKind, string(c), request, opts)
	if err != nil {
		return none, fmt.Errorf("call %q: %w", c, err)
	}
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, to.callTimeout())
		defer cancel()
	}
	var reply *nats.Msg
	out.reply = &reply
	if _, err := out.connection.run.send(ctx, out); err != nil {
		return none, fmt.Errorf("call %s: %w", out.Subject, err)
	}
	if reply == nil {
		return none, fmt.Errorf("call %s: middleware returned without sending it", out.Subject)
	}
	if err := decode(to.codec, reply.Data, &result); err != nil {
		return none, fmt.Errorf("call %s: %w: decode the reply: %w", out.Subject, ErrInvalidMessage, err)
	}
	return result, nil
}

func (t Target) mode() RPCMode { return t.module.rpcMode(t.settings, t.service) }

func (t Target) callTimeout() time.Duration {
	return cmp.Or(t.module.targets[t.service].RPC.Timeout, t.settings.RPC.Timeout, defaultCallTimeout[t.mode()])
}

// call returns an error reply as an error, so that middleware sees it as one.
func (out *Outgoing) call(ctx context.Context, msg *nats.Msg) (ack link.Ack, err error) {
	var reply *nats.Msg
	if caller := out.connection.caller.Load(); out.to.mode() == RPCCore {
		reply, err = caller.Request(ctx, msg)
	} else {
		ack, reply, err = caller.Store(ctx, msg)
	}
	if err != nil {
		return ack, err
	}
	if reply.Header[wire.Error] != nil {
		return ack, decodeCommandError(out.to.codec, reply.Data)
	}
	*out.reply = reply
	return ack, nil
}

func (c *connection) commands(d *dispatch.Dispatcher) dispatch.Commands {
	return dispatch.Commands{
		Dispatcher: d, Conn: c.api.Load().Conn,
		Encode: func(err error) ([]byte, bool) { return encodeCommandError(c.Codec, err) },
	}
}

// serve answers commands in core mode.
func (l *loop) serve(boot *verdict, commands dispatch.Commands) error {
	c, service := l.connection, l.connection.run.plan.Service
	server := &rpc.Server{
		Concurrency: cmp.Or(c.RPC.Concurrency, defaultConcurrency),
		Refuse:      commands.Refuse, Report: l.report,
		Handle: func(ctx context.Context, msg *nats.Msg, arrived time.Time) {
			if boot.passes() {
				commands.HandleRequest(ctx, msg, arrived)
			} else {
				commands.Refuse(msg, ErrNotRunning)
			}
		},
	}
	err := server.Start(c.run.life, c.api.Load().Link, commandKind.prefix(service, c.RPC.SubjectPrefix)+">", commandQueue(service))
	l.stop, l.server = server.Stop, server
	return err
}

func commandQueue(service string) string { return wire.Identity(service) + "_cmd_queue" }
