package jetstream

import "context"

// Event is the contract of a message that one replica of one service handles.
// Its value is the subject without the service's prefix:
//
//	const OrderCreated jetstream.Event[Order] = "order.created"
type Event[T any] string

// Handle registers fn for the event, whose pattern may have the wildcards "*"
// and ">". Of several matching patterns the most specific gets the message:
// token by token from the left, a literal beats "*", which beats ">".
//
// fn returns nil to ack, an error to retry, or one of [RetryAfter], [DeadLetter]
// and [Drop]. It runs concurrently, and may see a message more than once.
//
// Mistakes are returned by [Module.Plan], [Module.Check] and [Module.Start].
// Handle panics once the Module has been started.
func (e Event[T]) Handle(m *Module, fn func(context.Context, *Message[T]) error, opts ...HandleOption) {
	m.register(eventKind, string(e), typed(fn), opts)
}

// Publish returns once the target's stream has stored the event. It retries
// through reconnects and elections, under one message ID, until ctx ends or, if
// that has no deadline, for 10 s. After a timeout the event may have been stored.
func (e Event[T]) Publish(ctx context.Context, to Target, data T, opts ...SendOption) (Receipt, error) {
	return publish(ctx, to, eventKind, string(e), data, opts)
}
