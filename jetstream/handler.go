package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/subject"
)

// HandleOption changes how one handler runs.
type HandleOption struct{ apply func(*handler) }

// OnConnection takes the handler's messages from the named connection.
func OnConnection(name string) HandleOption {
	return HandleOption{func(h *handler) { h.connection = name }}
}

// WithTimeout ends the handler's context after d, in place of the kind's timeout;
// 0 is none. A handler that goes on regardless keeps its worker.
func WithTimeout(d time.Duration) HandleOption {
	return HandleOption{func(h *handler) { h.timeout = &d }}
}

// WithRetry replaces the kind's retry curve. The last delay repeats.
func WithRetry(delays ...time.Duration) HandleOption {
	return HandleOption{func(h *handler) { h.retry = append([]time.Duration{}, delays...) }}
}

// WithMeta announces the handler in the registry, with meta as JSON, for as long
// as the service runs. See [RegistryConfig].
func WithMeta(meta any) HandleOption {
	return HandleOption{func(h *handler) { h.meta, h.metaErr = json.Marshal(meta) }}
}

// handler is a registration, with its type parameter erased.
type handler struct {
	handlerKey
	timeout *time.Duration
	retry   []time.Duration
	meta    []byte
	metaErr error
	valves  consume.Valves
	batch   *BatchLimits // nil for a handler of single messages
	invoke  invoker
}

type handlerKey struct {
	connection string
	kind       *kind
	pattern    string
}

// invoker takes the message by value, which keeps it off the heap.
type invoker func(context.Context, Codec, Message[[]byte]) error

func typed[T any](fn func(context.Context, *Message[T]) error) invoker {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, codec Codec, raw Message[[]byte]) error {
		msg, err := decoded[T](codec, &raw)
		if err != nil {
			return err
		}
		return fn(ctx, msg)
	}
}

func decoded[T any](codec Codec, raw *Message[[]byte]) (*Message[T], error) {
	msg := retype[T](raw)
	if err := decode(codec, raw.Data, &msg.Data); err != nil {
		return nil, DeadLetter(fmt.Errorf("decode the payload: %w", err))
	}
	return msg, nil
}

func (m *Module) register(k *kind, pattern string, invoke invoker, opts []HandleOption) {
	h := &handler{handlerKey: handlerKey{kind: k, pattern: pattern}, invoke: invoke}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(h)
		}
	}
	defer m.lockForSetup("Handle")()
	mistake := func(format string, args ...any) {
		m.mistakes.Add(fmt.Sprintf("%s handler %q", k.name, pattern), format, args...)
	}
	if invoke == nil {
		mistake("the function is nil, as an inbox's is when one of its arguments is")
	}
	if h.timeout != nil && *h.timeout < 0 || slices.ContainsFunc(h.retry, func(d time.Duration) bool { return d < 0 }) {
		mistake("a timeout or retry delay is negative")
	}
	if h.metaErr != nil {
		mistake("its meta is not JSON: %v", h.metaErr)
	}
	if k == commandKind && h.retry != nil {
		mistake("a command is answered, not retried")
	}
	if k == commandKind && h.valves != nil {
		mistake("a command's caller is waiting, so it takes no valve")
	}
	if slices.Contains(h.valves, nil) {
		mistake("a valve is nil")
	}
	if b := h.batch; b != nil && (b.Size < 0 || b.Bytes < 0 || b.Wait < 0) {
		mistake("a limit of its batches is negative")
	}
	c, invalid := m.connection(h.connection), subject.ValidatePattern(pattern)
	if invalid != nil {
		mistake("the pattern is not valid: %v", invalid)
	}
	if c == nil {
		mistake("connection %q is not one of %s", h.connection, m.connectionNames())
	}
	if c == nil || invalid != nil {
		return
	}
	if h.connection = c.name; m.registered[h.handlerKey] {
		mistake("the pattern is registered twice")
		return
	}
	m.registered[h.handlerKey] = true
	m.handlers = append(m.handlers, h)
}

func (m *Module) handlersOf(c *connectionSettings, k *kind) []*handler {
	if isTrue(c.PublisherOnly) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(m.handlers), func(h *handler) bool { return h.connection != c.name || h.kind != k })
}
