//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/jetstream"
)

const (
	keys         = 1024
	keyedWorkers = 512
	keyedWork    = 5 * time.Millisecond
	// serialPartitions is how many consumers take one message at a time in the baseline.
	serialPartitions = 64
)

var byCustomer = jetstream.OrderBy(func(msg *jetstream.Message[order]) string { return strconv.Itoa(msg.Data.Customer.ID % keys) })

var (
	keyedQueue = jetstream.KindConfig{Concurrency: keyedWorkers}
	keyedLog   = jetstream.KindConfig{Concurrency: keyedWorkers, Stream: jetstream.StreamConfig{Retention: "limits"}}
)

// referee counts the handled orders, and those that came out of turn.
type referee struct {
	work            time.Duration
	last            [keys]atomic.Int64
	left, misplaced atomic.Int64
	done            chan struct{}
}

func newReferee(messages int, work time.Duration) *referee {
	r := &referee{work: work, done: make(chan struct{})}
	r.left.Store(int64(messages))
	return r
}

func (r *referee) handle(o *order) {
	if r.work > 0 {
		time.Sleep(r.work)
	}
	id := int64(o.Customer.ID)
	previous := r.last[id%keys].Swap(id)
	if previous != 0 && previous != id-keys {
		r.misplaced.Add(1)
	}
	if r.left.Add(-1) == 0 {
		close(r.done)
	}
}

// await returns once every order is handled and the server has every ack.
func (r *referee) await(ctx context.Context, js natsjs.JetStream) error {
	select {
	case <-r.done:
	case <-ctx.Done():
	}
	if r.misplaced.Load() > 0 {
		return fmt.Errorf("%d orders came out of turn", r.misplaced.Load())
	}
	stream, err := js.Stream(ctx, streamName)
	for unacked := 1; err == nil && unacked > 0; {
		unacked = 0
		consumers := stream.ListConsumers(ctx)
		for c := range consumers.Info() {
			unacked += c.NumAckPending
		}
		err = consumers.Err()
	}
	return err
}

func drainInOrder(partitions int, work time.Duration) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, messages int) (sample, error) {
		err := fill(ctx, a.js, messages, 0)
		if err != nil {
			return sample{}, err
		}
		a.events.Partitions = partitions
		m := a.module()
		a.events.Partitions = 0
		r := newReferee(messages, work)
		jetstream.Event[order]("order.*").Handle(m, func(_ context.Context, msg *jetstream.Message[order]) error {
			r.handle(&msg.Data)
			return nil
		}, byCustomer)
		return measure(ctx, messages, func() error {
			err := a.start(ctx, m)
			if err != nil {
				return err
			}
			return r.await(ctx, a.js)
		})
	}
}

// drainSerially keeps order in the usual way: the publisher puts a partition in the
// subject, and each partition's consumer has one message out at a time.
func drainSerially(ctx context.Context, a *arena, messages int) (sample, error) {
	err := errors.Join(a.js.DeleteConsumer(ctx, streamName, consumerName), publishAll(ctx, a.js, messages, 4000, func(i int) *nats.Msg {
		msg := natsMsg(i, 0)
		msg.Subject = prefix + strconv.Itoa(i%serialPartitions)
		return msg
	}))
	consumers := make([]natsjs.Consumer, serialPartitions)
	for i := 0; i < len(consumers) && err == nil; i++ {
		consumers[i], err = a.js.CreateConsumer(ctx, streamName, natsjs.ConsumerConfig{
			Durable: "partition" + strconv.Itoa(i), FilterSubject: prefix + strconv.Itoa(i), MaxAckPending: 1,
		})
	}
	if err != nil {
		return sample{}, err
	}
	r := newReferee(messages, keyedWork)
	return measure(ctx, messages, func() error {
		for _, c := range consumers {
			consuming, err := c.Consume(func(msg natsjs.Msg) { handleOne(msg, json.Unmarshal, r.handle) })
			if err != nil {
				return err
			}
			defer consuming.Stop()
		}
		return r.await(ctx, a.js)
	})
}

// takeOver times from the end of a busy replica until the first handler call in the
// one that stood by. To the server, a closed connection is a killed process.
func takeOver(end func(*jetstream.Module, *nats.Conn)) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, messages int) (sample, error) {
		first, err := a.startReplica(ctx)
		if err != nil {
			return sample{}, err
		}
		second, err := a.startReplica(ctx)
		if err != nil {
			return sample{}, err
		}
		// Enough are left for the second, however small the scale.
		err = fill(ctx, a.js, max(messages, 2*keys), 0)
		if err != nil {
			return sample{}, err
		}
		<-first.called
		began := time.Now()
		end(first.module, first.conn)
		select {
		case at := <-second.called:
			return sample{elapsed: at.Sub(began)}, nil
		case <-ctx.Done():
			return sample{}, ctx.Err()
		}
	}
}

type replica struct {
	module *jetstream.Module
	conn   *nats.Conn
	called chan time.Time // when its handler first was
}

func (a *arena) startReplica(ctx context.Context) (replica, error) {
	js, err := a.connect()
	if err != nil {
		return replica{}, err
	}
	r := replica{conn: js.Conn(), called: make(chan time.Time, 1)}
	r.module, err = jetstream.NewModule(jetstream.Config{Name: "orders", Conn: r.conn, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return replica{}, err
	}
	jetstream.Event[order]("order.*").Handle(r.module, func(context.Context, *jetstream.Message[order]) error {
		select {
		case r.called <- time.Now():
		default:
		}
		time.Sleep(keyedWork)
		return nil
	}, byCustomer)
	return r, a.start(ctx, r.module)
}
