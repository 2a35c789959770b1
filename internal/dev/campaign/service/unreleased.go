//go:build !released

package service

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"

	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/outbox"
)

// The topics. The shop owns their streams, so it is the one that trims them.
const (
	Topic    jetstream.Topic[ledger.Message] = "orders.placed"
	Keyed    jetstream.Topic[ledger.Message] = "accounts.moved"
	Outbox   jetstream.Topic[ledger.Message] = "orders.shipped"
	invoiced jetstream.Topic[ledger.Message] = "orders.invoiced"
	Trimmed  jetstream.Topic[ledger.Message] = SmallLog + ".measured"
)

// SmallLog is a stream that holds only SmallLogSize messages.
const (
	SmallLog     = "sensors"
	SmallLogSize = 1000
)

// Added is the broadcast whose handler came with the given [Config.Version].
func Added(version int) jetstream.Broadcast[ledger.Message] {
	return jetstream.Broadcast[ledger.Message](fmt.Sprint("added.v", version))
}

func (s *service) configureUnreleased(cfg *jetstream.Config) {
	if s.Mode == jetstream.Manual {
		cfg.RetryQueue = &jetstream.RetryQueueConfig{}
	}
	if s.Name != ledger.Shop {
		return
	}
	if s.has(ledger.Keyed) {
		cfg.Subscriptions = map[string]jetstream.SubscriptionConfig{ledger.Keyed.Traits().Receivers[0].Subscription: {Partitions: 3}}
	}
	if s.has(ledger.Trimmed) {
		cfg.Topics = map[string]jetstream.TopicConfig{SmallLog: {Stream: jetstream.StreamConfig{MaxMsgs: new(int64(SmallLogSize))}}}
	}
}

func (s *service) registerUnreleased(ctx context.Context, h handler) error {
	switch h.path {
	case ledger.Topic:
		s.subscribe(Topic, h)
	case ledger.Trimmed:
		s.subscribe(Trimmed, h)
	case ledger.Keyed:
		s.subscribe(Keyed, h, jetstream.OrderBy(func(msg *message) string { return strconv.Itoa(msg.Data.Key()) }))
	case ledger.Added:
		for version := range s.Version {
			Added(version+1).Handle(s.module, h.one)
		}
	case ledger.Outbox:
		if h.receiver == 0 {
			return s.forwardThroughOutbox(ctx, h)
		}
		invoiced.SubscribeBatch(s.module, h.subscription(), jetstream.BatchLimits{}, h.manyOnce())
	}
	return nil
}

func (h handler) subscription() string { return h.path.Traits().Receivers[h.receiver].Subscription }

// subscribe gives a topic's first receiver single messages, and the others batches.
func (s *service) subscribe(topic jetstream.Topic[ledger.Message], h handler, opts ...jetstream.HandleOption) {
	if h.receiver > 0 {
		topic.SubscribeBatch(s.module, h.subscription(), jetstream.BatchLimits{}, h.many, opts...)
		return
	}
	s.module.Publishes(topic)
	topic.Subscribe(s.module, h.subscription(), h.one, opts...)
}

// forwardThroughOutbox commits each message's key, its row and a message for the next
// receiver together. That message gets a new ID each time, so if one from a transaction
// that was rolled back went out, the next receiver would write its row twice.
func (s *service) forwardThroughOutbox(ctx context.Context, h handler) (err error) {
	box := new(outbox.SQL)
	if s.db != nil {
		box, err = outbox.OpenSQL(ctx, s.db, s.module, outbox.Config{})
		if err != nil {
			return err
		}
	}
	forward := inbox.SQLHandler(s.inbox, inbox.MessageID, func(ctx context.Context, tx *sql.Tx, msg *message) error {
		_, err := invoiced.Publish(ctx, box.In(tx, s.module.Self()), msg.Data)
		if err != nil {
			return err
		}
		return h.write(ctx, tx, msg)
	})
	s.module.Publishes(Outbox, invoiced)
	Outbox.Subscribe(s.module, h.subscription(), func(ctx context.Context, msg *message) error {
		err := forward(ctx, msg)
		if err != nil {
			return err
		}
		return h.record(msg)
	})
	return nil
}
