package jetstream

import (
	"context"
	"fmt"
	"reflect"

	"github.com/jetbind/jetbind/internal/engine"
	"github.com/jetbind/jetbind/internal/keymark"
	"github.com/jetbind/jetbind/internal/wire"
)

// OrderBy keeps the messages with one key in the order of their stream, across all
// replicas, and runs those with different keys side by side. A message does not start
// before every earlier one with its key has been handled, dropped or dead-lettered.
//
// It is for the handlers of topics, events and broadcasts, and needs nats-server 2.11.
// All handlers of a subscription share their keys. A message with an empty key, or of
// a handler without the option, is not ordered. T must be the handler's own type.
//
// key sees the message before any middleware, and with an Attempt of 0. It must be
// quick, must not change the message, and must always give it the same key. If it
// panics, the message is dead-lettered. With several partitions, [Module.Plan] and the
// boot also call it with a few made-up messages, to see whether a deploy has changed it.
//
// A replica that may have lost its right to a key cancels the handler's context. A
// handler that goes on regardless can still run while another replica handles the same
// message, or later ones.
func OrderBy[T any](key func(*Message[T]) string) HandleOption {
	return HandleOption{func(h *handler) {
		h.Keyed = true
		own := reflect.TypeFor[T]()
		switch {
		case key == nil:
			h.Mistakes = append(h.Mistakes, "the function given to OrderBy is nil")
		case h.Payload != nil && h.Payload != own:
			h.Mistakes = append(h.Mistakes, fmt.Sprintf("it takes a Message[%v], but its OrderBy takes a Message[%v]", h.Payload, own))
		}
		h.key = func(r *reader, raw Message[[]byte]) (string, any, error) {
			raw.Attempt = 0 // It would give one message several keys.
			msg, err := decoded[T](r, &raw)
			if err != nil {
				return "", nil, err
			}
			return key(msg), msg, nil
		}
		h.KeyOf = func(s keymark.Specimen) string {
			msg := &Message[T]{Subject: s.Subject, Header: Header{wire.MsgID: {s.ID}}, Pattern: h.Pattern, prefix: s.Prefix}
			s.Fill(&msg.Data)
			return key(msg)
		}
	}}
}

// keyFunc returns a message's key, and the *Message that it has decoded to find that.
type keyFunc func(*reader, Message[[]byte]) (key string, decoded any, err error)

// keying returns the function that finds the key of each delivery. It keeps the decoded
// message for the handler, unless there is middleware, which may change the payload.
func (m *Module) keying(h handler, route engine.Route) func(engine.Call) (string, error) {
	keeps := len(m.wrapHandle) == 0
	if !keeps {
		h.Validation = nil // What is validated is the payload that the middleware leaves.
	}
	r := m.newReader(h.Handler, route)
	return func(call engine.Call) (string, error) {
		key, decoded, err := h.key(r, messageOf(call, h.Pattern, &route))
		if keeps {
			call.Decoded = decoded
		}
		return key, err
	}
}

// decodingOnce gives the handler the message that keying has kept. A retry decodes it
// again, since the handler may have changed it.
func decodingOnce(handle func(context.Context, engine.Call) error, fn erased) func(context.Context, engine.Call) error {
	return func(ctx context.Context, call engine.Call) error {
		decoded := call.Decoded
		if decoded == nil {
			return handle(ctx, call)
		}
		call.Decoded = nil
		return fn.invokeDecoded(ctx, decoded, call.Attempt)
	}
}
