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
	m.register(KindEvent, string(e), typed(fn), opts)
}

// Publish returns once the target's stream has stored the event. It retries
// through reconnects and elections, under one message ID, until ctx ends or, if
// that has no deadline, for 10 s. After a timeout the event may have been stored.
func (e Event[T]) Publish(ctx context.Context, to Target, data T, opts ...SendOption) (Receipt, error) {
	return publish(ctx, to, KindEvent, string(e), data, opts)
}

// Cancel withdraws the event that was scheduled [WithKey]. It succeeds, too, if
// there is none, or if the event is already due.
func (e Event[T]) Cancel(ctx context.Context, to Target, key string) error {
	return cancelOnce(ctx, to, KindEvent, string(e), key)
}

// Broadcast is the contract of a message that every service with a handler for it
// gets, once for all its replicas and with its own retries and dead letters.
type Broadcast[T any] string

// Handle is as [Event.Handle]. A service's first start also delivers the
// broadcasts that the stream still holds, unless its deliver_policy is "new".
func (b Broadcast[T]) Handle(m *Module, fn func(context.Context, *Message[T]) error, opts ...HandleOption) {
	m.register(KindBroadcast, string(b), typed(fn), opts)
}

// Publish is as [Event.Publish], but reaches every service. The target, usually
// the sender itself, supplies only the connection, the codec and the prefix.
func (b Broadcast[T]) Publish(ctx context.Context, via Target, data T, opts ...SendOption) (Receipt, error) {
	return publish(ctx, via, KindBroadcast, string(b), data, opts)
}

// Cancel is as [Event.Cancel].
func (b Broadcast[T]) Cancel(ctx context.Context, via Target, key string) error {
	return cancelOnce(ctx, via, KindBroadcast, string(b), key)
}

// Ordered is the contract of a message that every replica of a service handles,
// in the order of its stream and one at a time, for all its Ordered contracts.
type Ordered[T any] string

// Handle is as [Event.Handle], except that a failing message is retried in place
// and holds up the later ones until it is dead-lettered. Each start reads from
// where [OrderedConsumerConfig] says, which by default is the beginning.
func (o Ordered[T]) Handle(m *Module, fn func(context.Context, *Message[T]) error, opts ...HandleOption) {
	m.register(KindOrdered, string(o), typed(fn), opts)
}

// Publish is as [Event.Publish], but cannot be scheduled.
func (o Ordered[T]) Publish(ctx context.Context, to Target, data T, opts ...SendOption) (Receipt, error) {
	return publish(ctx, to, KindOrdered, string(o), data, opts)
}
