package jetstream

import (
	"context"
	"slices"

	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/send"
	"github.com/jetbind/jetbind/internal/subject"
)

// Topic is the contract of a message that any number of subscriptions, in any
// service, each handle once. Its value is the subject as it is on the wire:
//
//	const OrderPlaced jetstream.Topic[Order] = "orders.placed"
//
// The subject's first token names its stream, unless [Config.Topics] names another.
// Only a service that [Module.Publishes] on that stream creates, changes or trims it.
type Topic[T any] string

// Subscribe registers fn in the subscription of the given name. The topic may have
// wildcards after its first token. fn is as in [Event.Handle].
//
// A subscription is one durable consumer, "{service}_{name}", which the service's
// replicas share. It has its own workers, retries and health, and its settings are
// under [Config.Subscriptions]. A new one starts at the oldest stored message.
// Several topics of one stream can be in one subscription.
//
// Under [Auto], a subscription whose stream does not exist yet waits for it.
func (t Topic[T]) Subscribe(m *Module, name string, fn func(context.Context, *Message[T]) error, opts ...HandleOption) {
	m.register(KindTopic, string(t), typed(fn), inSubscription(name, opts))
}

// SubscribeBatch is as [Topic.Subscribe], with a handler as in [Event.HandleBatch].
func (t Topic[T]) SubscribeBatch(m *Module, name string, limits BatchLimits, fn func(context.Context, *Batch[T]) error, opts ...HandleOption) {
	registerBatch(m, KindTopic, string(t), limits, fn, inSubscription(name, opts))
}

func inSubscription(name string, opts []HandleOption) []HandleOption {
	return append(slices.Clip(opts), HandleOption{func(h *handler) { h.Subscription = name }})
}

// With returns the topic with its wildcards replaced by the values, in order:
//
//	Topic[Order]("orders.*.placed").With("eu") // orders.eu.placed
//
// The value for a "*" must be one token, and none may have a wildcard or white space.
// If that is not so, or the count is wrong, publishing on the result fails with
// [ErrInvalidSubject], and subscribing to it fails the boot. Either error says why.
func (t Topic[T]) With(values ...string) Topic[T] { return Topic[T](subject.Fill(string(t), values)) }

// Publish is as [Event.Publish]. The target, usually [Module.Self], supplies only the
// connection and the codec.
func (t Topic[T]) Publish(ctx context.Context, via Target, data T, opts ...SendOption) (Receipt, error) {
	return publish(ctx, via, KindTopic, string(t), data, opts)
}

// Add is as [Event.Add].
func (t Topic[T]) Add(b *Bulk, data T, opts ...SendOption) {
	b.drafts = append(b.drafts, send.NewDraft(KindTopic, string(t), data, opts))
}

// Cancel is as [Event.Cancel].
func (t Topic[T]) Cancel(ctx context.Context, via Target, key string) error {
	return cancelOnce(ctx, via, KindTopic, string(t), key)
}

// Publishable is a contract that is sent to no service in particular: a [Topic] or
// a [Broadcast].
type Publishable interface {
	publication() planner.Contract
}

func (t Topic[T]) publication() planner.Contract     { return contractOf[T](KindTopic, string(t)) }
func (b Broadcast[T]) publication() planner.Contract { return contractOf[T](KindBroadcast, string(b)) }

// Publishes declares what the service publishes, which may have wildcards. That puts
// the subjects and their schemas in its plan, and so in its permissions and in the checks
// across services. It also makes the service an owner of each topic's stream; several
// services may be.
//
// As with Handle, mistakes are returned by Start, after which Publishes panics.
func (m *Module) Publishes(contracts ...Publishable) { m.PublishesOn("", contracts...) }

// PublishesOn is [Module.Publishes] for the named connection.
func (m *Module) PublishesOn(connection string, contracts ...Publishable) {
	m.engine.Setup("Publishes", func() {
		for _, contract := range contracts {
			m.planner.Publish(connection, contract.publication())
		}
	})
}
