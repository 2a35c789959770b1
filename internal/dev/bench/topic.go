//go:build unix

package main

import (
	"context"
	"fmt"

	"github.com/jetbind/jetbind/jetstream"
)

// A race on a topic has the same subjects, stream name and consumer name as the
// others, so that the same contestants and judges serve it.
const (
	anyOrder     jetstream.Topic[order] = prefix + "order.*"
	topicToken                          = "orders__microservice"
	subscription                        = "drain"
)

// onTopic gives cfg the settings of a race on a topic.
func onTopic(cfg *jetstream.Config) {
	cfg.Topics = map[string]jetstream.TopicConfig{topicToken: {Stream: jetstream.StreamConfig{Name: streamName}}}
	cfg.Subscriptions = map[string]jetstream.SubscriptionConfig{subscription: {Consumer: jetstream.ConsumerConfig{DurableName: consumerName}}}
}

// subscribe registers the race's own subscription, and others to subjects that stay silent.
func subscribe(m *jetstream.Module, subscriptions int, handle func(*order)) {
	handler := func(_ context.Context, msg *jetstream.Message[order]) error {
		handle(&msg.Data)
		return nil
	}
	m.Publishes(anyOrder)
	anyOrder.Subscribe(m, subscription, handler)
	for i := 1; i < subscriptions; i++ {
		jetstream.Topic[order](fmt.Sprint(prefix, "other", i)).Subscribe(m, fmt.Sprint("other", i), handler)
	}
}

func withSubscriptions(subscriptions int) consumer {
	return func(ctx context.Context, a *arena, _ int, handle func(*order)) error {
		m := a.module()
		subscribe(m, subscriptions, handle)
		return a.start(ctx, m)
	}
}

// boot times the start of a service with so many subscriptions. If again is set, an
// earlier start has made their consumers.
func boot(again bool) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, subscriptions int) (sample, error) {
		m := a.module()
		subscribe(m, subscriptions, func(*order) {})
		if again {
			err := m.Start(ctx)
			if err != nil {
				return sample{}, err
			}
			err = m.Stop(ctx)
			if err != nil {
				return sample{}, err
			}
		}
		return measure(ctx, subscriptions, func() error { return a.start(ctx, m) })
	}
}
