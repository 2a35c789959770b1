package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"github.com/jetbind/jetbind/internal/engine"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/wire"
)

// HandleOption changes how one handler runs.
type HandleOption struct{ apply func(*handler) }

// OnConnection takes the handler's messages from the named connection.
func OnConnection(name string) HandleOption {
	return HandleOption{func(h *handler) { h.Connection = name }}
}

// WithTimeout ends the handler's context after d, in place of the kind's timeout;
// 0 is none. A handler that goes on regardless keeps its worker.
func WithTimeout(d time.Duration) HandleOption {
	return HandleOption{func(h *handler) { h.Timeout = &d }}
}

// WithRetry replaces the kind's retry curve. The last delay repeats.
func WithRetry(delays ...time.Duration) HandleOption {
	return HandleOption{func(h *handler) { h.Retry = append([]time.Duration{}, delays...) }}
}

// WithMeta announces the handler in the registry, with meta as JSON, for as long
// as the service runs. See [RegistryConfig].
func WithMeta(meta any) HandleOption {
	data, err := json.Marshal(meta)
	return HandleOption{func(h *handler) {
		h.Announced, h.meta = true, data
		if err != nil {
			h.Mistakes = append(h.Mistakes, "its meta is not JSON: "+err.Error())
		}
	}}
}

// handler is a registration, while its options are applied.
type handler struct {
	planner.Handler
	meta  []byte
	gates gate.Set
	key   keyFunc // nil without OrderBy
}

// invoker is a handler with its type parameter erased. It takes the message by
// value, which keeps that off the heap.
type invoker func(context.Context, *reader, Message[[]byte]) error

// erased is a handler's function without its type parameters, which Types keeps.
type erased struct {
	invoke invoker
	planner.Types
	// invokeDecoded takes a *Message of the payload's type. It is nil for a handler of
	// batches or commands.
	invokeDecoded func(ctx context.Context, msg any, attempt int) error
}

func typed[T any](fn func(context.Context, *Message[T]) error) erased {
	if fn == nil {
		return erased{}
	}
	return erased{
		Types: typesOf[T](),
		invoke: func(ctx context.Context, r *reader, raw Message[[]byte]) error {
			msg, err := decoded[T](r, &raw)
			if err != nil {
				return err
			}
			return fn(ctx, msg)
		},
		invokeDecoded: func(ctx context.Context, decoded any, attempt int) error {
			msg, _ := decoded.(*Message[T]) // OrderBy has made sure of the type.
			msg.Attempt = attempt
			return fn(ctx, msg)
		},
	}
}

func decoded[T any](r *reader, raw *Message[[]byte]) (*Message[T], error) {
	msg := retype[T](raw)
	err := read(r, raw, &msg.Data)
	if err != nil {
		return nil, DeadLetter(fmt.Errorf("decode the payload: %w", err))
	}
	return msg, nil
}

// answering is [typed] for a command, whose result goes back to its caller.
func answering[Req, Res any](fn func(context.Context, *Message[Req]) (Res, error)) erased {
	if fn == nil {
		return erased{}
	}
	types := planner.Types{Payload: reflect.TypeFor[Req](), Reply: reflect.TypeFor[Res]()}
	return erased{Types: types, invoke: func(ctx context.Context, r *reader, raw Message[[]byte]) error {
		msg := retype[Req](&raw)
		err := read(r, &raw, &msg.Data)
		if err != nil {
			return &rpc.Fault{Message: rpc.Undecodable + wire.Line(err.Error(), 1024), Cause: err}
		}
		result, err := fn(ctx, msg)
		if err != nil {
			return err
		}
		body, err := payload.Encode(r.Codec, result)
		if err != nil {
			return fmt.Errorf("encode the result: %w", r.failed(err))
		}
		// Middleware may have replaced the context or the message, but hardly both.
		cmp.Or(raw.reply, dispatch.ReplyIn(ctx)).Give(body)
		return nil
	}}
}

func (m *Module) register(kind Kind, pattern string, fn erased, opts []HandleOption) {
	h := handler{Handler: planner.Handler{Kind: kind, Pattern: pattern, Types: fn.Types}}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&h)
		}
	}
	if fn.invoke == nil {
		h.Mistakes = append(h.Mistakes, "the function is nil; if an inbox made it, one of the inbox's arguments was nil")
	}
	m.engine.Handle(h.Handler, engine.Handler{
		Gates: h.gates, Meta: h.meta, Batches: h.BatchSize > 0,
		Prepare: func(route engine.Route) func(context.Context, engine.Call) error {
			r := m.newReader(h.Handler, route)
			handle := calling(m.wrapped(fn.invoke, r), r, pattern, route)
			if h.Keyed {
				return decodingOnce(handle, fn)
			}
			return handle
		},
		PrepareKey: func(route engine.Route) func(engine.Call) (string, error) { return m.keying(h, route) },
	})
}

// calling returns the function that makes a [Message] of each delivery and invokes the handler.
func calling(invoke invoker, r *reader, pattern string, route engine.Route) func(context.Context, engine.Call) error {
	return func(ctx context.Context, call engine.Call) error {
		return invoke(ctx, r, messageOf(call, pattern, &route))
	}
}

func messageOf(call engine.Call, pattern string, route *engine.Route) Message[[]byte] {
	return Message[[]byte]{
		Data: call.Data, Subject: call.Subject, Header: call.Header, Attempt: call.Attempt,
		Pattern: pattern, Kind: route.Kind, Connection: route.Connection, Subscription: route.Subscription,
		Stream: route.Stream, Consumer: route.Consumer, Sequence: call.Sequence, StoredAt: call.StoredAt,
		prefix: route.Prefix, ticket: call.Ticket, reply: call.Reply,
	}
}
